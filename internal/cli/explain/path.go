package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/text"
)

// judgePath walks from the client to the pods, and reports each hop at which requests are lost.
func (e *Explanation) judgePath(s Subject) {
	e.judgeClient(s)
	for _, family := range s.families() {
		routes := slices.DeleteFunc(slices.Clone(e.Routes), func(r Route) bool { return family != "" && r.Family != family })
		serving := slices.DeleteFunc(slices.Clone(routes), func(r Route) bool { return r.Health == model.Unready })
		if len(serving) == 0 {
			e.judgeDark(s, family, routes, desired.Causef(names.NoEndpoints, "the load balancer has no %s that takes traffic", strings.TrimSpace(string(family)+" endpoint")))
			continue
		}
		e.judgeAnnouncers(s, serving)
		e.judgeRoutes(s, serving)
		if s.Service != nil && !s.Service.Balancer.Local {
			e.judgeClusterPods(s, family)
		}
	}
}

// families returns those in which a client can reach the twin. The empty one stands for any.
func (s Subject) families() (families []discoveryv1.AddressType) {
	for _, ingress := range s.Twin.Status.LoadBalancer.Ingress {
		if ip, err := netip.ParseAddr(ingress.IP); err == nil && (!s.Client.IsValid() || s.Client.Is4() == ip.Is4()) {
			families = append(families, discoveryv1.AddressType(model.FamilyOf(ip)))
		}
	}
	if len(families) == 0 {
		return []discoveryv1.AddressType{""}
	}
	return slices.Compact(slices.Sorted(slices.Values(families)))
}

func (e *Explanation) judgeClient(s Subject) {
	if !s.Client.IsValid() {
		return
	}
	family := model.FamilyOf(s.Client)
	hasIP := slices.ContainsFunc(s.Twin.Status.LoadBalancer.Ingress, func(i corev1.LoadBalancerIngress) bool { return i.IP != "" })
	if hasIP && s.families()[0] == "" {
		e.problem(desired.Causef(names.WrongFamily, "the load balancer has no %s address for %s to connect to", family, s.Client))
		return
	}
	var ranges []netip.Prefix
	for _, cidr := range e.SourceRanges {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(cidr)); err == nil && prefix.Addr().Is4() == s.Client.Is4() {
			ranges = append(ranges, prefix)
		}
	}
	switch {
	case len(ranges) == 0 && len(e.SourceRanges) > 0:
		e.Unseen = append(e.Unseen, fmt.Sprintf("whether %s is let in: no source range is %s, so kube-proxy admits all %[2]s clients, but another data plane may not", s.Client, family))
	case len(ranges) > 0 && !slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(s.Client) }):
		e.problem(desired.Causef(names.ClientNotAllowed, "%s is outside the source ranges %s", s.Client, text.List(e.SourceRanges, 5)))
	}
}

func (s Subject) twinIsLocal() bool {
	return s.Twin.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}

// entryHosts returns the infra nodes at which traffic arrives, if MetalLB says. A node that died cannot
// withdraw its status, so one that is not ready counts only while there is no other.
func (s Subject) entryHosts() []string {
	var all, ready []string
	for _, announcer := range s.Announcers {
		if all = append(all, announcer.Host); !s.hostFault(announcer.Host).Exists() {
			ready = append(ready, announcer.Host)
		}
	}
	if len(ready) > 0 {
		return ready
	}
	return all
}

func (e *Explanation) judgeAnnouncers(s Subject, serving []Route) {
	hosts := s.entryHosts()
	if len(hosts) == 0 && s.Expected && len(e.Addresses) > 0 && allocatedByMetalLB(s.Twin) {
		e.problem(desired.Causef(names.NotAnnounced, "no MetalLB speaker announces the address; check that an advertisement covers its pool and a node with an endpoint, and that a speaker runs there"))
	}
	for _, host := range hosts {
		e.problem(s.hostFault(host))
		if s.twinIsLocal() && !slices.ContainsFunc(serving, func(r Route) bool { return r.Host == host }) {
			e.problem(desired.Causef(names.HostWithoutEndpoint, "MetalLB announces the address from the infra node %s, which has no endpoint, as the policy Local requires", host))
		}
	}
}

// judgeRoutes finds endpoints that get traffic and cannot answer it.
func (e *Explanation) judgeRoutes(s Subject, serving []Route) {
	entries := s.entryHosts()
	anyReady := slices.ContainsFunc(serving, func(r Route) bool { return r.Health == model.Ready })
	for _, r := range serving {
		idle := r.Health == model.Draining && anyReady || s.twinIsLocal() && len(entries) > 0 && !slices.Contains(entries, r.Host)
		switch fault := cmp.Or(s.hostFault(r.Host), s.vmFault(r.VM)); {
		case fault.Exists() && idle:
		case fault.Exists():
			e.problem(fault)
		case r.VM == "":
			e.problemAt(VMHop, desired.Causef(names.BlackHole, "%s gets traffic, and is the address of none of the tenant's VMs", r.Address))
		case s.needsLocalPod() && !s.holdsServingPod(r.VM):
			e.problem(desired.Causef(names.BlackHole, "VM %s gets traffic and has no ready pod, which the policy Local requires", r.VM))
		}
	}
}

// judgeClusterPods is for the policy Cluster, under which any VM passes a request on to any pod.
func (e *Explanation) judgeClusterPods(s Subject, family discoveryv1.AddressType) {
	serving := slices.DeleteFunc(s.placements(family), func(p model.Placement) bool { return p.Health == model.Unready })
	if len(serving) == 0 {
		e.judgeDark(s, family, nil, desired.Causef(names.NoEndpoints, "the VMs get the traffic, but the Service has no ready pod"))
	}
	for _, p := range serving {
		// A Node that is no VM of the tenant may be a machine of another kind.
		if fault := s.nodeFault(p.Node); fault.Reason != names.VMNotFound {
			e.problem(fault)
		}
	}
}

// judgeDark reports that nothing answers, at the hop of the first cause, and then the causes.
func (e *Explanation) judgeDark(s Subject, family discoveryv1.AddressType, unready []Route, dark desired.Cause) {
	var causes []desired.Cause
	pods := s.placements(family)
	for _, p := range pods {
		causes = append(causes, s.nodeFault(p.Node))
	}
	// With no serving pod, what else is wrong with the VMs changes nothing.
	if s.Service == nil || slices.ContainsFunc(pods, func(p model.Placement) bool { return p.Health != model.Unready }) {
		for _, r := range unready {
			causes = append(causes, cmp.Or(s.hostFault(r.Host), s.vmFault(r.VM)))
		}
		for _, left := range e.LeftOut {
			if hop := hopOf(left.Reason); (hop == VMHop || hop == NodeHop) && (left.Node != "" || len(s.Twin.Spec.Selector) > 0) {
				causes = append(causes, left.Cause)
			}
		}
	}
	hop := PodHop
	if first := cmp.Or(causes...); first.Exists() {
		hop = hopOf(first.Reason)
	}
	e.problemAt(hop, dark)
	for _, cause := range causes {
		e.problem(cause)
	}
}

func notReady(ready corev1.ConditionStatus) bool {
	return ready == corev1.ConditionFalse || ready == corev1.ConditionUnknown
}

func (s Subject) hostFault(host string) desired.Cause {
	if notReady(s.Hosts[host]) {
		return desired.Causef(names.HostNotReady, "the infra node %s is not ready", host)
	}
	return desired.Cause{}
}

// vmFault says why one of the tenant's VMs may not answer. It names the lowest layer, since a host
// that fails takes its VMs' Nodes with it.
func (s Subject) vmFault(name string) desired.Cause {
	vmi := s.OwnVMI(name)
	switch {
	case vmi == nil || vmi.Unreadable:
		return desired.Cause{}
	case s.hostFault(vmi.Host).Exists():
		return s.hostFault(vmi.Host)
	case !vmi.Running:
		return desired.Causef(names.VMNotRunning, "VM %s is not running", name)
	case vmi.Paused:
		return desired.Causef(names.VMPaused, "VM %s is paused", name)
	}
	for _, node := range s.nodesByVM[name] {
		if notReady(node.Ready) {
			return desired.Causef(names.NodeNotReady, "Node %s is not ready", node.Name)
		}
	}
	return desired.Cause{}
}

// nodeFault says why the pods on a tenant Node may not answer.
func (s Subject) nodeFault(node string) desired.Cause {
	if node == "" {
		return desired.Cause{}
	}
	if vm := s.vmOf(node); vm != "" {
		return s.vmFault(vm)
	}
	return s.whyNoVM(node).Cause
}

func (s Subject) needsLocalPod() bool {
	return s.Service != nil && s.Service.Balancer.Local && !sliceplan.OnlyPlaceholders(s.placements(""))
}

// placements returns where the pods of a family are. The empty family stands for any.
func (s Subject) placements(family discoveryv1.AddressType) (all []model.Placement) {
	for _, pods := range s.Pods {
		if family == "" || pods.Family == corev1.IPFamily(family) {
			all = append(all, pods.Placements...)
		}
	}
	return all
}

func (s Subject) holdsServingPod(vm string) bool {
	return slices.ContainsFunc(s.placements(""), func(p model.Placement) bool { return p.Health != model.Unready && s.vmOf(p.Node) == vm })
}

func (s Subject) vmOf(node string) string {
	if vmi := s.VMIOf(node); node != "" && vmi != nil {
		return vmi.Key.Name
	}
	return ""
}
