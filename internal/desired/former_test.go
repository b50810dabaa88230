package desired_test

import (
	"net/netip"
	"testing"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

func mistypeLabels(w *world) { w.Policy.VMs.Labels = map[string]string{names.ClusterLabel: "bleu"} }

func setCIDR(cidr string) func(*world) {
	return func(w *world) { w.Policy.VMs.CIDRs = []netip.Prefix{netip.MustParsePrefix(cidr)} }
}

// Each row starts with pods on the VMs a and b, written under a policy that allows 10.0.0.0/24.
func TestNoChangeOfPolicyTakesTheLastEndpoints(t *testing.T) {
	const a, b = "a 10.0.0.1 host-1", "b 10.0.0.2 host-2"
	type steps = []func(*world)
	mistypeCIDR := setCIDR("10.9.0.0/24")
	move := func(ip string) func(*world) { return func(w *world) { w.run("a", "host-9", ip) } }
	for _, test := range []struct {
		name     string
		steps    steps
		want     []string
		reported bool
	}{
		{"mistyped labels", steps{mistypeLabels}, []string{a, b}, true},
		{"a mistyped range", steps{mistypeCIDR}, []string{a, b}, true},
		{"a mistyped network", steps{func(w *world) { w.Policy.VMs.Network = "dflt" }}, []string{a, b}, true},
		{"one mistake after another", steps{mistypeLabels, mistypeCIDR}, []string{a, b}, true},
		{
			name:     "with the tenant down",
			steps:    steps{(*world).loseTenant, mistypeLabels, move("10.0.0.9")},
			want:     []string{"a 10.0.0.9 host-9", b},
			reported: true,
		},
		{"a migration is followed", steps{mistypeCIDR, move("10.0.0.9")}, []string{"a 10.0.0.9 host-9", b}, true},
		{"within the former range", steps{mistypeCIDR, move("192.0.2.1")}, []string{b}, true},
		{"a deletion is followed", steps{mistypeLabels, func(w *world) { delete(w.vmis, "a") }}, []string{b}, true},
		{"no VM is added", steps{mistypeLabels, func(w *world) { w.place(ready("b"), ready("c")) }}, []string{b}, true},
		{"nor is one kept that another tenant owns", steps{func(w *world) {
			mistypeLabels(w)
			w.vmis["a"].Labels["owner"] = "green"
			w.NeighbourOwns = func(labels map[string]string) bool { return labels["owner"] == "green" }
		}}, []string{b}, true},
		{"a correction ends it", steps{mistypeCIDR, setCIDR("10.0.0.0/16")}, []string{a, b}, false},
		{"a change that leaves an endpoint applies", steps{setCIDR("10.0.0.2/32")}, []string{b}, false},
		{
			name:     "a VM that loses its label is no change of policy",
			steps:    steps{func(w *world) { w.vmis["a"].Labels, w.vmis["b"].Labels = nil, nil }},
			want:     nil,
			reported: false,
		},
		{"nor is a guest that leaves the range, on a slice from before settings were stored", steps{func(w *world) {
			w.Written[0].Annotations = nil
			w.place(ready("a"))
			move("192.0.2.1")(w)
		}}, nil, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld()
			setCIDR("10.0.0.0/24")(w)
			w.run("a", "host-1", "10.0.0.1")
			w.run("b", "host-2", "10.0.0.2")
			w.run("c", "host-3", "10.0.0.3")
			w.place(ready("a"), ready("b"))
			w.settle()
			check(t, "the stored form", w.Written[0].Annotations["kvfleet.io/vms"], `{"cidrs":["10.0.0.0/24"]}`)
			for _, step := range test.steps {
				step(w)
				w.settle()
			}
			check(t, "routes", w.routes(), test.want)
			check(t, "writes of a second pass", w.settle(), nil)
			if w.Service != nil {
				check(t, "reported", w.judge(desired.Cause{}).Degraded.Reason == names.PolicyNotApplied, test.reported)
			}
		})
	}
}

func TestNoChangeOfPolicyTakesASelectorsWorkers(t *testing.T) {
	workers := newWorld().WorkerSelector()
	relabelWorkers := func(w *world) { w.Policy.VMs.WorkerLabels = map[string]string{"pool": "edge"} }
	for _, test := range []struct {
		name   string
		change func(*world)
		want   map[string]string
		note   names.Reason
	}{
		{"mistyped labels", mistypeLabels, workers, names.PolicyNotApplied},
		{"mistyped worker labels", relabelWorkers, workers, names.PolicyNotApplied},
		{
			name: "slices of VMs that no label finds",
			change: func(w *world) {
				mistypeLabels(w)
				w.Policy.Endpoints.Cluster = policy.ByNodes
			},
			want: workers,
			note: names.PolicyNotApplied,
		},
		{
			name: "labels that a VM has",
			change: func(w *world) {
				relabelWorkers(w)
				w.run("a", "host", "10.0.0.1").Labels["pool"] = "edge"
			},
			want: map[string]string{names.ClusterLabel: "blue", "pool": "edge"},
			note: "",
		},
		{
			name: "workers that are now another tenant's",
			change: func(w *world) {
				mistypeLabels(w)
				w.NeighbourOwns = func(map[string]string) bool { return true }
			},
			want: map[string]string{names.ClusterLabel: "bleu", "cluster.x-k8s.io/role": "worker"},
			note: "",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld()
			w.Service.Balancer.Local = false
			w.settle()
			w.addSlice("selected", names.SelectorManager)
			test.change(w)
			plan := w.writeTwin()
			check(t, "selector", w.Twin.Spec.Selector, test.want)
			check(t, "note", firstReason(plan.Notes), test.note)
			check(t, "writes to slices", w.settle(), nil)
		})
	}
}

func TestOwnSlicesStayBesideASelectorThatFindsNoVM(t *testing.T) {
	w := newWorld()
	clear(w.vms)
	w.run("a", "host-1", "10.0.0.1")
	w.Service.Balancer.Local, w.Policy.Endpoints.Cluster = false, policy.ByNodes
	w.settle()
	w.Policy.Endpoints.Cluster = policy.BySelector
	w.addSlice("selected", names.SelectorManager)
	check(t, "writes", w.settle(), nil)
	check(t, "reason", w.judge(desired.Cause{}).Degraded.Reason, names.PolicyNotApplied)
	w.vmis["a"].Labels = w.WorkerSelector()
	check(t, "writes once there is a worker", w.settle(), removal("ipv4-0", "selected"))
}
