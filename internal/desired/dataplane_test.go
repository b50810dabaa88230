package desired_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

func noteReasons(plan twinplan.Plan) (reasons []names.Reason) {
	for _, note := range plan.Notes {
		reasons = append(reasons, note.Reason)
	}
	return reasons
}

func TestSourceRangesOnOVN(t *testing.T) {
	for _, test := range []struct {
		name    string
		ranges  []string
		change  func(*world)
		ignored bool
	}{
		{name: "no ranges"},
		{name: "a range that excludes clients", ranges: []string{"192.0.2.0/24"}, ignored: true},
		{name: "a range that excludes nobody", ranges: []string{"192.0.2.0/24", " 0.0.0.0/0"}},
		{name: "parts that add up", ranges: []string{"128.0.0.0/2", "0.0.0.0/1", "10.0.0.0/8", "192.0.0.1/2"}},
		{name: "parts that overlap", ranges: []string{"0.0.0.0/1", "0.0.0.0/2", "64.0.0.0/2"}, ignored: true},
		{name: "only ranges of another family", ranges: []string{"::/0"}, ignored: true},
		{name: "a range that does not parse", ranges: []string{"0.0.0.0/0", "office"}, ignored: true},
		{name: "dual stack, open to IPv4", ranges: []string{"0.0.0.0/0"},
			change: func(w *world) { w.Service.Balancer.Families = []corev1.IPFamily{v4, v6} }},
		{name: "dual stack, restricted in IPv6", ranges: []string{"0.0.0.0/0", "2001:db8::/32"}, ignored: true,
			change: func(w *world) { w.Service.Balancer.Families = []corev1.IPFamily{v4, v6} }},
		{name: "another data plane", ranges: []string{"192.0.2.0/24"},
			change: func(w *world) { w.dataPlane = model.OtherDataPlane }},
		{name: "a balancer in front enforces them", ranges: []string{"192.0.2.0/24"},
			change: func(w *world) { w.Policy.Services.SourceRangesEnforced = true }},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld()
			w.dataPlane = model.OVN
			if test.change != nil {
				test.change(w)
			}
			var wantRefusal names.Reason
			var wantNotes []names.Reason
			if test.ignored {
				wantRefusal, wantNotes = names.SourceRangesNotEnforced, []names.Reason{names.SourceRangesNotEnforced}
			}

			w.Service.Balancer.SourceRanges = test.ranges
			plan := twinplan.Compute(w.View)
			check(t, "refusal of a new Service", plan.Refusal.Reason, wantRefusal)
			check(t, "a new Service gets a twin", plan.Twin != nil, !test.ignored)

			w.Service.Balancer.SourceRanges = nil
			w.writeTwin()
			w.Service.Balancer.SourceRanges = test.ranges
			plan = twinplan.Compute(w.View)
			check(t, "notes on a served Service", noteReasons(plan), wantNotes)
			check(t, "a served Service keeps its twin", plan.Twin != nil && !plan.Refusal.Exists(), true)
		})
	}
}

func TestTwinsOnAUserDefinedNetwork(t *testing.T) {
	for _, test := range []struct {
		name      string
		dataPlane model.DataPlane
		local     bool
		external  bool
		selector  bool
		notes     []names.Reason
	}{
		{name: "Local on the cluster's network has slices", dataPlane: model.OVN, local: true},
		{name: "Local has a selector, and is told", dataPlane: model.OVNUserDefined, local: true, selector: true,
			notes: []names.Reason{names.LocalNotSupported}},
		{name: "Cluster has a selector", dataPlane: model.OVNUserDefined, selector: true},
		{name: "another controller's slices are its own matter", dataPlane: model.OVNUserDefined, local: true,
			external: true},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld()
			w.dataPlane, w.Service.Balancer.Local = test.dataPlane, test.local
			w.Policy.Endpoints.Cluster = policy.ByNodes
			if test.external {
				w.Policy.Endpoints.Local = policy.External
			}
			w.run("a", "host-1", "10.0.0.1")
			w.place(ready("a"))
			w.settle()
			check(t, "has a selector", len(w.Twin.Spec.Selector) > 0, test.selector)
			check(t, "has slices of kvfleet", len(w.routes()) > 0, !test.selector && !test.external)
			check(t, "notes", noteReasons(twinplan.Compute(w.View)), test.notes)
		})
	}
}
