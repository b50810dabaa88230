package desired_test

import (
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired/nodeplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

func addresses(ips ...string) (list []corev1.NodeAddress) {
	for _, ip := range ips {
		list = append(list, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip})
	}
	return append(list, corev1.NodeAddress{Type: corev1.NodeHostName, Address: "a"})
}

// Each row starts with a ready, initialised Node in the VM a.
func TestNode(t *testing.T) {
	uninitialized := []corev1.Taint{{Key: names.UninitializedTaint}}
	shutdown := []corev1.Taint{{Key: names.ShutdownTaint, Effect: corev1.TaintEffectNoSchedule}}
	stop := func(w *world, n *model.Node) {
		w.vms["a"], n.Ready = &model.VM{Key: w.vmis["a"].Key, Labels: w.vmis["a"].Labels}, corev1.ConditionUnknown
		delete(w.vmis, "a")
	}
	for _, test := range []struct {
		name     string
		change   func(*world, *model.Node)
		answered string
		want     func(*model.Node)
		deleted  bool
		problem  names.Reason
	}{
		{name: "nothing to do", change: func(*world, *model.Node) {}},
		{name: "initialised", change: func(w *world, n *model.Node) {
			n.Taints, n.ProviderID, n.Addresses = uninitialized, "", addresses()
			w.run("a", "host-1", "fd00::1", "10.0.0.1").InstanceType = "u1.large"
			w.hosts["host-1"] = map[string]string{corev1.LabelTopologyZone: "z"}
		}, want: func(n *model.Node) {
			n.Taints, n.ProviderID, n.Addresses = nil, "kubevirt://a", addresses("10.0.0.1", "fd00::1")
			n.Labels = map[string]string{
				corev1.LabelInstanceTypeStable: "u1.large", corev1.LabelInstanceType: "u1.large", corev1.LabelTopologyZone: "z", corev1.LabelFailureDomainBetaZone: "z",
			}
		}},
		{name: "a foreign providerID is kept", change: func(_ *world, n *model.Node) { n.Taints, n.ProviderID = uninitialized, "metal://1" },
			want: func(n *model.Node) { n.Taints = nil }},
		{name: "another tenant's VM initialises nothing", problem: names.VMNotFound,
			change: func(w *world, n *model.Node) { n.Taints = uninitialized; w.runForeign("a", "host-1", "10.0.0.1") }},
		{name: "the kubelet's address is honoured", change: func(w *world, n *model.Node) {
			n.ProvidedIPs = "10.0.0.7"
			w.run("a", "host-1", "10.0.0.1", "10.0.0.7")
		}, want: func(n *model.Node) { n.Addresses = addresses("10.0.0.7") }},
		{name: "unless the VM lacks it", problem: names.ProvidedIPMismatch,
			change: func(_ *world, n *model.Node) { n.Taints, n.ProvidedIPs = uninitialized, "10.0.0.7" }},
		{name: "behind masquerade the kubelet's inner address stands for the launcher's", change: func(w *world, n *model.Node) {
			n.Taints, n.ProvidedIPs, n.Addresses = uninitialized, "10.0.2.2", addresses("10.0.2.2")
			w.report("a", masquerade, "{nodeName: host-1, interfaces: [{name: default, ipAddress: 10.0.2.2}]}")
			w.launch("a", "pod", "host-1", "10.0.0.1")
		}, want: func(n *model.Node) { n.Taints, n.Addresses = nil, addresses("10.0.0.1") }},
		{name: "and so does an earlier launcher's", change: func(w *world, n *model.Node) {
			n.ProvidedIPs = "10.0.0.1"
			w.report("a", masquerade, "{nodeName: host-2}")
			w.launch("a", "pod", "host-2", "10.0.0.2")
		}, want: func(n *model.Node) { n.Addresses = addresses("10.0.0.2") }},
		{name: "the kubelet may name another declared network", change: func(w *world, n *model.Node) {
			n.ProvidedIPs = "10.9.0.1"
			w.vmis["a"].Networks = append(w.vmis["a"].Networks, model.Network{Name: "data", Addresses: []model.Address{{IP: netip.MustParseAddr("10.9.0.1")}}})
		}, want: func(n *model.Node) { n.Addresses = addresses("10.9.0.1") }},
		{name: "a floating address changes nothing", change: func(w *world, _ *model.Node) { w.run("a", "host-1", "10.0.0.200", "10.0.0.1") }},
		{name: "a family that has blinked out stays", change: func(w *world, _ *model.Node) { w.run("a", "host-1", "fd00::1") }, answered: "10.0.0.1",
			want: func(n *model.Node) { n.Addresses = addresses("10.0.0.1", "fd00::1") }},
		{name: "also the kubelet's", change: func(w *world, n *model.Node) { n.ProvidedIPs = "10.0.0.1"; w.run("a", "host-1", "fd00::1") }},
		{name: "a migration is answered", answered: "10.0.0.1", change: func(w *world, _ *model.Node) { w.run("a", "host-2", "10.0.0.2") },
			want: func(n *model.Node) { n.Addresses = addresses("10.0.0.2") }},
		{name: "also one that nobody saw", change: func(w *world, _ *model.Node) { w.run("a", "host-2", "10.0.0.2") },
			want: func(n *model.Node) { n.Addresses = addresses("10.0.0.2") }},
		{name: "the kubelet's own edit is not", answered: "10.0.0.1", change: func(_ *world, n *model.Node) { n.Addresses = addresses("10.0.2.2") }},
		{name: "a VM with no address changes none", change: func(w *world, _ *model.Node) { w.run("a", "host-1") }},
		{name: "listed labels are kept in step", change: func(w *world, n *model.Node) {
			w.Policy.Nodes.HostLabels, w.Policy.Nodes.VMILabels = []string{"rack", "gone"}, []string{names.ClusterLabel}
			w.hosts["host-1"], n.Labels = map[string]string{"rack": "2", "private": "x"}, map[string]string{"rack": "1", "gone": "x"}
		}, want: func(n *model.Node) { n.Labels = map[string]string{"rack": "2", names.ClusterLabel: "blue"} }},
		{name: "an unknown host removes none", change: func(w *world, n *model.Node) {
			w.Policy.Nodes.HostLabels, n.Labels = []string{"rack"}, map[string]string{"rack": "1"}
		}},
		{name: "a stopped VM's Node is tainted", change: stop, want: func(n *model.Node) { n.Taints = shutdown }},
		{name: "until it is ready", change: func(_ *world, n *model.Node) { n.Taints = shutdown }, want: func(n *model.Node) { n.Taints = nil }},
		{name: "a deleted VM's Node is deleted", deleted: true, change: func(w *world, n *model.Node) { stop(w, n); delete(w.vms, "a") }},
		{name: "unless the tenant has no VM here", change: func(w *world, n *model.Node) { stop(w, n); clear(w.vms) }},
		{name: "and no twin", deleted: true, change: func(w *world, n *model.Node) { w.writeTwin(); stop(w, n); clear(w.vms) }},
		{name: "nodes.enabled turns it all off", change: func(w *world, n *model.Node) {
			w.Policy.Nodes.Enabled, n.Taints, n.ProviderID = false, uninitialized, ""
		}},
		{name: "a Node is not deleted while it is ready", change: func(w *world, _ *model.Node) { clear(w.vmis) }},
		{name: "nor with a foreign providerID", change: func(w *world, n *model.Node) { stop(w, n); delete(w.vms, "a"); n.ProviderID = "metal://a" }},
		{name: "nor if the VM only lacks the labels", change: func(w *world, n *model.Node) { stop(w, n); w.vms["a"].Labels = nil }},
		{name: "nor if the VM is unreadable", change: func(w *world, n *model.Node) {
			n.Ready, w.vmis["a"].Running, w.vmis["a"].Unreadable = corev1.ConditionUnknown, false, true
		}},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld()
			w.run("a", "host-1", "10.0.0.1")
			node := w.nodes["a"]
			node.ProviderID, node.Addresses = "kubevirt://a", addresses("10.0.0.1")
			test.change(w, node)
			var answered []netip.Addr
			if test.answered != "" {
				answered = []netip.Addr{netip.MustParseAddr(test.answered)}
			}
			want := *node
			if test.want != nil {
				test.want(&want)
			}
			plan := nodeplan.Compute(w.Tenant, node, answered)
			check(t, "Node", plan.Node, want)
			check(t, "deleted", plan.Delete, test.deleted)
			check(t, "problem", plan.Problem.Reason, test.problem)
		})
	}
}
