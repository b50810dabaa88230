package scenarios

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// holds is true while the twin sends to the VMs in ready, and has those in held without sending to them.
func (s *scene) holds(ready, held []*lab.VM) lab.Check {
	return s.web.RoutesBy(map[lab.RouteState][]*lab.VM{lab.Ready: ready, lab.Unready: held})
}

func TestMigrationIsAvoidedAndFollowedWithTheTenantDownAcrossARestart(t *testing.T) {
	s := newScene(t)
	s.vms[0].CreateLauncherPod()
	s.serve()
	uninterrupted := s.web.Uninterrupted()
	s.tenant.Proxy.Down()

	failing := s.vms[0].BeginMigration()
	s.Eventually(s.holds(s.vms[1:2], s.vms[:1]))
	failing.Abort()
	s.Eventually(s.web.RoutesTo(s.vms[:2]...))

	migration := s.vms[0].BeginMigration()
	s.Eventually(s.holds(s.vms[1:2], s.vms[:1]))
	s.replica.Stop()
	migration.MoveHost()
	s.Run()
	s.Eventually(s.web.RoutesTo(s.vms[:2]...))
	s.Must(uninterrupted())
}

func TestMigratedVMComesBackWhileAnotherIsStillMigrating(t *testing.T) {
	s := newScene(t)
	s.vms[0].CreateLauncherPod()
	s.vms[1].CreateLauncherPod()
	s.serve()
	s.Eventually(s.web.RunOn(s.vms...).RoutesTo(s.vms...))
	first := s.vms[0].BeginMigration()
	s.vms[1].BeginMigration()
	s.Eventually(s.holds(s.vms[2:], s.vms[:2]))
	first.Resume()
	s.Eventually(s.holds([]*lab.VM{s.vms[0], s.vms[2]}, s.vms[1:2]))
}

func TestWarmUpOutlivesARestart(t *testing.T) {
	s := newScene(t)
	s.serve(defaults(s.Fleet, "endpoints: {warmUp: 1h}"))
	s.web.RunOn(s.vms...)
	s.Eventually(s.holds(s.vms[:2], s.vms[2:]))
	s.restart(defaults(s.Fleet, "endpoints: {warmUp: 1h}"))
	s.Consistently(quiet, s.holds(s.vms[:2], s.vms[2:]))
}

func TestWarmUpEndsByItself(t *testing.T) {
	s := newScene(t)
	s.serve(defaults(s.Fleet, "endpoints: {warmUp: 1s}"))
	s.Infra.ResetRequests()
	s.Eventually(s.web.RunOn(s.vms...).RoutesTo(s.vms...),
		wrote(s.Infra, "update endpointslices", "update endpointslices"))
}

func TestPausedLastVMLeavesNoEndpointsAndSaysSo(t *testing.T) {
	s := newScene(t).serve()
	s.movePods(s.vms[0])
	s.vms[0].Pause()
	s.Eventually(s.holds(nil, s.vms[:1]), s.web.HasCondition(degraded, "NoEndpoints"),
		s.web.HasEvent("NoEndpoints", "is paused"))
	s.vms[0].Unpause()
	s.Eventually(s.web.RoutesTo(s.vms[0]), s.web.HasCondition(degraded, ""))
	s.vms[0].BeginDeletion()
	s.Consistently(quiet, s.web.RoutesTo(s.vms[0]))
}

func TestLauncherThatComesLateMovesTheEndpoint(t *testing.T) {
	s := newScene(t).serve()
	vm := s.vms[0]
	stays, to := s.web.RoutesTo(new(*vm), s.vms[1]), vm.NextPlace("")
	vm.Edit(func(vmi *lab.VMI) { vmi.Status.NodeName = to.Host })
	s.Eventually(s.web.HasCondition(degraded, "EndpointsKept"), stays)
	vm.Host, vm.IPv4, vm.IPv6 = to.Host, to.IPv4, to.IPv6
	vm.CreateLauncherPod()
	s.Eventually(s.web.RoutesTo(s.vms[:2]...), s.web.HasCondition(degraded, ""))
	s.Eventually(vm.NodeHas(func(node *corev1.Node) error {
		return lab.Equal("first address", node.Status.Addresses[0].Address, to.IPv4)
	}))
}

// One VM goes through each hold that its VMI or its Node can cause, in a Local and a Cluster twin.
func TestVMIsHeldWhileItIsNotReadyOrLeaving(t *testing.T) {
	const autoscalerTaint = "ToBeDeletedByClusterAutoscaler"
	s := newScene(t).launched()
	cluster := s.tenant.NewService("cluster", lab.ClusterPolicy).RunOn(s.vms[0])
	s.serve()
	vm := s.vms[0]
	served := lab.All(s.web.RoutesTo(s.vms[:2]...), cluster.RoutesTo(s.vms...))
	held := lab.All(s.holds(s.vms[1:2], s.vms[:1]),
		cluster.RoutesBy(map[lab.RouteState][]*lab.VM{lab.Unready: s.vms[:1], lab.Ready: s.vms[1:]}))
	exclude := func(value string) { vm.EditNode(label[*corev1.Node](corev1.LabelNodeExcludeBalancers, value)) }
	taint := func(taints ...corev1.Taint) { vm.EditNode(func(node *corev1.Node) { node.Spec.Taints = taints }) }
	evacuate := func(host string) {
		vm.Edit(func(vmi *lab.VMI) {
			vmi.Spec.EvictionStrategy, vmi.Status.EvacuationNodeName = new(kubevirtv1.EvictionStrategyExternal), host
		})
	}

	// A cordon alone holds nothing, so it stays throughout.
	vm.EditNode(func(node *corev1.Node) { node.Spec.Unschedulable = true })
	s.Eventually(served)
	for _, hold := range []struct {
		name       string
		begin, end func()
	}{
		{"paused", vm.Pause, vm.Unpause},
		{"not ready", func() { vm.SetReady(corev1.ConditionFalse) }, func() { vm.SetReady(corev1.ConditionTrue) }},
		{"evacuated", func() { evacuate(vm.Host) }, func() { evacuate("") }},
		{"excluded", func() { exclude("true") }, func() { exclude("false") }},
		{
			"scaled down",
			func() { taint(corev1.Taint{Key: autoscalerTaint, Effect: corev1.TaintEffectNoSchedule}) },
			func() { taint() },
		},
	} {
		t.Log(hold.name)
		hold.begin()
		s.Eventually(held)
		hold.end()
		s.Eventually(served)
	}
	vm.BeginDeletion()
	s.Eventually(held)
}

func TestVMIsHeldOnceItsMachineIsDeletedUnlessItIsTheLast(t *testing.T) {
	s := newScene(t)
	first, second := s.vms[0].CreateMachine(), s.vms[1].CreateMachine()
	s.serve()
	uninterrupted := s.web.Uninterrupted()
	s.Delete(s.Management, first)
	s.Eventually(s.holds(s.vms[1:2], s.vms[:1]))
	s.Delete(s.Management, second)
	s.Eventually(s.web.RoutesTo(s.vms[:2]...), uninterrupted)
}

func TestMachinesAreOptionalAndTheirCRDMayComeLate(t *testing.T) {
	t.Parallel()
	s := &scene{Fleet: plainLab(t).NewFleet(t)}
	s.tenant = s.BuildTenant(lab.TenantOptions{VMs: 2}).AnnounceBySecret()
	s.vms = s.tenant.VMs
	s.web = s.tenant.NewService("web").RunOn(s.vms...)
	s.serve().Eventually(s.replica.Ready)

	s.Must(s.Management.InstallMachines())
	s.Delete(s.Management, s.vms[0].CreateMachine())
	s.Within(2*lab.Patience, s.holds(s.vms[1:], s.vms[:1]))
}

func TestRestartedVMIsHeldUntilItsNodeReportsFromTheNewBoot(t *testing.T) {
	s := newScene(t).launched()
	config := defaults(s.Fleet, "endpoints: {warmUp: 0s}")
	s.serve(config)
	s.Consistently(quiet, s.web.RoutesTo(s.vms[:2]...))
	s.vms[0].Restart()
	held := s.holds(s.vms[1:2], s.vms[:1])
	s.Eventually(held)
	s.restart(config)
	s.Consistently(quiet, held)
	s.vms[0].ReportBoot()
	s.Eventually(s.web.RoutesTo(s.vms[:2]...))
}

func TestClusterTwinSendsToReadyNodesAndWarmsUpANewOne(t *testing.T) {
	s := newScene(t, lab.ClusterPolicy)
	booting := s.tenant.NewVM(lab.Multus)
	s.Run(defaults(s.Fleet, "endpoints: {warmUp: 1h}"))
	s.Eventually(s.web.HasAddress, twinSelector(s.web, nil), s.web.RoutesTo(s.vms...))
	s.vms[2].SetNodeReady(corev1.ConditionFalse)
	booting.Join()
	s.Eventually(s.holds(s.vms[:2], []*lab.VM{booting}))
}
