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

// anyFamily stands for both IP families.
const anyFamily discoveryv1.AddressType = ""

// checkPath walks from the client to the pods, and reports each hop at which requests are lost.
func (e *Explanation) checkPath(s Subject) {
	e.checkClient(s)
	for _, family := range s.families() {
		routes := filter(e.Routes, func(r Route) bool { return family == anyFamily || r.Family == family })
		serving := filter(routes, func(r Route) bool { return r.Health != model.Unready })
		if len(serving) == 0 {
			endpoint := strings.TrimSpace(string(family) + " endpoint")
			dark := desired.Causef(names.NoEndpoints, "the load balancer has no %s that takes traffic", endpoint)
			e.addDarkCauses(s, family, routes, dark)
			continue
		}
		e.checkAnnouncers(s, serving)
		e.checkPorts(s, serving)
		e.checkRoutes(s, serving)
		if s.Service != nil && !s.Service.Balancer.Local {
			e.checkClusterPods(s, family)
		}
	}
}

func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

// families returns those in which a client can reach the twin, or anyFamily if it has no IP of any.
func (s Subject) families() (families []discoveryv1.AddressType) {
	for _, ingress := range s.Twin.Status.LoadBalancer.Ingress {
		ip, err := netip.ParseAddr(ingress.IP)
		suitsClient := !s.Client.IsValid() || s.Client.Is4() == ip.Is4()
		if err == nil && suitsClient {
			families = append(families, discoveryv1.AddressType(model.FamilyOf(ip)))
		}
	}
	if len(families) == 0 {
		return []discoveryv1.AddressType{anyFamily}
	}
	slices.Sort(families)
	return slices.Compact(families)
}

func (e *Explanation) checkClient(s Subject) {
	if !s.Client.IsValid() {
		return
	}
	family := model.FamilyOf(s.Client)
	isIP := func(ingress corev1.LoadBalancerIngress) bool { return ingress.IP != "" }
	if slices.ContainsFunc(s.Twin.Status.LoadBalancer.Ingress, isIP) && s.families()[0] == anyFamily {
		e.addProblem(desired.Causef(names.WrongFamily,
			"the load balancer has no %s address for %s to connect to", family, s.Client))
		return
	}
	var ranges []netip.Prefix
	for _, cidr := range e.SourceRanges {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(cidr))
		if err == nil && prefix.Addr().Is4() == s.Client.Is4() {
			ranges = append(ranges, prefix)
		}
	}
	inRange := slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(s.Client) })
	switch {
	case len(ranges) == 0 && len(e.SourceRanges) > 0:
		e.Unseen = append(e.Unseen, fmt.Sprintf("whether %s is let in: no source range is %s, "+
			"so kube-proxy admits all %[2]s clients, but another data plane may not", s.Client, family))
	case len(ranges) > 0 && !inRange:
		e.addProblem(desired.Causef(names.ClientNotAllowed,
			"%s is outside the source ranges %s", s.Client, text.List(e.SourceRanges, 5)))
	}
}

func (s Subject) twinIsLocal() bool {
	return s.Twin.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}

// entryHosts returns the infra nodes at which traffic arrives, if MetalLB says. A node that died cannot
// withdraw its status, so one that is not ready counts only while there is no other.
func (s Subject) entryHosts() []string {
	var all []string
	for _, announcer := range s.Announcers {
		all = append(all, announcer.Host)
	}
	if ready := filter(all, func(host string) bool { return !s.hostFault(host).Exists() }); len(ready) > 0 {
		return ready
	}
	return all
}

func anyOnHost(routes []Route, host string) bool {
	return slices.ContainsFunc(routes, func(r Route) bool { return r.Host == host })
}

func (e *Explanation) checkAnnouncers(s Subject, serving []Route) {
	hosts := s.entryHosts()
	if len(hosts) == 0 && s.Expected && len(e.Addresses) > 0 && allocatedByMetalLB(s.Twin) {
		e.addProblem(desired.Causef(names.NotAnnounced, "no MetalLB speaker announces the address; check that "+
			"an advertisement covers its pool and a node with an endpoint, and that a speaker runs there"))
	}
	for _, host := range hosts {
		e.addProblem(s.hostFault(host))
		if s.twinIsLocal() && !anyOnHost(serving, host) {
			e.addProblem(desired.Causef(names.HostWithoutEndpoint, "MetalLB announces the address from the "+
				"infra node %s, which has no endpoint, as the policy Local requires", host))
		}
	}
}

// checkPorts finds a port that leads nowhere although other ports of the twin do.
func (e *Explanation) checkPorts(s Subject, serving []Route) {
	for _, port := range s.Twin.Spec.Ports {
		ofPort := filter(serving, func(r Route) bool { return !slices.Contains(r.MissingPorts, portName(port)) })
		if len(ofPort) == 0 {
			e.addProblem(desired.Causef(names.NoEndpoints, "no endpoint takes the traffic of the port %s: no ready "+
				"pod has its target port, or no VM's interface forwards its node port", portName(port)))
			continue
		}
		for _, host := range s.entryHosts() {
			if s.twinIsLocal() && anyOnHost(serving, host) && !anyOnHost(ofPort, host) {
				e.addProblem(desired.Causef(names.HostWithoutEndpoint, "MetalLB announces the address from the "+
					"infra node %s, which has no endpoint for the port %s", host, portName(port)))
			}
		}
	}
}

// checkRoutes finds endpoints that get traffic and cannot answer it.
func (e *Explanation) checkRoutes(s Subject, serving []Route) {
	entries := s.entryHosts()
	anyReady := slices.ContainsFunc(serving, func(r Route) bool { return r.Health == model.Ready })
	for _, r := range serving {
		passedOver := r.Health == model.Draining && anyReady
		unannounced := s.twinIsLocal() && len(entries) > 0 && !slices.Contains(entries, r.Host)
		switch fault := cmp.Or(s.hostFault(r.Host), s.vmFault(r.VM)); {
		case fault.Exists():
			if !passedOver && !unannounced {
				e.addProblem(fault)
			}
		case r.VM == "":
			e.addProblemAt(VMHop, desired.Causef(names.BlackHole,
				"%s gets traffic, and is the address of none of the tenant's VMs", r.Address))
		case s.needsLocalPod() && !s.holdsServingPod(r.VM):
			e.addProblem(desired.Causef(names.BlackHole,
				"VM %s gets traffic and has no ready pod, which the policy Local requires", r.VM))
		}
	}
}

// checkClusterPods is for the policy Cluster, under which any VM passes a request on to any pod.
func (e *Explanation) checkClusterPods(s Subject, family discoveryv1.AddressType) {
	serving := filter(s.placements(family), isServing)
	if len(serving) == 0 {
		dark := desired.Causef(names.NoEndpoints, "the VMs get the traffic, but the Service has no ready pod")
		e.addDarkCauses(s, family, nil, dark)
	}
	for _, p := range serving {
		// A Node that is no VM of the tenant may be a machine of another kind.
		if fault := s.nodeFault(p.Node); fault.Reason != names.VMNotFound {
			e.addProblem(fault)
		}
	}
}

// addDarkCauses reports that nothing answers, at the hop of the first cause, and then the causes.
func (e *Explanation) addDarkCauses(s Subject, family discoveryv1.AddressType, unready []Route, dark desired.Cause) {
	var causes []desired.Cause
	pods := s.placements(family)
	for _, p := range pods {
		causes = append(causes, s.nodeFault(p.Node))
	}
	// With no serving pod, what else is wrong with the VMs changes nothing.
	if s.Service == nil || slices.ContainsFunc(pods, isServing) {
		for _, r := range unready {
			causes = append(causes, cmp.Or(s.hostFault(r.Host), s.vmFault(r.VM), r.Hold))
		}
		for _, left := range e.LeftOut {
			atMachine := HopOf(left.Reason) == VMHop || HopOf(left.Reason) == NodeHop
			wasCandidate := left.Node != "" || len(s.Twin.Spec.Selector) > 0
			if atMachine && wasCandidate {
				causes = append(causes, left.Cause)
			}
		}
	}
	hop := PodHop
	if first := cmp.Or(causes...); first.Exists() {
		hop = HopOf(first.Reason)
	}
	e.addProblemAt(hop, dark)
	for _, cause := range causes {
		e.addProblem(cause)
	}
}

func isServing(p model.Placement) bool { return p.Health != model.Unready }

func (s Subject) needsLocalPod() bool {
	return s.Service != nil && s.Service.Balancer.Local && !sliceplan.OnlyPlaceholders(s.placements(anyFamily))
}

// placements returns where the pods of a family are.
func (s Subject) placements(family discoveryv1.AddressType) (all []model.Placement) {
	for _, pods := range s.Pods {
		if family == anyFamily || pods.Family == corev1.IPFamily(family) {
			all = append(all, pods.Placements...)
		}
	}
	return all
}

func (s Subject) holdsServingPod(vm string) bool {
	return slices.ContainsFunc(s.placements(anyFamily), func(p model.Placement) bool {
		return isServing(p) && s.vmOf(p.Node) == vm
	})
}
