package desired_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// The labels and annotations here are stored on twins: later releases must go on reading them.
func TestNewTwin(t *testing.T) {
	w := newWorld()
	b := w.Service.Balancer
	b.SourceRanges, b.Affinity = []string{"192.0.2.0/24"}, corev1.ServiceAffinityClientIP
	b.Ports[0].AppProtocol = new("h2c")
	twin := twinplan.Compute(w.View).Twin
	check(t, "name", twin.Namespace+"/"+twin.Name, "infra/a0123abcd00004000800000000000caf")
	check(t, "labels", twin.Labels, map[string]string{
		"cluster.x-k8s.io/cluster-name": "blue", "cluster.x-k8s.io/tenant-service-namespace": "shop",
		"cluster.x-k8s.io/tenant-service-name": "web", "kvfleet.io/instance": "kvfleet",
	})
	check(t, "annotations", twin.Annotations, map[string]string{
		"kvfleet.io/tenant": "infra/blue", "kvfleet.io/found-by": "Cluster",
		"kvfleet.io/bound-at": "2026-01-01T00:00:00.000Z",
	})
	check(t, "spec", twin.Spec, corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal,
		Ports: []corev1.ServicePort{{
			Name:        "http",
			Port:        80,
			Protocol:    corev1.ProtocolTCP,
			AppProtocol: new("h2c"),
			TargetPort:  intstr.FromInt32(30080),
		}},
		IPFamilies: []corev1.IPFamily{v4}, IPFamilyPolicy: new(corev1.IPFamilyPolicySingleStack),
		SessionAffinity: corev1.ServiceAffinityClientIP, LoadBalancerSourceRanges: []string{"192.0.2.0/24"},
	})
}

func TestTwinRefusals(t *testing.T) {
	taken := func(label, value string) func(*world) {
		return func(w *world) { w.writeTwin(); w.Twin.Labels[label] = value }
	}
	for _, test := range []struct {
		name   string
		change func(*world)
		want   names.Reason
	}{
		{"a forged UID", func(w *world) { w.Service.Twin = names.Twin("../../kubernetes") }, names.InvalidService},
		{"a name that is no label value", func(w *world) { w.Service.Key.Name = "a,b=c" }, names.InvalidService},
		{"no node ports", func(w *world) { w.Service.Balancer.Ports[0].NodePort = 0 }, names.NoNodePorts},
		{"the name of another tenant's twin", taken(names.ClusterLabel, "green"), names.NameConflict},
		{"the name of another Service's twin", taken(names.ServiceNameLabel, "db"), names.NameConflict},
		{"the name of a Service that is no twin", taken(names.ServiceNamespaceLabel, ""), names.NameConflict},
		{"the name of another installation's twin", taken(names.InstanceLabel, "other"), names.NameConflict},
		{
			name: "the name of a namesake's twin",
			change: func(w *world) {
				w.writeTwin()
				w.ID.Namespace = "elsewhere"
			},
			want: names.NameConflict,
		},
		{"an address from another load balancer", foreignAddress, names.ServedElsewhere},
		{"the address of a twin that was deleted", func(w *world) {
			foreignAddress(w)
			w.Service.Conditions = []metav1.Condition{{Type: names.ReadyCondition}}
		}, ""},
		{"the address of KCCM's twin", func(w *world) { taken(names.InstanceLabel, "")(w); foreignAddress(w) }, ""},
		{"no VM here", func(w *world) { clear(w.vms) }, names.NoVMs},
		{"only a neighbour's", func(w *world) { clear(w.vms); w.runForeign("x", "host", "10.0.0.1") }, names.NoVMs},
		{"no VM behind KCCM's twin", func(w *world) { taken(names.InstanceLabel, "")(w); clear(w.vms) }, names.NoVMs},
		{"no VM any more", func(w *world) { w.writeTwin(); clear(w.vms) }, ""},
		{
			name:   "one more than the quota",
			change: func(w *world) { w.Policy.Services.MaxLoadBalancers, w.TwinCount = 2, 2 },
			want:   names.TooManyLoadBalancers,
		},
		{"the last within the quota", func(w *world) { w.Policy.Services.MaxLoadBalancers, w.TwinCount = 2, 1 }, ""},
		{
			name: "a quota lowered afterwards",
			change: func(w *world) {
				w.writeTwin()
				w.Policy.Services.MaxLoadBalancers, w.TwinCount = 0, 1
			},
			want: "",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld()
			test.change(w)
			plan := twinplan.Compute(w.View)
			check(t, "refusal", plan.Refusal.Reason, test.want)
			check(t, "may be written", plan.Twin != nil, test.want == "")
		})
	}
}

func foreignAddress(w *world) {
	w.Service.Balancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.80"}}
}

func TestTwinEdits(t *testing.T) {
	for _, test := range []struct {
		name   string
		change func(*world)
		want   func(*corev1.ServiceSpec)
		note   names.Reason
	}{
		{
			name:   "Cluster selects the workers",
			change: func(w *world) { w.Service.Balancer.Local = false },
			want: func(s *corev1.ServiceSpec) {
				s.ExternalTrafficPolicy, s.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyCluster, 0
				s.Selector = map[string]string{names.ClusterLabel: "blue", "cluster.x-k8s.io/role": "worker"}
			},
		},
		{
			name:   "a forced Cluster policy stays selectorless",
			change: func(w *world) { w.Policy.Services.ForceClusterPolicy = true },
			want: func(s *corev1.ServiceSpec) {
				s.ExternalTrafficPolicy, s.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyCluster, 0
			},
		},
		{name: "source ranges are made canonical, and none is dropped", change: func(w *world) {
			w.Service.Balancer.SourceRanges = []string{
				" 192.0.2.5/24 ",
				"010.0.0.0/08",
				"::ffff:198.51.100.0/120",
				"2001:DB8:0::1/32",
				"junk",
			}
		}, want: func(s *corev1.ServiceSpec) {
			s.LoadBalancerSourceRanges = []string{
				"192.0.2.0/24",
				"10.0.0.0/8",
				"198.51.100.0/24",
				"2001:db8::/32",
				"junk",
			}
		}},
		{
			name:   "a renamed port keeps its infra node port",
			change: func(w *world) { w.Service.Balancer.Ports[0].Name = "web" },
			want:   func(s *corev1.ServiceSpec) { s.Ports[0].Name = "web" },
		},
		{name: "a port with no node port is reported", note: names.NoNodePorts, change: func(w *world) {
			w.Service.Balancer.Ports = append(w.Service.Balancer.Ports, corev1.ServicePort{Name: "tls", Port: 443})
		}},
		{
			name:   "another class is reported",
			change: func(w *world) { w.Policy.Services.InfraClass = "example.com/lb" },
			note:   names.ImmutableField,
		},
		{
			name:   "another primary family is reported",
			change: func(w *world) { w.Service.Balancer.Families[0] = v6 },
			note:   names.ImmutableField,
		},
		{
			name:   "PreferDualStack makes do",
			change: func(w *world) { w.Service.Balancer.Families = []corev1.IPFamily{v6, v4} },
			want:   func(s *corev1.ServiceSpec) { s.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack) },
		},
		{
			name: "RequireDualStack would move an address",
			change: func(w *world) {
				w.assignAddress()
				requireDualStack(w)
			},
			note: names.PlacementKept,
			want: func(s *corev1.ServiceSpec) { s.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack) },
		},
		{name: "and is passed on where there is none to move", change: requireDualStack,
			want: func(s *corev1.ServiceSpec) { s.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack) }},
		{name: "a shared address keeps an adopted selector", note: names.SelectorKept, change: func(w *world) {
			w.Twin.Spec.Selector, w.HasSelectorPeers = map[string]string{"a": "b"}, true
			w.Policy.Services.ForceClusterPolicy = true
			delete(w.Twin.Labels, names.InstanceLabel)
			w.writeTwin()
		}},
		{
			name:   "but not one that somebody added",
			change: func(w *world) { w.Twin.Spec.Selector, w.HasSelectorPeers = map[string]string{"a": "b"}, true },
			want:   func(s *corev1.ServiceSpec) { s.Selector = nil },
		},
		{
			name:   "externalIPs stay and are reported",
			change: func(w *world) { w.Twin.Spec.ExternalIPs = []string{"192.0.2.1"} },
			note:   names.PlacementKept,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld()
			w.writeTwin()
			w.Twin.Spec.Ports[0].NodePort, w.Twin.Spec.HealthCheckNodePort = 31000, 31001
			test.change(w)
			want := w.Twin.Spec.DeepCopy()
			if test.want != nil {
				test.want(want)
			}
			plan := twinplan.Compute(w.View)
			check(t, "spec", plan.Twin.Spec, *want)
			check(t, "note", firstReason(plan.Notes), test.note)
		})
	}
}

func requireDualStack(w *world) {
	w.Service.Balancer.Families, w.Service.Balancer.RequireDualStack = []corev1.IPFamily{v4, v6}, true
}

func TestAdoptionBelievesNoLedgerThatTheTenantWrote(t *testing.T) {
	w := newWorld()
	w.writeTwin()
	delete(w.Twin.Labels, names.InstanceLabel)
	w.Twin.Labels["billing"] = "blue"
	w.Twin.Annotations = map[string]string{names.OwnLabels: "billing", names.TenantAnnotation: "elsewhere/green"}
	owner, err := names.TenantOf(w.Twin)
	check(t, "owner", fmt.Sprint(owner, err), "infra/blue <nil>")
	w.writeTwin()
	check(t, "the operator's label", w.Twin.Labels["billing"], "blue")
}

func firstReason(findings []desired.Cause) names.Reason {
	if len(findings) == 0 {
		return ""
	}
	return findings[0].Reason
}

func TestTwinAnnotationsAndLabels(t *testing.T) {
	w := newWorld()
	everything, err := policy.ParseGlob("*")
	if err != nil {
		t.Fatal(err)
	}
	rules := &w.Policy.Services
	rules.AllowedAnnotations, rules.RetainFor = []policy.Glob{everything}, 0
	rules.Annotations = map[string]string{"example.com/forced": "operator"}
	rules.Labels = map[string]string{"team": "blue"}
	w.Service.Balancer.Annotations = map[string]string{
		"example.com/note":                         "{{ .Name }}",
		"example.com/forced":                       "tenant",
		"kvfleet.io/tenant":                        "infra/green",
		"lbipam.cilium.io/sharing-cross-namespace": "*",
	}
	plan := w.writeTwin()
	check(t, "withheld", plan.Withheld, []string{"kvfleet.io/tenant", "lbipam.cilium.io/sharing-cross-namespace"})
	check(t, "annotations", w.Twin.Annotations, map[string]string{
		"example.com/note":       "{{ .Name }}",
		"example.com/forced":     "operator",
		"kvfleet.io/tenant":      "infra/blue",
		"kvfleet.io/found-by":    "Cluster",
		"kvfleet.io/annotations": "example.com/forced,example.com/note",
		"kvfleet.io/labels":      "team",
	})
	check(t, "forced label", w.Twin.Labels["team"], "blue")

	w.Twin.Annotations["allocator"], w.Twin.Labels["operator"] = "stays", "stays"
	*rules = policy.Services{}
	w.writeTwin()
	check(t, "annotations with none allowed", w.Twin.Annotations, map[string]string{
		"allocator":           "stays",
		"kvfleet.io/tenant":   "infra/blue",
		"kvfleet.io/found-by": "Cluster",
	})
	check(t, "a label that is no longer forced", w.Twin.Labels["team"], "")
	check(t, "the operator's label", w.Twin.Labels["operator"], "stays")
}
