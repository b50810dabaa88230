package scenarios

import (
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const (
	addressName = "kvfleet.io/address-name"
	parkedUntil = "kvfleet.io/parked-until"
)

func retaining(f *lab.Fleet, more string) string {
	return defaults(f, "services: {retainFor: 1h, "+more+"}")
}

func (s *scene) park(service *lab.Service) {
	s.T.Helper()
	s.Eventually(service.HasAddress, finalizers(service, finalizer))
	service.Delete()
	s.Eventually(service.Gone, service.Parked)
}

func (s *scene) infraServices(want int) lab.Check {
	return func() error {
		var services corev1.ServiceList
		if err := s.Lab.Infra.List(s.Context(), &services, client.InNamespace(s.Namespace)); err != nil {
			return err
		}
		return lab.Equal("infra Services", len(services.Items), want)
	}
}

func TestAnAddressIsParkedReturnedAndReleasedOnRecord(t *testing.T) {
	s := newScene(t, annotate[*corev1.Service](addressName, "front"))
	s.serve(retaining(s.Fleet, ""))
	address := lab.Addresses(s.twin())[0]
	holds := func(state string) lab.Check {
		return s.replica.Reports(1, "kvfleet_address_info", "address="+address, "tenant="+s.tenant.ID(), "state="+state)
	}
	recorded := func(what, line string) lab.Check {
		return lab.All(s.web.TwinHasEvent(what, address), s.replica.Logged(line, address, s.tenant.ID()))
	}
	s.Eventually(holds("served"), recorded("AddressAssigned", "Address assigned"))
	s.park(s.web)
	s.Must(twinLabel(s.web, lab.ClusterNameLabel, s.tenant.Name)())
	s.Eventually(holds("parked"), recorded("AddressParked", "Address parked"))

	for _, vm := range s.vms {
		vm.CreateLauncherPod()
	}
	next := s.tenant.NewService(
		"web-v2",
		lab.ClusterPolicy,
		annotate[*corev1.Service](addressName, "front"),
	).Inherits(
		s.web,
	).RunOn(
		s.vms[2],
	)
	s.Eventually(
		next.HasAddress,
		next.RoutesTo(s.vms...),
		next.HasEvent("AddressReturned", address),
		holds("served"),
		recorded("AddressReturned", "Address returned"),
	)
	s.park(next)

	last := s.tenant.NewService(
		"pinned",
		func(service *corev1.Service) { service.Spec.LoadBalancerIP = address },
	).Inherits(
		s.web,
	).RunOn(
		s.vms[0],
	)
	s.Eventually(
		last.HasAddress,
		last.RoutesTo(s.vms[0]),
		last.HasEvent("AddressReturned", "web-v2"),
		s.infraServices(1),
	)
	s.Infra.ResetRequests()
	s.restart(retaining(s.Fleet, ""))
	s.Eventually(last.RunOn(s.vms[1]).RoutesTo(s.vms[1]))
	s.Eventually(wrote(s.Infra, "update endpointslices"))

	last.Edit(annotate[*corev1.Service]("kvfleet.io/retain", "false"))
	last.Delete()
	s.Eventually(last.Gone, s.web.NoTwin, recorded("AddressReleased", "Address released"))
}

func TestARestoredTenantGetsItsAddressesBackOnceALiveReadAgrees(t *testing.T) {
	s := newScene(t)
	config := retaining(s.Fleet, "maxLoadBalancers: 2")
	api := s.tenant.NewService("api")
	s.serve(config).park(api)
	uninterrupted := s.web.Uninterrupted()
	s.forceAway()
	api.EditTwin(annotate[*corev1.Service](parkedUntil, "2020-01-01T00:00:00Z"))
	web := s.tenant.NewService("web").Inherits(s.web).RunOn(s.vms[2])
	api = s.tenant.NewService("api").Inherits(api).RunOn(s.vms[0])

	s.tenant.Proxy.Inject(lab.Status(http.StatusServiceUnavailable).On("get", "services"))
	s.tenant.Proxy.ResetRequests()
	s.restart(config, "--offboard-grace=1h")
	s.Eventually(api.HasAddress, api.RoutesTo(s.vms[0]), tried(s.tenant.Proxy, 2, "get services"))
	s.Must(lab.All(s.web.RoutesTo(s.vms[:2]...), s.infraServices(2))())

	s.tenant.Proxy.Up()
	s.Eventually(web.HasAddress, web.RoutesTo(s.vms[2]), s.infraServices(2))
	s.Must(uninterrupted())
}

func TestParkedTwinsExpireAndGiveWayButNotForADamagedTime(t *testing.T) {
	s := newScene(t)
	s.serve(retaining(s.Fleet, "maxLoadBalancers: 3, maxRetained: 2"))
	a, b := s.tenant.NewService("a"), s.tenant.NewService("b")
	for _, service := range []*lab.Service{s.web, a, b} {
		s.park(service)
	}
	s.Eventually(s.web.NoTwin)
	c, d := s.tenant.NewService("c"), s.tenant.NewService("d")
	s.Eventually(c.HasAddress, d.HasAddress, a.NoTwin, a.TwinHasEvent("AddressReleased", "limits"))

	b.EditTwin(annotate[*corev1.Service](parkedUntil, "yesterday"))
	s.Eventually(b.TwinHasEvent("ParkingDamaged", "yesterday"))
	s.Must(b.Parked())
	b.EditTwin(annotate[*corev1.Service](parkedUntil, time.Now().Add(time.Second).Format(time.RFC3339)))
	s.Eventually(b.NoTwin, b.TwinHasEvent("AddressReleased", "time is up"))
}

func TestAClusterThatIsRebuiltGetsItsAddressesBack(t *testing.T) {
	s := newScene(t)
	api, config := s.tenant.NewService("api"), defaults(s.Fleet, "services: {retainAfterOffboarding: 1h}")
	s.serve(config).Eventually(api.HasAddress)
	s.tenant.DeleteCluster()
	for _, vm := range s.vms {
		vm.Delete()
	}
	s.Eventually(s.web.Parked, api.Parked, twinLabel(api, lab.ClusterNameLabel, ""))

	s.forceAway()
	api.EditTwin(annotate[*corev1.Service](parkedUntil, "2020-01-01T00:00:00Z"))
	s.replica = s.Run(config, "--offboard-grace=1h")
	s.Eventually(api.NoTwin)

	vm := s.tenant.NewVM()
	web := s.tenant.NewService("web").Inherits(s.web).RunOn(vm)
	s.tenant.CreateCluster()
	s.Eventually(web.HasAddress, web.RoutesTo(vm))
}

func TestAnInheritedTwinWinsOverALateOne(t *testing.T) {
	s := newScene(t)
	s.serve(retaining(s.Fleet, "")).park(s.web)
	late := s.tenant.NewService("web")
	web := late.Inherits(s.web)
	s.Eventually(web.HasAddress)
	s.Create(s.Lab.Infra, &corev1.Service{
		ObjectMeta: objectMeta(s.Namespace, late.TwinName(), with(late.TwinLabels(), mark, s.Instance)),
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 80}}},
	})
	s.Eventually(s.infraServices(1), web.HasAddress)
}
