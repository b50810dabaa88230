// Package explain answers `kvfleet explain`: where one Service's traffic goes, and why not elsewhere.
// Scripts read the JSON of its types, so fields may be added but not changed.
package explain

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// Subject is what is known about one tenant Service.
type Subject struct {
	desired.View
	Key types.NamespacedName
	// Client is the address from which requests come, if one is named.
	Client netip.Addr
	// TenantSeen tells a Service that wants no twin from one that could not be read.
	TenantSeen bool
	PodSlices  []*discoveryv1.EndpointSlice
	// VMIs and VMs are those of the VMs' namespace, whoever they belong to.
	VMIs []*model.VMI
	VMs  []*model.VM
	// Hosts has the Ready condition of each infra node.
	Hosts map[string]corev1.ConditionStatus
	Announcements
	// Namesakes are all twins of Services with this name. A restore can leave more than one.
	Namesakes []*corev1.Service
	// Report is the tenant's, if it has one. ReportsSeen tells a missing report from one that could not be read.
	Report      *fleetstatus.Tenant
	ReportsSeen bool
	Unseen      []string

	nodesByVM map[string][]*model.Node
}

// Explanation is the path of one Service's traffic.
type Explanation struct {
	Tenant  string `json:"tenant"`
	Service string `json:"service"`
	// Report is what the controller says of the tenant.
	Report *fleetstatus.Tenant `json:"report,omitempty"`
	// Twin is "namespace/name", or empty if the Service has none.
	Twin          string   `json:"twin,omitempty"`
	TrafficPolicy string   `json:"trafficPolicy,omitempty"`
	Addresses     []string `json:"addresses"`
	Ports         []string `json:"ports"`
	SourceRanges  []string `json:"sourceRanges,omitempty"`
	// OtherTwins were made for Services of the same name, and have addresses of their own.
	OtherTwins []string `json:"otherTwins,omitempty"`
	// Announcers is empty unless MetalLB says where the address is announced.
	Announcers []Announcer `json:"announcers,omitempty"`
	// Routes are the endpoints as written, by whichever manager: where traffic goes now.
	Routes  []Route   `json:"routes"`
	LeftOut []LeftOut `json:"leftOut"`
	// Problems are what the Service's owner or the operator should act on. Those that the Service's
	// conditions give come first.
	Problems    []Problem         `json:"problems"`
	Differences []diff.Difference `json:"differences"`
	Unseen      []string          `json:"unseen"`
}

// Problem is a cause with the part of the path at which it lies.
type Problem struct {
	Hop Hop `json:"hop"`
	desired.Cause
}

// Troubled reports whether something is wrong with the Service.
func (e Explanation) Troubled() bool { return len(e.Problems)+len(e.Differences) > 0 }

// Explain sets what is written beside what the controller would write.
func Explain(s Subject) Explanation {
	e := Explanation{
		Tenant: s.ID.String(), Service: s.Key.String(), Report: s.Report,
		Addresses: []string{}, Ports: []string{}, Routes: []Route{}, LeftOut: []LeftOut{},
		Problems: []Problem{}, Differences: []diff.Difference{}, Unseen: append([]string{}, s.Unseen...),
	}
	if s.Service != nil && !s.InScope(s.Service) {
		e.addProblemAt(AddressHop, whyOutOfScope(s.Service))
		return e
	}
	s.nodesByVM = map[string][]*model.Node{}
	for _, node := range s.Inventory.Nodes() {
		vm := s.vmOf(node.Name)
		s.nodesByVM[vm] = append(s.nodesByVM[vm], node)
	}
	outcome := diff.Preview(s.View)
	e.Differences = outcome.Differences
	if s.Service != nil && s.Twin != nil && !s.HasTwin() {
		e.addProblem(Conflict(s.View))
		s.Twin, s.Written = nil, nil // they belong to another tenant or installation
	}
	e.describeTwins(s)
	if s.Twin != nil && names.IsParked(s.Twin) {
		e.addProblemAt(AddressHop, desired.Causef(names.AddressParked,
			"the address is %s, and leads nowhere until a Service takes it over; see `kvfleet addresses`",
			twinplan.StateOf(s.Twin)))
		return e
	}

	pods := s.podsByVM()
	e.Routes = s.routes(outcome.Endpoints, pods)
	e.LeftOut = s.leftOut(e.Routes, outcome.Endpoints, pods)
	e.checkController(s)
	switch {
	case s.Service != nil:
		e.checkService(s, outcome)
	case s.TenantSeen:
		e.addProblem(desired.Causef(names.Orphan,
			"the Service no longer wants this load balancer, which is due to be released or parked"))
	default:
		e.checkReport(s)
	}
	if s.Twin != nil {
		e.checkPath(s)
	}
	e.putFirst(s.reasonsGiven())
	return e
}

func (e *Explanation) describeTwins(s Subject) {
	if twin := s.Twin; twin != nil {
		e.Twin, e.TrafficPolicy = twin.Namespace+"/"+twin.Name, string(twin.Spec.ExternalTrafficPolicy)
		e.Addresses, e.Ports = desired.Addresses(twin.Status.LoadBalancer.Ingress), diff.Ports(twin)
		e.SourceRanges, e.Announcers = twin.Spec.LoadBalancerSourceRanges, s.Announcers
	}
	for _, other := range s.Namesakes {
		if name := other.Namespace + "/" + other.Name; name != e.Twin {
			e.OtherTwins = append(e.OtherTwins, name)
		}
	}
	slices.Sort(e.OtherTwins)
}

func (e *Explanation) addProblem(cause desired.Cause) { e.addProblemAt(HopOf(cause.Reason), cause) }

// addProblemAt ignores an empty cause, and one that is already listed.
func (e *Explanation) addProblemAt(hop Hop, cause desired.Cause) {
	listed := slices.ContainsFunc(e.Problems, func(p Problem) bool { return p.Cause == cause })
	if cause.Exists() && !listed {
		e.Problems = append(e.Problems, Problem{Hop: hop, Cause: cause})
	}
}

// putFirst moves the problems with these reasons to the front, in the order of the reasons.
func (e *Explanation) putFirst(reasons []names.Reason) {
	rank := func(p Problem) int {
		if i := slices.Index(reasons, p.Reason); i >= 0 {
			return i
		}
		return len(reasons)
	}
	slices.SortStableFunc(e.Problems, func(a, b Problem) int { return rank(a) - rank(b) })
}
