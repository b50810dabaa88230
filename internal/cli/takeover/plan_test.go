package takeover_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/cli/takeover"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/testworld"
)

type world struct {
	*testworld.World
	strays   []*corev1.Service
	hasLease bool
}

func newWorld() *world { return &world{World: testworld.New(), hasLease: true} }

func (w *world) plan() takeover.Plan {
	return takeover.NewPlan(takeover.Candidate{
		Tenant: w.Tenant, Views: []desired.View{w.View}, NamespaceTwins: append(w.strays, w.Twin), VMIs: w.VMIs,
		HasLease: w.hasLease,
	})
}

func (w *world) addStray(cluster string) {
	stray := w.Twin.DeepCopy()
	stray.Name, stray.Labels[names.ClusterLabel] = "stray", cluster
	w.strays = append(w.strays, stray)
}

func TestPlanOfAServedTenantIsEmpty(t *testing.T) {
	if plan := newWorld().plan(); len(plan.Steps) > 0 || plan.Unchanged != 3 {
		t.Errorf("got %+v", plan)
	}
}

func TestPlanRisks(t *testing.T) {
	type list = []string
	for _, test := range []struct {
		name         string
		edit         func(*world)
		risks, notes list
	}{
		{name: "adopting slices", edit: func(*world) {}},
		{name: "replacing a selector", edit: func(w *world) { w.PassTo(names.SelectorManager) }},
		{
			name: "a selector's endpoints with no pod behind them",
			edit: func(w *world) { w.PassTo(names.SelectorManager); w.PodsOn() },
		},
		{name: "a Service that is known to be scaled to zero", edit: func(w *world) {
			w.PodsOn()
			w.Service.Conditions = []metav1.Condition{{Type: names.DegradedCondition,
				Reason: string(names.NoEndpoints)}}
		}},
		{name: "a neighbour's twin", edit: func(w *world) { w.addStray("other") }},
		{
			name: "source ranges", edit: func(w *world) { w.Service.Balancer.SourceRanges = list{"192.0.2.0/24"} },
			risks: list{"SourceRangesEnforced"},
		},
		{
			name:  "an annotation",
			edit:  func(w *world) { w.Service.Balancer.Annotations = map[string]string{"a": "b"} },
			risks: list{"AnnotationsWithheld"},
		},
		{
			name: "a requested address", edit: func(w *world) { w.Service.Balancer.RequestedIP = "192.0.2.1" },
			risks: list{"AddressNotAllowed"},
		},
		{
			name: "a refusal that the tenant already lives with",
			edit: func(w *world) {
				w.Service.Balancer.RequestedIP, w.Twin.Labels[names.InstanceLabel] = "192.0.2.1", "kvfleet"
			},
			notes: list{"AddressNotAllowed"},
		},
		{
			name: "the default cluster name", edit: func(w *world) { w.Twin.Labels[names.ClusterLabel] = "kubernetes" },
			risks: list{"WrongClusterName"},
		},
		{
			name: "the default cluster name on a stray", edit: func(w *world) { w.addStray("kubernetes") },
			risks: list{"WrongClusterName"},
		},
		{
			name: "another installation's twin", edit: func(w *world) { w.Twin.Labels[names.InstanceLabel] = "other" },
			risks: list{"NameConflict"},
		},
		{name: "an orphan", edit: func(w *world) { w.addStray("shop") }, risks: list{"Orphan"}},
		{
			name: "a Service with no node ports", edit: func(w *world) { w.Service.Balancer.Ports[0].NodePort = 0 },
			risks: list{"NoNodePorts", "Orphan"},
		},
		{name: "infraLabels", edit: func(w *world) { w.Twin.Labels["team"] = "a" }, notes: list{"LabelsNotForced"}},
		{
			name: "a traffic policy that was never updated", edit: func(w *world) { w.Service.Balancer.Local = false },
			risks: list{"TrafficPolicyChanges"},
		},
		{
			name: "a selector that matches no VM",
			edit: func(w *world) {
				w.Service.Balancer.Local = false
				w.Twin.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyCluster
				w.Policy.VMs.WorkerLabels = map[string]string{"role": "none"}
				w.Policy.Endpoints.Cluster = policy.BySelector
			},
			risks: list{"NoEndpoints"},
		},
		{
			name:  "VMs that the policy does not find",
			edit:  func(w *world) { w.Policy.VMs.Labels = map[string]string{"owner": "shop"} },
			risks: list{"NoVMs", "NoVMs"}, // for the Service, and for the tenant
		},
		{
			name: "KCCM's slices left to nobody", edit: func(w *world) { w.Policy.Endpoints.Local = policy.External },
			risks: list{"SlicesUnkept"},
		},
		{
			name:  "a selector's job left to nobody",
			edit:  func(w *world) { w.PassTo(names.SelectorManager); w.Policy.Endpoints.Local = policy.External },
			risks: list{"SlicesUnkept"},
		},
		{
			name: "slices left to their writer",
			edit: func(w *world) { w.PassTo("hypershift"); w.Policy.Endpoints.Local = policy.External },
		},
		{
			name: "slices of a second writer", edit: func(w *world) { w.PassTo("hypershift") },
			risks: list{"ForeignSlices"},
		},
		{name: "KCCM with no leader election", edit: func(w *world) { w.hasLease = false }, risks: list{"NoLease"}},
		{
			name:  "a Node on another network",
			edit:  func(w *world) { w.Inventory.Node("b").Addresses[0].Address = "10.9.9.9" },
			risks: list{"NodeAddressChanges"},
		},
		{
			name: "a Node with no VM",
			edit: func(w *world) {
				w.Caches.Infra.VMIs.Set(w.B.Key, store.Entry[model.VMI]{})
				w.Inventory.Node("b").Ready = corev1.ConditionUnknown
			},
			risks: list{"NodeDeleted"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld()
			w.PassTo(names.KCCMSliceManager)
			test.edit(w)
			var risks, notes list
			for _, step := range w.plan().Steps {
				risks, notes = slices.Concat(risks, testworld.Reasons(step.Risks)), slices.Concat(notes,
					testworld.Reasons(step.Notes))
			}
			testworld.Check(t, "risks", risks, test.risks)
			testworld.Check(t, "notes", notes, test.notes)
		})
	}
}
