package explain_test

import (
	"fmt"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/cli/explain"
	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/testworld"
)

func TestTheBrokenHopIsNamed(t *testing.T) {
	type (
		world = testworld.World
		list  = []string
	)
	cluster := func(w *world) {
		w.Service.Balancer.Local, w.Policy.Endpoints.Cluster = false, policy.BySelector
		w.Twin = twinplan.Compute(w.View).Twin
		w.Written[0].Labels = map[string]string{discoveryv1.LabelManagedBy: names.SelectorManager}
	}
	// settle writes what the controller would.
	settle := func(w *world) {
		w.Policy.Endpoints.WarmUp = 0
		for _, change := range diff.Slices(w.View, sliceplan.Compute(w.View)) {
			w.Written[0] = change.Slice
		}
	}
	from := func(ip string, ranges ...string) func(*world) {
		return func(w *world) {
			w.Client = netip.MustParseAddr(ip)
			w.Service.Balancer.SourceRanges, w.Twin.Spec.LoadBalancerSourceRanges = ranges, ranges
		}
	}
	announce := func(w *world, hosts ...string) {
		w.Twin.Annotations["metallb.io/ip-allocated-from-pool"], w.Expected = "public", true
		for _, host := range hosts {
			w.Announcers = append(w.Announcers, explain.Announcer{Host: host, Protocol: "L2"})
		}
	}
	hostDown := func(w *world, host string) {
		w.Hosts = map[string]corev1.ConditionStatus{host: corev1.ConditionUnknown}
	}
	keepVM := func(w *world) {
		vm := &model.VM{Key: w.A.Key, Labels: w.WorkerSelector()}
		w.VMs = append(w.VMs, vm)
		w.Caches.Infra.VMs.Set(vm.Key, store.Entry[model.VM]{Value: vm})
	}
	unreadyPod := func(w *world) { w.Pods[0].Placements[0].Health = model.Unready }

	for _, test := range []struct {
		name              string
		edit              func(*world)
		problems, leftOut list
	}{
		{name: "an unready pod", edit: func(w *world) { unreadyPod(w); settle(w) }, problems: list{"pod NoEndpoints"}},
		{
			name: "a draining pod still answers",
			edit: func(w *world) { w.Pods[0].Placements[0].Health = model.Draining; settle(w) },
		},
		{
			name: "Cluster with no pod", edit: func(w *world) { cluster(w); w.PodsOn() },
			problems: list{"pod NoEndpoints"},
		},
		{name: "Cluster with a pod on a machine that is no VM", edit: func(w *world) { cluster(w); w.PodsOn("metal") }},
		{
			name: "Cluster with its pod on a paused VM",
			edit: func(w *world) { cluster(w); w.PodsOn("b"); w.B.Paused = true }, problems: list{"VM VMPaused"},
		},
		{
			name:     "Cluster with a selector that finds nothing",
			edit:     func(w *world) { cluster(w); w.Written[0].Endpoints = nil },
			problems: list{"VM NoEndpoints", "VM NotSelected", "VM NotSelected"},
		},
		{
			name: "a condition that is out of date",
			edit: func(w *world) {
				w.Service.Conditions = []metav1.Condition{{Type: names.DegradedCondition,
					Reason: string(names.NoEndpoints)}}
			},
		},
		{
			name:     "a Node that took its pods with it",
			edit:     func(w *world) { w.Inventory.Node("a").Ready = corev1.ConditionFalse; unreadyPod(w); settle(w) },
			problems: list{"Node NoEndpoints", "Node NodeNotReady"},
		},
		{
			name:     "a silent Node that is kept is no black hole",
			edit:     func(w *world) { w.Inventory.Node("a").Ready = corev1.ConditionUnknown; unreadyPod(w) },
			problems: list{"Node NodeNotReady"},
		},
		{
			name: "a Node that is not ready and has no pod",
			edit: func(w *world) { w.Inventory.Node("b").Ready = corev1.ConditionFalse },
		},
		{
			name: "a paused VM", edit: func(w *world) { w.A.Paused = true; settle(w) },
			problems: list{"VM EndpointsSkipped", "VM NoEndpoints", "VM VMPaused"},
		},
		{
			name: "a stopped VM has one reason",
			edit: func(w *world) {
				keepVM(w)
				w.Caches.Infra.VMIs.Set(w.A.Key, store.Entry[model.VMI]{})
				w.VMIs = w.VMIs[1:]
				settle(w)
			},
			problems: list{"VM NoEndpoints", "VM VMNotRunning"},
			leftOut:  list{"a VMNotRunning", "b NoPod"},
		},
		{
			name: "a running VM that lost its label", edit: func(w *world) { keepVM(w); w.A.Labels = nil; settle(w) },
			problems: list{"VM EndpointsSkipped", "VM NoEndpoints", "VM VMNotLabelled"},
			leftOut:  list{"a VMNotLabelled", "b NoPod"},
		},
		{
			name:     "a Node that names a neighbour's VM",
			edit:     func(w *world) { w.A.Labels[names.ClusterLabel] = "other"; settle(w) },
			problems: list{"Node EndpointsSkipped", "Node NoEndpoints", "Node VMNotFound"},
			leftOut:  list{" VMNotFound", "b NoPod"},
		},
		{
			name: "a host that is not ready", edit: func(w *world) { hostDown(w, "host-a") },
			problems: list{"host HostNotReady"},
		},
		{name: "a host with no endpoint", edit: func(w *world) { hostDown(w, "host-b") }},
		{name: "a dead host that MetalLB has left", edit: func(w *world) {
			w.PodsOn("a", "b")
			settle(w)
			hostDown(w, "host-a")
			announce(w, "host-a", "host-b")
		}},
		{name: "announced from the right host", edit: func(w *world) { announce(w, "host-a") }},
		{
			name: "announced from the wrong host", edit: func(w *world) { announce(w, "host-b") },
			problems: list{"host HostWithoutEndpoint"},
		},
		{name: "any host may announce under Cluster", edit: func(w *world) { cluster(w); announce(w, "host-c") }},
		{name: "not announced", edit: func(w *world) { announce(w) }, problems: list{"address NotAnnounced"}},
		{name: "MetalLB that only allocates", edit: func(w *world) { announce(w); w.Expected = false }},
		{
			name:     "no address",
			edit:     func(w *world) { w.Twin.Status.LoadBalancer.Ingress, w.Service.Balancer.Ingress = nil, nil },
			problems: list{"address AddressPending"},
		},
		{
			name: "a second family with no endpoint",
			edit: func(w *world) {
				w.Twin.Status.LoadBalancer.Ingress = append(w.Twin.Status.LoadBalancer.Ingress,
					corev1.LoadBalancerIngress{IP: "2001:db8::1"})
			},
			problems: list{"pod NoEndpoints"},
		},
		{
			name: "the tenant's reason comes first",
			edit: func(w *world) {
				w.A.Paused = true
				settle(w)
				w.Service.Conditions = []metav1.Condition{{Type: names.DegradedCondition,
					Reason: string(names.NoEndpoints)}}
			},
			problems: list{"VM NoEndpoints", "VM EndpointsSkipped", "VM VMPaused"},
		},
		{
			name: "a port that no slice has",
			edit: func(w *world) {
				w.Twin.Spec.Ports = append(w.Twin.Spec.Ports, corev1.ServicePort{Name: "metrics", Port: 9090})
			},
			problems: list{"pod NoEndpoints"},
		},
		{name: "a client in range", edit: from("192.0.2.9", "10.0.0.0/8", "192.0.2.0/24")},
		{
			name: "a client out of range", edit: from("192.0.3.9", "192.0.2.0/24"),
			problems: list{"source range ClientNotAllowed"},
		},
		{name: "ranges of the other family only", edit: from("192.0.3.9", "2001:db8::/32")},
		{name: "a client of the other family", edit: from("2001:db8::9"), problems: list{"address WrongFamily"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := testworld.New()
			test.edit(w)
			problems, leftOut := inWords(explain.Explain(w.Subject))
			testworld.Check(t, "problems", problems, test.problems)
			if test.leftOut != nil {
				testworld.Check(t, "left out", leftOut, test.leftOut)
			}
		})
	}
}

func inWords(e explain.Explanation) (problems, leftOut []string) {
	for _, p := range e.Problems {
		problems = append(problems, fmt.Sprint(p.Hop, " ", p.Reason))
	}
	for _, l := range e.LeftOut {
		leftOut = append(leftOut, l.VM+" "+string(l.Reason))
	}
	return problems, leftOut
}

func TestTheReportStandsInForTheTenant(t *testing.T) {
	type list = []string
	published := func(s status.Service) status.Services { return status.Services{Items: []status.Service{s}} }
	for _, test := range []struct {
		name              string
		services          status.Services
		stale             bool
		problems, leftOut list
		unseen            int
	}{
		{name: "nothing to report", leftOut: list{"b NoPod"}},
		{
			name: "a reason", services: published(status.Service{LeftOut: []sliceplan.Skip{{VM: "b",
				Cause: desired.Cause{Reason: names.PodsNotReady}}}}), leftOut: list{"b PodsNotReady"},
		},
		{
			name:     "a problem",
			services: published(status.Service{Problems: []desired.Cause{{Reason: names.NoEndpoints}}}),
			problems: list{"pod NoEndpoints"}, leftOut: list{"b NoPod"},
		},
		{
			name: "Services that did not fit", services: status.Services{Omitted: 1}, leftOut: list{"b NotWritten"},
			unseen: 1,
		},
		{
			name: "reasons that did not fit", services: published(status.Service{Omitted: 1}),
			leftOut: list{"b NotWritten"}, unseen: 1,
		},
		{name: "a stale report", stale: true, problems: list{"controller NotServed"}, leftOut: list{"b NotWritten"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := testworld.New()
			for i := range test.services.Items {
				test.services.Items[i].Name, test.services.Items[i].Twin = w.Key.String(), w.Twin.Name
			}
			w.Service, w.Pods, w.PodSlices, w.TenantSeen = nil, nil, nil, false
			w.Report = &fleetstatus.Tenant{State: status.Engaged, Stale: test.stale, StateIsCurrent: !test.stale,
				Services: &test.services}
			e := explain.Explain(w.Subject)
			problems, leftOut := inWords(e)
			testworld.Check(t, "problems", problems, test.problems)
			testworld.Check(t, "left out", leftOut, test.leftOut)
			if len(e.Unseen) != test.unseen {
				t.Errorf("unseen is %q", e.Unseen)
			}
		})
	}
}
