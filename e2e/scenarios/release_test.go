package scenarios

import (
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func TestDeletionReleasesTheTwinAndOnlyThenLiftsTheFinalizer(t *testing.T) {
	s := newScene(t)
	s.serve("--offboard-grace=1h", notRetaining(s.Fleet))
	s.Infra.Inject(lab.Status(http.StatusInternalServerError).On("delete", "services"))
	s.web.Delete()
	s.Eventually(tried(s.Infra, 2, "delete services"))
	s.Must(finalizers(s.web, finalizer)())

	s.Infra.Up()
	s.Eventually(s.web.Gone, s.web.NoTwin)
}

func TestChangeOfTypeReleasesTheTwinAndLeavesTheServiceClean(t *testing.T) {
	const foreign = "example.com/keep"
	s := newScene(
		t,
		func(service *corev1.Service) { service.Finalizers = []string{foreign} },
	).serve(
		"--offboard-grace=1h",
	)
	s.web.Edit(func(service *corev1.Service) { service.Spec.Type = corev1.ServiceTypeNodePort })
	s.Eventually(s.web.Parked, finalizers(s.web, foreign), s.web.HasCondition(ready, ""))

	s.web.Edit(func(service *corev1.Service) { service.Spec.Type = corev1.ServiceTypeLoadBalancer })
	s.Eventually(s.web.HasAddress, s.web.RoutesTo(s.vms[:2]...), finalizers(s.web, foreign, finalizer))
}

// forceAway deletes the Service while kvfleet is stopped, as an administrator in a hurry would.
func (s *scene) forceAway() {
	s.replica.Stop()
	s.web.Edit(func(service *corev1.Service) { service.Finalizers = nil })
	s.web.Delete()
}

func TestOrphanKeepsItsTrafficForTheGraceAndIsThenReleased(t *testing.T) {
	s := newScene(t).serve()
	uninterrupted := s.web.Uninterrupted()
	s.forceAway()
	successor := s.tenant.NewService("web").RunOn(s.vms[2])
	s.restart("--offboard-grace=1h", notRetaining(s.Fleet))
	s.Eventually(successor.HasAddress, successor.RoutesTo(s.vms[2]))
	s.Consistently(quiet, uninterrupted, s.web.RoutesTo(s.vms[:2]...))

	s.restart(notRetaining(s.Fleet))
	s.Eventually(s.web.NoTwin)
	s.Must(successor.RoutesTo(s.vms[2])())
}

func TestOrphanIsKeptUntilALiveReadProvesItsServiceGone(t *testing.T) {
	s := newScene(t).serve()
	uninterrupted := s.web.Uninterrupted()
	s.forceAway()
	s.tenant.Proxy.Inject(lab.Status(http.StatusServiceUnavailable).On("get", "services"))
	s.tenant.Proxy.ResetRequests()
	s.restart()
	s.Eventually(tried(s.tenant.Proxy, 2, "get services"))
	s.Must(uninterrupted())

	s.tenant.Proxy.Up()
	s.Eventually(s.web.Parked)
}

func TestServiceWithoutAllThreeLabelsIsNeverReleased(t *testing.T) {
	s := newScene(t)
	apiServer := &corev1.Service{
		ObjectMeta: objectMeta(
			s.Namespace,
			s.tenant.Name+"-lb",
			map[string]string{lab.ClusterNameLabel: s.tenant.Name},
		),
		Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 6443}}},
	}
	s.Create(s.Lab.Infra, apiServer)
	s.serve().Consistently(pastGrace, untouched(s.Lab.Infra, apiServer))
}

func TestLostRepliesMakeNoDuplicates(t *testing.T) {
	s := newScene(t)
	s.Infra.Inject(lab.Fault(lab.LoseReply).When(func(r lab.Request) bool {
		return r.Verb == "create" && (r.Resource == "services" || r.Resource == "endpointslices")
	}))
	s.serve()
	var services corev1.ServiceList
	s.Must(s.Lab.Infra.List(s.Context(), &services, client.InNamespace(s.Namespace)))
	s.Must(lab.Equal("infra Services", len(services.Items), 1))
	s.Eventually(sliceManagers(s.web, "kvfleet.io"), s.web.HasCondition(degraded, ""))
}

func TestServiceDeletedBeforeItGotTheFinalizerLeaksNoAddress(t *testing.T) {
	s := newScene(t)
	s.tenant.Proxy.Inject(lab.Status(http.StatusServiceUnavailable).On("patch", "services"))
	s.Run(notRetaining(s.Fleet))
	s.Eventually(s.web.RoutesTo(s.vms[:2]...), finalizers(s.web))
	s.web.Delete()
	s.Eventually(s.web.Gone, s.web.NoTwin)
}
