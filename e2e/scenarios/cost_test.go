package scenarios

import (
	"errors"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// costs requires that change leads to exactly these requests.
func (s *scene) costs(change func(), infra, tenant []string) {
	s.T.Helper()
	s.Infra.ResetRequests()
	s.tenant.Proxy.ResetRequests()
	change()
	exactly := func() error {
		return errors.Join(
			lab.Equal("requests to the infra cluster", s.Infra.Requests().Unscheduled().Summary(), infra),
			lab.Equal("requests to the tenant", s.tenant.Proxy.Requests().Summary(), tenant),
		)
	}
	s.Eventually(exactly)
	s.Consistently(quiet, exactly)
}

func (s *scene) atRest() *scene {
	s.T.Helper()
	s.Eventually(s.tenant.HasEvent("TenantEngaged", ""))
	s.Consistently(quiet, s.web.HasAddress)
	return s
}

func TestOneChangeCostsOneSliceWriteAndNoRead(t *testing.T) {
	s := newScene(t).serve().atRest()
	sliceAndEndpoints := []string{"update endpointslices", "update endpoints"}
	s.costs(func() { s.movePods(s.vms[2]) }, sliceAndEndpoints, nil)
	s.costs(s.vms[2].Migrate, sliceAndEndpoints, []string{"patch nodes/status"})
	s.costs(s.web.Allocate, []string{"create events"}, []string{"patch services/status", "create events"})
	written, err := s.web.TwinSlices()
	s.Must(err)
	s.Must(lab.Equal("managedFields of an updated slice", written[0].ManagedFields, nil))
	s.Must(
		s.replica.Reports(
			2,
			"kvfleet_writes_total",
			"target=infra",
			"resource=endpointslices",
			"verb=update",
			"result=success",
		)(),
	)
}

func TestALaggingWatchCostsNoRetries(t *testing.T) {
	s := newScene(t)
	var lag sync.RWMutex
	s.tenant.Proxy.Inject(lab.Lag(&lag))
	s.serve().atRest()
	vm := s.vms[2]
	func() {
		lag.Lock()
		defer lag.Unlock()
		s.costs(s.web.Allocate, []string{"create events"}, []string{"patch services/status", "create events"})
		s.costs(s.web.Allocate, nil, nil)     // kvfleet's own write has outdated its copy
		vm.SetNodeReady(corev1.ConditionTrue) // and this one it learns of by a conflict
		s.costs(vm.Migrate, nil, []string{"patch nodes/status"})
	}()
	s.Within(5*time.Second, s.web.HasAddress, internalIPs(vm, vm.IPv4, vm.IPv6))
}

func TestNoiseCostsNoRequestAndNoReconcile(t *testing.T) {
	s := newScene(t).serve().atRest()
	before, err := s.replica.Metrics()
	s.Must(err)
	log := s.replica.Log()
	s.costs(func() {
		s.vms[0].SetNodeReady(corev1.ConditionTrue)
		s.vms[0].Edit(func(vmi *lab.VMI) {
			vmi.Status.Conditions = []kubevirtv1.VirtualMachineInstanceCondition{
				{Type: kubevirtv1.VirtualMachineInstanceAgentConnected, Status: corev1.ConditionTrue},
			}
		})
		s.web.SetPods(s.vms[1].ReadyPod(), s.vms[0].ReadyPod(), s.vms[0].ReadyPod())
		s.tenant.NewService("internal", func(service *corev1.Service) {
			service.Spec.Type, service.Spec.ExternalTrafficPolicy = corev1.ServiceTypeClusterIP, ""
		}).RunOn(s.vms...)
	}, nil, nil)
	const reconciles = "controller_runtime_reconcile_total"
	s.Must(
		errors.Join(
			s.replica.Reports(before.Sum(reconciles), reconciles)(),
			lab.Equal("new log lines", s.replica.Log()[len(log):], ""),
		),
	)
}

func TestRestartWritesNothingButLeasesAndTheReplicasName(t *testing.T) {
	s := newScene(
		t,
		lab.DualStack,
		annotated("example.com/note", "1"),
		annotated(sharingKey, "key"),
		func(service *corev1.Service) {
			service.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
		},
	)
	bySelector := s.tenant.NewService("by-selector", lab.ClusterPolicy)
	pending := s.tenant.NewService("pending", lab.Unallocated)
	unwanted := s.tenant.NewService("refused", annotated(pool, "private"))
	joined := s.tenant.NewVM().Join(lab.Uninitialized)
	config := defaults(
		s.Fleet,
		`services: {allowedAnnotations: ["example.com/*"], labels: {owner: "{{.Name}}"}},
		nodes: {hostLabels: [topology.kubernetes.io/zone]}`,
	)
	s.serve(
		config,
	).Eventually(
		bySelector.HasAddress,
		pending.HasCondition(ready, "AddressPending"),
		refused(unwanted, "PoolNotAllowed", ""),
		tainted(joined, lab.UninitializedTaint, false),
	)
	s.atRest().replica.Stop()

	s.Infra.ResetRequests()
	s.tenant.Proxy.ResetRequests()
	s.restart(config)
	s.Eventually(s.replica.Reports(4, "kvfleet_services"))
	s.Consistently(quiet, func() error {
		return lab.Equal(
			"writes",
			append(s.Infra.Requests().Without("leases", "tenantreports/status"), s.tenant.Proxy.Requests()...).Writes(),
			nil,
		)
	})
	s.movePods(s.vms[2])
}
