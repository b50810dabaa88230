package scenarios

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func showsNoAddress(service *lab.Service) lab.Check {
	return service.Has(func(s *corev1.Service) error { return lab.Equal("addresses", lab.Addresses(s), nil) })
}

func TestAddressOfTwoTenantsTwinsIsShownOnlyByTheFirst(t *testing.T) {
	s := newScene(t, annotated("kvfleet.io/retain", "false")).serve() // a parked twin would keep the address
	conflicts := func(want float64) lab.Check { return s.replica.Reports(want, "kvfleet_address_conflicts") }
	s.Consistently(quiet, conflicts(0)) // creation times are in seconds, so the second twin must come a second later

	neighbour := s.NewTenant(1)
	second := neighbour.NewService("second", lab.Unallocated).RunOn(neighbour.VMs...)
	s.Eventually(second.RoutesTo(neighbour.VMs...))
	ingress := s.twin().Status.LoadBalancer.Ingress
	second.EditTwinStatus(func(twin *corev1.Service) { twin.Status.LoadBalancer.Ingress = ingress })
	s.Eventually(second.HasCondition(ready, "AddressConflict"), second.HasEvent("AddressConflict", ""), conflicts(1))
	s.Consistently(quiet, showsNoAddress(second), s.web.HasAddress, s.web.HasCondition(ready, "Served"))
	s.Must(lacks("the condition", conditionMessage(second, ready), s.tenant.Name, s.web.TwinName()))

	s.web.Delete()
	s.Eventually(second.HasAddress, second.HasCondition(ready, "Served"), conflicts(0))
}

func TestKubeVIPsReasonReachesTheTenant(t *testing.T) {
	s := newScene(t, lab.Unallocated)
	s.Run()
	s.Eventually(s.web.RoutesTo(s.vms[:2]...))
	twin := s.twin()
	s.Create(s.Lab.Infra, &corev1.Event{
		ObjectMeta: objectMeta(twin.Namespace, twin.Name+".1", nil),
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: "Service", Namespace: twin.Namespace, Name: twin.Name, UID: twin.UID,
		},
		Type:          corev1.EventTypeWarning,
		Reason:        "SyncLoadBalancerFailed",
		Message:       "Error syncing load balancer: failed to ensure load balancer: no addresses available",
		LastTimestamp: metav1.Now(),
	})
	s.Eventually(
		s.web.HasCondition(ready, "AllocationFailed"),
		s.web.HasEvent("AllocationFailed", "no addresses available"),
	)

	s.web.Allocate()
	s.Eventually(s.web.HasAddress, s.web.HasCondition(ready, "Served"), s.web.HasCondition(degraded, ""))
}

// The API server enforces a quota from its status. No quota controller runs, so the test keeps that up to date.
func TestParkedTwinGivesWayToAFullResourceQuota(t *testing.T) {
	s := newScene(t)
	api := s.tenant.NewService("api")
	s.serve(retaining(s.Fleet, "")).park(api)

	balancers := func(count string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceServicesLoadBalancers: resource.MustParse(count)}
	}
	s.Create(s.Lab.Infra, &corev1.ResourceQuota{
		ObjectMeta: objectMeta(s.Namespace, "budget", nil),
		Spec:       corev1.ResourceQuotaSpec{Hard: balancers("2")},
	})
	setUsed := func(count string) {
		lab.EditStatus(s.Fleet, s.Lab.Infra, s.Namespace, "budget", func(quota *corev1.ResourceQuota) {
			quota.Status = corev1.ResourceQuotaStatus{Hard: quota.Spec.Hard, Used: balancers(count)}
		})
	}
	setUsed("2")
	s.Consistently(quiet, api.Parked) // the API server reads the quota from a cache

	newcomer := s.tenant.NewService("newcomer")
	s.Eventually(api.NoTwin, api.TwinHasEvent("AddressReleased", "needs its place in the infra cluster"))
	setUsed("1")
	s.Eventually(newcomer.HasAddress, s.web.HasAddress, s.infraServices(2))
}
