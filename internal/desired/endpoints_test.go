package desired_test

import (
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// Each row starts with pods on the VMs a and b, already written, and with c running no pod.
func TestEndpoints(t *testing.T) {
	const a, b, c = "a 10.0.0.1 host-1", "b 10.0.0.2 host-2", "c 10.0.0.3 host-3"
	for _, test := range []struct {
		name   string
		change func(*world)
		want   []string
		skips  []names.Reason
	}{
		{"pods move", func(w *world) { w.place(ready("b"), ready("c"), ready("c")) }, []string{b, c}, nil},
		{"scaled to zero", func(w *world) { w.place() }, nil, nil},
		{
			name:   "an unready pod gets nothing",
			change: func(w *world) { w.place(ready("a"), unready("b")) },
			want:   []string{a},
			skips:  []names.Reason{names.PodsNotReady},
		},
		{
			name:   "a VM drains only if no pod on it is ready",
			change: func(w *world) { w.place(draining("a"), ready("a"), draining("b"), unready("b")) },
			want:   []string{a, b + " draining"},
			skips:  nil,
		},
		{
			name:   "a pod with no Node is skipped",
			change: func(w *world) { w.place(ready("a"), ready("")) },
			want:   []string{a},
			skips:  []names.Reason{names.PodWithoutNode},
		},
		{"a placeholder stands for every ready Node", func(w *world) {
			w.place(ready(""))
			w.nodes["b"].Ready = corev1.ConditionFalse
		}, []string{a, c}, []names.Reason{names.NodeNotReady}},
		{"Cluster over Nodes holds the excluded back", func(w *world) {
			w.Service.Balancer.Local, w.Policy.Endpoints.Cluster, w.nodes["a"].Excluded = false, policy.ByNodes, true
		}, []string{a + " held", b, c}, nil},

		{
			name:   "a migration is followed",
			change: func(w *world) { w.run("a", "host-9", "10.0.0.9") },
			want:   []string{"a 10.0.0.9 host-9", b},
			skips:  nil,
		},
		{
			name:   "a VM that reports no address keeps its last",
			change: func(w *world) { w.run("a", "host-9") },
			want:   []string{"a 10.0.0.1 host-9", b},
			skips:  nil,
		},
		{
			name:   "but not that of an earlier VM of its name",
			change: func(w *world) { w.run("a", "host-9").UID = "new" },
			want:   []string{b},
			skips:  []names.Reason{names.VMHasNoAddress},
		},
		{
			name:   "a stopped VM is skipped",
			change: func(w *world) { w.vmis["a"].Running = false },
			want:   []string{b},
			skips:  []names.Reason{names.VMNotRunning},
		},
		{
			name:   "a deleted VM is skipped",
			change: func(w *world) { delete(w.vmis, "a") },
			want:   []string{b},
			skips:  []names.Reason{names.VMNotFound},
		},
		{"an unreadable VM stays as written", func(w *world) {
			w.run("a", "").Unreadable, w.run("c", "").Unreadable = true, true
			w.place(ready("a"), ready("c"))
		}, []string{a}, []names.Reason{names.VMUnreadable}},

		{
			name:   "providerID comes before the instance-id",
			change: func(w *world) { w.nodes["a"].ProviderID, w.nodes["a"].InstanceID = "kubevirt://c", "a" },
			want:   []string{b, c},
			skips:  nil,
		},
		{
			name:   "the instance-id comes before the name",
			change: func(w *world) { w.nodes["a"].InstanceID = "c" },
			want:   []string{b, c},
			skips:  nil,
		},
		{"the hostname comes last", func(w *world) {
			w.vmis["c"].Hostname, w.vmis["b"].Hostname = "worker", "a"
			w.place(ready("worker"), ready("a"))
		}, []string{a, c}, nil},
		{"but for the firmware UUID, among the tenant's own VMs", func(w *world) {
			w.vmis["c"].FirmwareUUID, w.runForeign("x", "host-1", "10.0.0.8").FirmwareUUID = "7c1e", "7c1e"
			w.nodes["worker"] = &model.Node{Name: "worker", SystemUUID: "7c1e"}
			w.place(ready("worker"))
		}, []string{c}, nil},
		{"and only if one VM has it", func(w *world) {
			w.vmis["b"].FirmwareUUID, w.vmis["c"].FirmwareUUID = "7c1e", "7c1e"
			w.nodes["worker"] = &model.Node{Name: "worker", SystemUUID: "7c1e"}
			w.place(ready("worker"), ready("a"))
		}, []string{a}, []names.Reason{names.VMNotFound}},
		{"no way of naming reaches another tenant's VM", func(w *world) {
			w.runForeign("x", "host-1", "10.0.0.8").Hostname = "x"
			w.nodes["x"].ProviderID, w.nodes["x"].InstanceID = "kubevirt://x", "x"
			w.place(ready("a"), ready("x"))
		}, []string{a}, []names.Reason{names.VMNotFound}},

		{"the configured network is used", func(w *world) {
			w.Policy.VMs.Network = "data"
			w.vmis["a"].Networks = append(w.vmis["a"].Networks, model.Network{
				Name:      "data",
				Addresses: []model.Address{{IP: netip.MustParseAddr("10.9.0.1")}},
			})
		}, []string{"a 10.9.0.1 host-1"}, []names.Reason{names.VMHasNoAddress}},
		{"an address outside the CIDRs is refused", func(w *world) {
			w.Policy.VMs.CIDRs = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/24")}
			w.run("a", "host-1", "192.0.2.1")
			w.run("b", "host-2", "192.0.2.2", "10.0.0.2")
		}, []string{b}, []names.Reason{names.VMAddressNotAllowed}},

		{"the last endpoints outlast silent kubelets", func(w *world) {
			w.place(unready("a"), unready("b"), unready("c"))
			w.nodes["a"].Ready, w.nodes["c"].Ready = corev1.ConditionUnknown, corev1.ConditionUnknown
		}, []string{a}, []names.Reason{names.PodsNotReady, names.PodsNotReady}},
		{"but not while another endpoint is left", func(w *world) {
			w.place(unready("a"), ready("b"))
			w.nodes["a"].Ready = corev1.ConditionUnknown
		}, []string{b}, []names.Reason{names.PodsNotReady}},
		{"a paused one does not count", func(w *world) {
			w.place(unready("a"), ready("b"))
			w.nodes["a"].Ready, w.vmis["b"].Paused = corev1.ConditionUnknown, true
		}, []string{a, b + " held"}, nil},
		{"they go if the VM has stopped", func(w *world) {
			w.place(unready("a"))
			w.nodes["a"].Ready, w.vmis["a"].Running = corev1.ConditionUnknown, false
		}, nil, []names.Reason{names.VMNotRunning}},

		{"an unknown tenant keeps its VMs", (*world).loseTenant, []string{a, b}, nil},
		{"and their migrations and deletions are followed", func(w *world) {
			w.loseTenant()
			w.run("a", "host-9", "10.0.0.9")
			delete(w.vmis, "b")
		}, []string{"a 10.0.0.9 host-9"}, nil},
		{"but not a targetRef to another tenant's VM", func(w *world) {
			w.loseTenant()
			w.runForeign("a", "host-1", "10.0.0.1")
		}, []string{b}, nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld()
			w.run("a", "host-1", "10.0.0.1")
			w.run("b", "host-2", "10.0.0.2")
			w.run("c", "host-3", "10.0.0.3")
			w.place(ready("a"), ready("b"))
			w.settle()

			test.change(w)
			var skips []names.Reason
			for _, skip := range sliceplan.Compute(w.View).Families[0].Skips {
				skips = append(skips, skip.Reason)
			}
			w.settle()
			check(t, "routes", w.routes(), test.want)
			check(t, "skips", skips, test.skips)
			check(t, "writes of a second pass", w.settle(), nil)
		})
	}
}
