package scenarios

import (
	"errors"
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// eventCount holds when there are so many Warning Events with a reason.
func eventCount(list func() ([]corev1.Event, error), reason string, want int) lab.Check {
	return func() error {
		events, err := list()
		events = slices.DeleteFunc(
			events,
			func(e corev1.Event) bool { return e.Reason != reason || e.Type != corev1.EventTypeWarning },
		)
		return errors.Join(err, lab.Equal("Warning Events "+reason, len(events), want))
	}
}

func TestServiceWithoutNodePortsIsToldOnce(t *testing.T) {
	s := newScene(t).serve()
	unreachable := s.tenant.NewService(
		"unreachable",
		func(service *corev1.Service) { service.Spec.AllocateLoadBalancerNodePorts = new(false) },
	)
	s.Eventually(refused(unreachable, "NoNodePorts", "node port"))
	unreachable.RunOn(s.vms...).Edit(annotated("example.com/touched", "1"))
	s.restart()
	s.Eventually(s.replica.Reports(1, "kvfleet_services", "state=refused"))
	s.Consistently(quiet, eventCount(unreachable.Events, "NoNodePorts", 1))

	unreachable.Edit(func(service *corev1.Service) { service.Spec.AllocateLoadBalancerNodePorts = new(true) })
	s.Eventually(unreachable.HasAddress, unreachable.RoutesTo(s.vms...))
}

func TestOthersConditionsAreLeftAlone(t *testing.T) {
	s := newScene(t)
	lab.EditStatus(s.Fleet, s.tenant.Server, s.web.Namespace, s.web.Name, func(service *corev1.Service) {
		meta.SetStatusCondition(
			&service.Status.Conditions,
			metav1.Condition{Type: "example.com/Probed", Status: metav1.ConditionTrue, Reason: "Answered"},
		)
	})
	s.serve().Must(s.web.HasCondition("example.com/Probed", "Answered")())
}

func TestFullQuotaReachesTheTenantAndIsRetried(t *testing.T) {
	s := newScene(t)
	one := corev1.ResourceList{corev1.ResourceServicesLoadBalancers: resource.MustParse("1")}
	quota := &corev1.ResourceQuota{
		ObjectMeta: objectMeta(s.Namespace, "internal-budget", nil),
		Spec:       corev1.ResourceQuotaSpec{Hard: one},
	}
	s.Create(s.Lab.Infra, quota)
	quota.Status = corev1.ResourceQuotaStatus{Hard: one, Used: one} // as the quota controller would find it
	s.Must(s.Lab.Infra.Status().Update(s.Context(), quota))
	s.Run()
	s.Eventually(
		refused(s.web, "InfraQuotaExceeded", "quota"),
		tried(s.Infra, 3, "create services"),
		eventCount(s.web.Events, "InfraQuotaExceeded", 1),
	)
	s.Must(lacks("the condition", conditionMessage(s.web, ready), quota.Name))

	s.Delete(s.Lab.Infra, quota)
	s.Eventually(s.web.HasAddress, s.web.HasCondition(ready, "Served"))
}

func TestInfraErrorReachesTheTenantWithoutItsText(t *testing.T) {
	s := newScene(t)
	s.Infra.Inject(lab.Status(http.StatusInternalServerError).On("create", "services"))
	replica := s.Run()
	s.Eventually(refused(s.web, "InfraError", ""), replica.Logged("injected fault"))
	s.Must(lacks("the condition", conditionMessage(s.web, ready), "injected fault"))

	s.Infra.Up()
	s.Eventually(s.web.HasAddress, s.web.HasCondition(ready, "Served"), s.web.HasCondition(degraded, ""))
}

func TestAllocatorsReasonReachesTheTenantWithoutItsNeighbours(t *testing.T) {
	t.Parallel()
	const reason = "address also in use by team-b/a0123"
	for allocator, report := range map[string]func(*scene){
		"MetalLB": func(s *scene) {
			twin := s.twin()
			s.Create(s.Lab.Infra, &corev1.Event{
				ObjectMeta: objectMeta(twin.Namespace, twin.Name+".1", nil),
				InvolvedObject: corev1.ObjectReference{
					APIVersion: "v1", Kind: "Service", Namespace: twin.Namespace, Name: twin.Name, UID: twin.UID,
				},
				Type: corev1.EventTypeWarning, Reason: "AllocationFailed", Message: reason,
				LastTimestamp: metav1.Now(),
			})
		},
		"Cilium": func(s *scene) {
			s.web.EditTwinStatus(func(twin *corev1.Service) {
				meta.SetStatusCondition(&twin.Status.Conditions, metav1.Condition{
					Type: "cilium.io/IPAMRequestSatisfied", Status: metav1.ConditionFalse,
					Reason: "already_allocated", Message: reason,
				})
			})
		},
	} {
		t.Run(allocator, func(t *testing.T) {
			s := newScene(t, lab.Unallocated)
			s.Run()
			s.Eventually(s.web.HasCondition(ready, "AddressPending"), s.web.RoutesTo(s.vms[:2]...))
			report(s)
			s.Eventually(
				s.web.HasCondition(ready, "AllocationFailed"),
				s.web.HasEvent("AllocationFailed", "address also in use"),
			)
			s.Must(lacks("the condition", conditionMessage(s.web, ready), "team-b"))

			s.web.Allocate()
			s.Eventually(s.web.HasAddress, s.web.HasCondition(ready, "Served"))
		})
	}
}
