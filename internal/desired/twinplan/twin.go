// Package twinplan decides what a twin should be: while it serves a Service, while it is parked, and when
// another Service inherits it.
package twinplan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/text"
)

// Plan is what a twin should be.
type Plan struct {
	// Twin is the whole object, with all that others have put on it. It is nil when nothing may be
	// written.
	Twin *corev1.Service
	// Refusal is why the Service gets no twin, or not the one that it asks for.
	Refusal desired.Cause
	// Notes are differences that are reported and not mended.
	Notes []desired.Cause
	// Withheld are the keys of the annotations that policy does not let through, sorted.
	Withheld []string
	// Inherits is the twin that the Service takes over. Twin is then a change of that one.
	Inherits *corev1.Service
	// GiveWay are the parked twins to release before Twin is written.
	GiveWay []Ending
	// Outgrown says that the Service's twin must end, so that it can take over the parked one that it requests.
	Outgrown bool
}

// Compute plans the infra Service of the view's Service. An existing twin is only ever edited, so
// that it keeps its UID and its address.
func Compute(v desired.View) Plan {
	if !v.Twins || v.Service == nil {
		return Plan{}
	}
	if refusal := wouldBeOpenToAll(v); refusal.Exists() {
		return Plan{Refusal: refusal}
	}
	if v.Twin != nil && v.Parks(v.Twin) { // both names are taken, and a takeover needs neither
		without := v
		without.Twin = nil
		if from, _ := inheritance(without); from != nil {
			v = without
		}
	}
	var plan Plan
	switch from, whyNot := inheritance(v); {
	case from != nil && v.Twin != nil:
		return Plan{Outgrown: true}
	case from != nil:
		plan = inherit(v, from)
	default:
		plan = ownTwin(v, whyNot)
	}
	if plan.Twin != nil {
		plan.GiveWay = slices.Concat(plan.GiveWay, blockers(v.Tenant, plan.Twin), formerSharers(v.Tenant, cmp.Or(plan.Inherits, v.Twin), plan.Twin))
	}
	return plan
}

// ownTwin edits the Service's twin, or makes a new one. whyNot says why that is not one taken over, if it matters.
func ownTwin(v desired.View, whyNot string) Plan {
	if refusal := unservable(v); refusal.Exists() {
		return Plan{Refusal: refusal}
	}
	if v.Twin != nil && v.Twin.DeletionTimestamp != nil {
		return Plan{}
	}
	if v.Twin != nil {
		return shapeTwin(v)
	}
	giveWay, enough := makeRoom(v)
	if !enough {
		return Plan{Refusal: desired.Causef(names.TooManyLoadBalancers, "the cluster has reached its limit of %d load balancers; delete one, or ask the operator for more", maxTwins(v.Tenant))}
	}
	plan := shapeTwin(v)
	if plan.Twin != nil {
		plan.GiveWay = giveWay
		desired.SetOrDelete(plan.Twin.Annotations, names.NotReturnedAnnotation, whyNot)
	}
	return plan
}

func shapeTwin(v desired.View) Plan {
	plan := Plan{Twin: v.Twin.DeepCopy()}
	if v.Twin == nil {
		plan.Twin = &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: v.Policy.VMs.Namespace, Name: v.TwinName(v.Service)}}
	}
	if v.ClassRemoved() { // the tenant's own settings might make an internal load balancer public
		plan.note(names.PolicyNotApplied, "the class %q is no longer offered, so the load balancer keeps the annotations and the address that it has", v.Service.Balancer.Class)
		plan.Twin.Spec.Type = corev1.ServiceTypeLoadBalancer
	} else {
		plan.setMetadata(v)
		plan.setPlacement(v)
		plan.setClass(v)
	}
	if v.Twin == nil && plan.Refusal.Exists() {
		return Plan{Refusal: plan.Refusal}
	}
	plan.setRetention(v)
	plan.setPorts(v)
	plan.setFamilies(v.Service.Balancer)
	plan.setTraffic(v)
	plan.noteDataPlaneLimits(v)
	return plan
}

// Conflict is the refusal of a Service whose twin's name is taken. It does not say by whom.
func Conflict(service *model.Service) desired.Cause {
	return desired.Causef(names.NameConflict, "the infra name %s, which follows from the Service's UID, belongs to something else; recreate the Service", service.Twin)
}

func unservable(v desired.View) desired.Cause {
	if v.Twin == nil || v.Adopting() {
		if foreign := cmp.Or(v.ServedElsewhere(), v.NoVMs()); foreign.Exists() {
			return foreign
		}
	}
	switch invalid := invalidService(v.Service); {
	case invalid.Exists():
		return invalid
	case v.Twin != nil && !v.HasTwin():
		return Conflict(v.Service)
	case !v.Service.HasNodePorts():
		return desired.Causef(names.NoNodePorts, "the load balancer reaches the cluster through node ports, and the Service has none; set allocateLoadBalancerNodePorts to true")
	}
	return desired.Cause{}
}

func maxTwins(t desired.Tenant) int {
	return min(t.Policy.Services.MaxLoadBalancers, t.Policy.Limits.Services)
}

func invalidService(service *model.Service) desired.Cause {
	switch {
	case service.Twin == "":
		return desired.Causef(names.InvalidService, "the Service's UID is not one that an API server would assign")
	case len(validation.IsDNS1123Label(service.Key.Name)) > 0 || len(validation.IsDNS1123Label(service.Key.Namespace)) > 0:
		return desired.Causef(names.InvalidService, "the Service's name and namespace must be DNS labels")
	case len(service.Balancer.Families) == 0:
		return desired.Causef(names.InvalidService, "the Service has no IP family")
	}
	return desired.Cause{}
}

func (p *Plan) note(reason names.Reason, format string, args ...any) {
	p.Notes = append(p.Notes, desired.Causef(reason, format, args...))
}

func (p *Plan) setClass(v desired.View) {
	spec, want := &p.Twin.Spec, v.Rules().InfraClass
	if spec.Type != corev1.ServiceTypeLoadBalancer {
		spec.Type = corev1.ServiceTypeLoadBalancer
		if want != "" {
			spec.LoadBalancerClass = &want
		}
	}
	// With no class in the policy, the twin may have one from an admission webhook.
	if got := ptr.Deref(spec.LoadBalancerClass, ""); want != "" && got != want {
		p.note(names.ImmutableField, "the load balancer keeps its class %q instead of %q; recreate the Service to change it", got, want)
	}
}

func (p *Plan) setPorts(v desired.View) {
	type number struct {
		port     int32
		protocol corev1.Protocol
	}
	allocated := map[number]int32{}
	for _, port := range p.Twin.Spec.Ports {
		allocated[number{port.Port, port.Protocol}] = port.NodePort
	}
	var unreachable []string
	p.Twin.Spec.Ports = nil
	for _, port := range v.Service.Balancer.Ports {
		if port.NodePort == 0 {
			unreachable = append(unreachable, fmt.Sprint(port.Port))
			continue
		}
		port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
		port.TargetPort = intstr.FromInt32(port.NodePort)
		port.NodePort = allocated[number{port.Port, port.Protocol}]
		p.Twin.Spec.Ports = append(p.Twin.Spec.Ports, port)
	}
	if len(unreachable) > 0 {
		p.note(names.NoNodePorts, "ports without a node port are not served: %s", text.List(unreachable, 5))
	}
	if allocate := v.Policy.Services.AllocateNodePorts; allocate != nil {
		p.Twin.Spec.AllocateLoadBalancerNodePorts = allocate
	}
}

// setFamilies never gives the twin a family that the Service lacks: its address would be a black hole.
func (p *Plan) setFamilies(b *model.Balancer) {
	spec := &p.Twin.Spec
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = []corev1.IPFamily{b.Families[0]}
	}
	primary, dual := spec.IPFamilies[0], len(b.Families) > 1
	if primary != b.Families[0] && (!dual || b.RequireDualStack) {
		p.note(names.ImmutableField, "the load balancer keeps its primary family %s instead of %s; recreate the Service to change it", primary, b.Families[0])
	}
	// Under both dual-stack policies the infra API server adds the second family itself.
	switch {
	case dual && b.RequireDualStack && wouldLoseAddress(p.Twin):
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack)
		p.note(names.PlacementKept, "the load balancer has an address of one IP family, and only prefers the other, since requiring it would move that address")
	case dual && b.RequireDualStack:
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	case dual:
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack)
	case primary == b.Families[0]:
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicySingleStack)
		spec.IPFamilies, spec.ClusterIPs = spec.IPFamilies[:1], spec.ClusterIPs[:min(1, len(spec.ClusterIPs))]
	}
}

// wouldLoseAddress reports whether the twin has one address, which MetalLB takes back when a Service
// comes to require two. To one that only prefers two it adds the second.
func wouldLoseAddress(twin *corev1.Service) bool {
	ingress := twin.Status.LoadBalancer.Ingress
	return len(ingress) == 1 && ingress[0].IP != "" && ptr.Deref(twin.Spec.IPFamilyPolicy, "") != corev1.IPFamilyPolicyRequireDualStack
}

func (p *Plan) setTraffic(v desired.View) {
	spec, b := &p.Twin.Spec, v.Service.Balancer
	spec.SessionAffinity, spec.SessionAffinityConfig = cmp.Or(b.Affinity, corev1.ServiceAffinityNone), b.AffinityConfig
	spec.LoadBalancerSourceRanges = canonicalRanges(b.SourceRanges)
	if v.Adopting() && b.Local && len(spec.Selector) > 0 {
		p.Twin.Annotations[names.HadSelector] = "true"
	}
	if v.KeepsSelector() {
		p.note(names.SelectorKept, "the load balancer still sends to all workers, since a change would move the address that it shares; recreate the Services that share it")
		return
	}
	spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	if !b.Local || v.Policy.Services.ForceClusterPolicy {
		spec.ExternalTrafficPolicy, spec.HealthCheckNodePort = corev1.ServiceExternalTrafficPolicyCluster, 0
	}
	switch {
	case v.KeepsFormerSelector():
		p.Notes = append(p.Notes, desired.FormerEndpoints())
	case v.WantedBackends() == policy.BySelector:
		spec.Selector = v.WorkerSelector()
	default:
		spec.Selector = nil
	}
}

// canonicalRanges writes the ranges as strict validation wants them, and reads them as Kubernetes always
// has. One that it cannot read stays for the API server to refuse: to drop it could open the Service.
func canonicalRanges(ranges []string) []string {
	canonical := slices.Clone(ranges)
	for i, cidr := range ranges {
		if _, network, err := netutils.ParseCIDRSloppy(strings.TrimSpace(cidr)); err == nil {
			canonical[i] = network.String()
		}
	}
	return canonical
}

// AwaitsVMs reports whether the plan changes once a VM with the policy's labels appears.
func (p Plan) AwaitsVMs() bool {
	return p.Refusal.Reason == names.NoVMs || slices.Contains(p.Notes, desired.FormerEndpoints())
}
