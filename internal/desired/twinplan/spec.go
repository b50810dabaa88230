package twinplan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/text"
)

const (
	localPolicy   = corev1.ServiceExternalTrafficPolicyLocal
	clusterPolicy = corev1.ServiceExternalTrafficPolicyCluster
)

// setClass sets the type and, since it is immutable afterwards, the infra class together with it.
func (p *Plan) setClass(v desired.View) {
	spec, want := &p.Twin.Spec, v.Rules().InfraClass
	if spec.Type != corev1.ServiceTypeLoadBalancer {
		spec.Type = corev1.ServiceTypeLoadBalancer
		if want != "" {
			spec.LoadBalancerClass = &want
		}
	}
	// If the policy names no class, the twin may have one from an admission webhook.
	have := ptr.Deref(spec.LoadBalancerClass, "")
	if want != "" && have != want {
		p.note(names.ImmutableField,
			"the load balancer keeps its class %q instead of %q; recreate the Service to change it", have, want)
	}
}

// portKey identifies a port of a Service even when its name changes.
type portKey struct {
	port     int32
	protocol corev1.Protocol
}

func keyOf(port corev1.ServicePort) portKey { return portKey{port.Port, port.Protocol} }

// setPorts points each port at the tenant's node port. A port keeps the infra node port that it has.
func (p *Plan) setPorts(v desired.View) {
	infraNodePorts := map[portKey]int32{}
	for _, port := range p.Twin.Spec.Ports {
		infraNodePorts[keyOf(port)] = port.NodePort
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
		port.NodePort = infraNodePorts[keyOf(port)]
		p.Twin.Spec.Ports = append(p.Twin.Spec.Ports, port)
	}
	if len(unreachable) > 0 {
		p.note(names.NoNodePorts, "ports without a node port are not served: %s", text.List(unreachable, 5))
	}
	if allocate := v.Policy.Services.AllocateNodePorts; allocate != nil {
		p.Twin.Spec.AllocateLoadBalancerNodePorts = allocate
	}
}

// setFamilies never gives the twin a family that the Service lacks, since nothing would answer at that address.
func (p *Plan) setFamilies(b *model.Balancer) {
	spec := &p.Twin.Spec
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = []corev1.IPFamily{b.Families[0]}
	}
	primary, dualStack := spec.IPFamilies[0], len(b.Families) > 1
	prefersDualStack := dualStack && !b.RequireDualStack
	if primary != b.Families[0] && !prefersDualStack {
		p.note(names.ImmutableField, "the load balancer keeps its primary family %s instead of %s; "+
			"recreate the Service to change it", primary, b.Families[0])
	}
	// Under both dual-stack policies the infra API server adds the second family itself.
	switch {
	case prefersDualStack:
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack)
	case dualStack && requiringDualStackMoves(p.Twin):
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack)
		p.note(names.PlacementKept, "the load balancer has an address of one IP family, and only prefers the "+
			"other, since requiring it would move that address")
	case dualStack:
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	case primary == b.Families[0]:
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicySingleStack)
		spec.IPFamilies = spec.IPFamilies[:1]
		spec.ClusterIPs = spec.ClusterIPs[:min(1, len(spec.ClusterIPs))]
	}
}

// requiringDualStackMoves reports whether the twin would lose its only address to RequireDualStack. MetalLB
// then allocates both addresses anew, while under PreferDualStack it only adds the second.
func requiringDualStackMoves(twin *corev1.Service) bool {
	ingress := twin.Status.LoadBalancer.Ingress
	alreadyRequired := ptr.Deref(twin.Spec.IPFamilyPolicy, "") == corev1.IPFamilyPolicyRequireDualStack
	return len(ingress) == 1 && ingress[0].IP != "" && !alreadyRequired
}

// setTraffic sets the fields that decide where a client's packets go.
func (p *Plan) setTraffic(v desired.View) {
	spec, b := &p.Twin.Spec, v.Service.Balancer
	spec.SessionAffinity = cmp.Or(b.Affinity, corev1.ServiceAffinityNone)
	spec.SessionAffinityConfig = b.AffinityConfig
	spec.LoadBalancerSourceRanges = canonicalRanges(b.SourceRanges)
	if v.Adopting() && b.Local && len(spec.Selector) > 0 {
		p.Twin.Annotations[names.HadSelector] = "true"
	}
	if v.KeepsSelector() {
		p.note(names.SelectorKept, "the load balancer still sends to all workers, since a change would move "+
			"the address that it shares; recreate the Services that share it")
		return
	}
	p.setTrafficPolicy(v)
	switch {
	case v.KeepsFormerSelector():
		p.Notes = append(p.Notes, desired.FormerEndpoints())
	case v.WantedBackends() == policy.BySelector:
		spec.Selector = v.WorkerSelector()
	default:
		spec.Selector = nil
	}
}

func (p *Plan) setTrafficPolicy(v desired.View) {
	switch {
	case !v.Service.Balancer.Local || v.Policy.Services.ForceClusterPolicy:
		useClusterPolicy(p.Twin)
	case localPolicyWouldMove(v, p.Twin):
		p.note(names.PlacementKept, "the load balancer keeps externalTrafficPolicy Cluster, which hides the "+
			"client's IP, since Local would move the address that it shares; recreate the Services that share it")
	default:
		p.Twin.Spec.ExternalTrafficPolicy = localPolicy
	}
}

func useClusterPolicy(twin *corev1.Service) {
	twin.Spec.ExternalTrafficPolicy, twin.Spec.HealthCheckNodePort = clusterPolicy, 0
}

// canonicalRanges writes the ranges in the form that strict validation asks for. A range that cannot be
// parsed is left for the API server to refuse, since dropping it could open the Service to everyone.
func canonicalRanges(ranges []string) []string {
	canonical := slices.Clone(ranges)
	for i, cidr := range ranges {
		if _, network, err := netutils.ParseCIDRSloppy(strings.TrimSpace(cidr)); err == nil {
			canonical[i] = network.String()
		}
	}
	return canonical
}
