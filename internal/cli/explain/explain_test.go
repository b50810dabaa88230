package explain_test

import (
	"fmt"
	"testing"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/cli/explain"
	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/testworld"
)

func TestExplain(t *testing.T) {
	type list = []string
	toPod, toVM, idle := list{"host-a a pod-a"}, list{"host-a a"}, list{"b NoPod"}
	for _, test := range []struct {
		name                                   string
		edit                                   func(*testworld.World)
		routes, leftOut, problems, differences list
		ignoreDifferences                      bool
	}{
		{
			name: "a VM with no pod is left out, and that is no problem", edit: func(*testworld.World) {},
			routes: toPod, leftOut: idle,
		},
		{
			name: "a VM that is no Node",
			edit: func(w *testworld.World) {
				w.Caches.Remote.Nodes.Set(store.Key{Name: "b"},
					store.Entry[model.Node]{})
			},
			routes: toPod, leftOut: list{"b NoNode"},
		},
		{
			name: "a neighbour's VM is not shown",
			edit: func(w *testworld.World) { w.B.Labels[names.ClusterLabel] = "other" }, routes: toPod,
		},
		{
			name:   "the core's reason for a VM with a pod",
			edit:   func(w *testworld.World) { w.PodsOn("a", "b"); w.B.Networks[0].Addresses = nil },
			routes: toPod, leftOut: list{"b VMHasNoAddress"}, problems: list{"EndpointsSkipped"},
		},
		{
			name:   "a migration that is not written yet",
			edit:   func(w *testworld.World) { w.A.Host = "host-c" },
			routes: toPod, leftOut: idle, differences: list{"endpoint 10.0.0.1: ready on host-a -> ready on host-c"},
		},
		{
			name:   "a pod that moved leaves a black hole",
			edit:   func(w *testworld.World) { w.PodsOn("b") },
			routes: toVM, leftOut: list{"b NotWritten"}, problems: list{"BlackHole"},
			differences: list{"endpoint 10.0.0.1: ready on host-a -> ", "endpoint 10.0.0.2:  -> ready on host-b"},
		},
		{
			name:    "no pods at all",
			edit:    func(w *testworld.World) { w.PodsOn(); w.Written[0].Endpoints = nil },
			leftOut: list{"a NoPod", "b NoPod"}, problems: list{"NoEndpoints"},
		},
		{
			name: "a selector's endpoints are matched by address, and need no pod under Cluster",
			edit: func(w *testworld.World) {
				w.Service.Balancer.Local, w.Policy.Endpoints.Cluster = false, policy.BySelector
				w.Twin = twinplan.Compute(w.View).Twin
				w.Written[0].Labels = map[string]string{discoveryv1.LabelManagedBy: names.SelectorManager}
				w.Written[0].Endpoints[0].TargetRef = nil
				w.PodsOn("b")
			},
			routes: toVM, leftOut: list{"b NotSelected"},
		},
		{
			name:   "an unknown tenant is not taken for one with no pods",
			edit:   func(w *testworld.World) { w.Service, w.Pods, w.PodSlices, w.TenantSeen = nil, nil, nil, false },
			routes: toVM, leftOut: list{"b NotWritten"},
		},
		{
			name:   "a twin whose Service is gone",
			edit:   func(w *testworld.World) { w.Service, w.Pods, w.PodSlices = nil, nil, nil },
			routes: toVM, leftOut: list{"b NotWritten"}, problems: list{"Orphan"},
		},
		{
			name:    "the routes of a twin that is someone else's are not shown",
			edit:    func(w *testworld.World) { w.Twin.Labels[names.ClusterLabel] = "other" },
			leftOut: list{"a NotWritten", "b NotWritten"}, problems: list{"WrongClusterName"},
		},
		{
			name: "a tenant that no replica has", edit: func(w *testworld.World) { w.ReportsSeen = true },
			routes: toPod, leftOut: idle, problems: list{"NotServed"},
		},
		{
			name:   "the tenant has not been told its address",
			edit:   func(w *testworld.World) { w.Service.Balancer.Ingress = nil },
			routes: toPod, leftOut: idle, differences: list{"address in the tenant:  -> 198.51.100.1"},
		},
		{
			name: "what only the controller knows comes from its report and the conditions",
			edit: func(w *testworld.World) {
				w.Report = &fleetstatus.Tenant{State: status.Standby, StateIsCurrent: true}
				w.Service.Conditions = []metav1.Condition{{Type: names.DegradedCondition,
					Reason: string(names.InfraError)}}
			},
			routes: toPod, leftOut: idle, problems: list{"InfraError", "NotServed"},
		},
		{
			name: "the reason that the tenant was given replaces a mere AddressPending",
			edit: func(w *testworld.World) {
				w.Twin, w.Written, w.Service.Balancer.Ingress = nil, nil, nil
				w.Service.Conditions = []metav1.Condition{
					{Type: names.ReadyCondition, Reason: string(names.InfraQuotaExceeded)},
				}
			},
			leftOut: list{"a NotWritten", "b NotWritten"}, problems: list{"InfraQuotaExceeded"},
			ignoreDifferences: true,
		},
		{
			name: "an allocator's complaint counts although there is an address",
			edit: func(w *testworld.World) {
				w.Service.Conditions = []metav1.Condition{
					{Type: names.DegradedCondition, Reason: string(names.AllocationFailed)},
				}
			},
			routes: toPod, leftOut: idle, problems: list{"AllocationFailed"},
		},
		{
			name: "a class that nobody serves",
			edit: func(w *testworld.World) {
				w.Twin, w.Written, w.Service.Balancer.Class, w.Service.Balancer.Ingress = nil, nil, "typo", nil
			},
			problems: list{"ClassNotServed"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := testworld.New()
			test.edit(w)
			e := explain.Explain(w.Subject)
			var routes, leftOut, problems, differences list
			for _, p := range e.Problems {
				problems = append(problems, string(p.Reason))
			}
			for _, r := range e.Routes {
				route := r.Host + " " + r.VM
				for _, pod := range r.Pods {
					route += " " + pod.Name
				}
				routes = append(routes, route)
			}
			for _, l := range e.LeftOut {
				leftOut = append(leftOut, l.VM+" "+string(l.Reason))
			}
			for _, c := range e.Differences {
				differences = append(differences, fmt.Sprintf("%s: %s -> %s", c.Field, c.Written, c.Wanted))
			}
			testworld.Check(t, "routes", routes, test.routes)
			testworld.Check(t, "left out", leftOut, test.leftOut)
			testworld.Check(t, "problems", problems, test.problems)
			if !test.ignoreDifferences {
				testworld.Check(t, "differences", differences, test.differences)
			}
		})
	}
}

func TestExplainNoticesAControllerThatOnlyWritesSlices(t *testing.T) {
	w := testworld.New()
	delete(w.Twin.Labels, names.InstanceLabel)
	if e := explain.Explain(w.Subject); len(e.Unseen) != 1 {
		t.Errorf("with the default --controllers, unseen is %q", e.Unseen)
	}
	w.Twins = false
	e := explain.Explain(w.Subject)
	if len(e.Unseen) > 0 || e.Troubled() {
		t.Errorf("with --controllers=endpoints: %+v", e)
	}
}
