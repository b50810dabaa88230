//go:build cilium

package cilium

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func TestHeldVMIsNoBackend(t *testing.T) {
	s := newScene(t)
	web := s.tenant.NewService("web").RunOn(s.vms...)
	api := s.tenant.NewService("api", lab.ClusterPolicy).RunOn(s.vms...)
	s.run()
	webFront, apiFront := s.frontend(web), s.frontend(api)
	leadTo := func(vms ...*lab.VM) lab.Check { return lab.All(webFront.local(vms...), apiFront.everywhere(vms...)) }
	s.Eventually(leadTo(s.vms...))
	held, others := s.vms[0], s.vms[1:]
	webFront.neverDark(hostsOf(others...))
	apiFront.neverDark(allHosts())

	var migration *lab.Migration
	exclude := func(value string) {
		held.EditNode(func(node *corev1.Node) { node.Labels[corev1.LabelNodeExcludeBalancers] = value })
	}
	for _, hold := range []struct {
		name       string
		begin, end func()
	}{
		{"paused", held.Pause, held.Unpause},
		{"not ready", func() { held.SetReady(corev1.ConditionFalse) }, func() { held.SetReady(corev1.ConditionTrue) }},
		{"excluded", func() { exclude("true") }, func() { exclude("false") }},
		{"migrating", func() { migration = held.BeginMigration() }, func() { migration.Complete() }},
		{"started again", held.Restart, held.ReportBoot},
	} {
		t.Log("The VM is", hold.name)
		hold.begin()
		s.settles(leadTo(others...))
		hold.end()
		s.Eventually(leadTo(s.vms...))
	}
}

func TestHoldLeavesTheLastBackend(t *testing.T) {
	s := newScene(t)
	web := s.tenant.NewService("web").RunOn(s.vms[0])
	s.run()
	front := s.frontend(web)
	s.Eventually(front.local(s.vms[0]))
	front.neverDark(hostsOf(s.vms[0]))

	s.vms[0].SetReady(corev1.ConditionFalse)
	s.settles(front.local(s.vms[0]))
	web.SetPods(s.vms[0].DrainingPod())
	s.settles(web.RoutesAre(nil, s.vms[:1]), front.local(s.vms[0]))
}
