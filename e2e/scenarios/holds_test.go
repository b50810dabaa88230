package scenarios

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// holds is true while the twin sends to the VMs in ready, and has those in held without sending to them.
func (s *scene) holds(ready, held []*lab.VM) lab.Check {
	return s.web.RoutesBy(map[lab.RouteState][]*lab.VM{lab.Ready: ready, lab.Unready: held})
}

func TestMigrationIsAvoidedAndFollowedWithTheTenantDownAcrossARestart(t *testing.T) {
	s := newScene(t)
	s.vms[0].CreateLauncherPod()
	config := defaults(s.Fleet, "endpoints: {avoidMigrating: true}")
	s.serve(config)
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
	s.Run(config)
	s.Eventually(s.web.RoutesTo(s.vms[:2]...))
	s.Must(uninterrupted())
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
	s.Eventually(s.web.RunOn(s.vms...).RoutesTo(s.vms...), wrote(s.Infra, "update endpointslices", "update endpointslices"))
}

func TestPausedLastVMLeavesNoEndpointsAndSaysSo(t *testing.T) {
	s := newScene(t).serve()
	s.movePods(s.vms[0])
	s.vms[0].Pause()
	s.Eventually(s.holds(nil, s.vms[:1]), s.web.HasCondition(degraded, "NoEndpoints"), s.web.HasEvent("NoEndpoints", "is paused"))
	s.vms[0].Unpause()
	s.Eventually(s.web.RoutesTo(s.vms[0]), s.web.HasCondition(degraded, ""))
	s.vms[0].BeginDeletion()
	s.Eventually(s.web.RoutesAre(nil, s.vms[:1]))
}

func TestLauncherThatComesLateMovesTheEndpoint(t *testing.T) {
	s := newScene(t).serve()
	vm := s.vms[0]
	stays, to := s.web.RoutesTo(new(*vm), s.vms[1]), vm.NextPlace("")
	vm.Edit(func(vmi *lab.VMI) { vmi.Status.NodeName = to.Host })
	s.Eventually(s.web.HasCondition(degraded, "EndpointsKept"), stays)
	vm.Host, vm.IPv4, vm.IPv6 = to.Host, to.IPv4, to.IPv6
	vm.CreateLauncherPod()
	s.Eventually(s.web.RoutesTo(s.vms[:2]...), s.web.HasCondition(degraded, ""), vm.NodeHas(func(node *corev1.Node) error {
		return lab.Equal("first address", node.Status.Addresses[0].Address, to.IPv4)
	}))
}
