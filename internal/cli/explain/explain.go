// Package explain answers where traffic goes: `kvfleet explain` for one Service, and `kvfleet services`
// for the fleet. Scripts read the JSON of its types, so fields may be added but not changed.
package explain

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/servicestatus"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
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
	// Report is the controller's row for the tenant, if there is one.
	Report      *fleetstatus.Tenant
	ReportsSeen bool
	Unseen      []string

	nodesByVM map[string][]*model.Node
}

// Explanation is the way of one Service's traffic.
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
	// Problems are what the Service's owner or the operator should act on.
	Problems    []Problem         `json:"problems"`
	Differences []diff.Difference `json:"differences"`
	Unseen      []string          `json:"unseen"`
}

// Problem is a finding with the part of the path at which it lies.
type Problem struct {
	Hop Hop `json:"hop"`
	desired.Cause
}

// Troubled reports whether something is wrong with the Service.
func (e Explanation) Troubled() bool { return len(e.Problems)+len(e.Differences) > 0 }

// Explain sets what is written beside what the controller would write.
func Explain(s Subject) Explanation {
	s.nodesByVM = map[string][]*model.Node{}
	for _, node := range s.Inventory.Nodes() {
		vm := s.vmOf(node.Name)
		s.nodesByVM[vm] = append(s.nodesByVM[vm], node)
	}
	o := diff.Preview(s.View)
	e := Explanation{
		Tenant: s.ID.String(), Service: s.Key.String(), Report: s.Report, Addresses: []string{}, Ports: []string{},
		Problems: []Problem{}, Differences: o.Differences, Unseen: append([]string{}, s.Unseen...),
	}
	if s.Service != nil && s.Twin != nil && !s.HasTwin() {
		e.problem(Conflict(s.View))
		s.Twin, s.Written = nil, nil // they belong to another tenant or installation
	}
	if s.Twin != nil {
		e.Twin, e.TrafficPolicy = s.Twin.Namespace+"/"+s.Twin.Name, string(s.Twin.Spec.ExternalTrafficPolicy)
		e.Addresses, e.Ports = desired.Addresses(s.Twin.Status.LoadBalancer.Ingress), diff.Ports(s.Twin)
		e.SourceRanges, e.Announcers = s.Twin.Spec.LoadBalancerSourceRanges, s.Announcers
	}
	if s.Twin != nil && names.IsParked(s.Twin) {
		e.Routes, e.LeftOut = []Route{}, []LeftOut{}
		e.problemAt(AddressHop, desired.Causef(names.AddressParked, "the address is %s, and leads nowhere until a Service takes it over; see `kvfleet addresses`", twinplan.StateOf(s.Twin)))
		return e
	}
	for _, other := range s.Namesakes {
		if name := other.Namespace + "/" + other.Name; name != e.Twin {
			e.OtherTwins = append(e.OtherTwins, name)
		}
	}
	slices.Sort(e.OtherTwins)
	pods := s.podsByVM()
	e.Routes = s.routes(o.Endpoints, pods)
	e.LeftOut = s.leftOut(e.Routes, o.Endpoints, pods)
	e.judgeController(s)
	switch {
	case s.Service != nil:
		e.judgeService(s, o)
	case s.TenantSeen:
		e.problem(desired.Causef(names.Orphan, "the Service no longer wants this load balancer, which is due to be released or parked"))
	default:
		e.judgePublished(s)
	}
	if s.Twin != nil {
		e.judgePath(s)
	}
	return e
}

func (e *Explanation) problem(f desired.Cause) { e.problemAt(hopOf(f.Reason), f) }

// problemAt ignores an empty finding, and one that is already listed.
func (e *Explanation) problemAt(hop Hop, f desired.Cause) {
	if f.Exists() && !slices.ContainsFunc(e.Problems, func(p Problem) bool { return p.Cause == f }) {
		e.Problems = append(e.Problems, Problem{Hop: hop, Cause: f})
	}
}

func (e *Explanation) judgeController(s Subject) {
	if s.Twin != nil && s.Twins && s.Twin.Labels[names.InstanceLabel] == "" && slices.ContainsFunc(s.Written, s.Manages) {
		e.Unseen = append(e.Unseen, "the controller's flags: it has written the slices but not the twin; if it runs with --controllers=endpoints, pass that")
	}
	switch row := s.Report; {
	case s.Twin != nil && !s.Keeps(s.Twin):
		e.problem(desired.Causef(names.NotServed, "the load balancer is kept by --instance=%s", s.Twin.Labels[names.InstanceLabel]))
	case row == nil && s.ReportsSeen:
		e.problem(desired.Causef(names.NotServed, "no replica reports on the tenant; check --instance, and the controller's --namespaces and --cluster-selector"))
	case row == nil:
	case row.Stale:
		e.problem(desired.Causef(names.NotServed, "no live replica reports on the tenant's shard %d", row.Shard))
	case row.State != status.Engaged:
		e.problem(desired.Causef(names.NotServed, "the tenant's state is %s", strings.TrimSuffix(string(row.State)+": "+row.Message, ": ")))
	}
}

func (e *Explanation) judgeService(s Subject, o diff.Outcome) {
	skipHop := VMHop
	for _, family := range o.Endpoints.Families {
		for i := range family.Skips {
			if family.Skips[i] = s.refine(family.Skips[i]); !family.Skips[i].Routine() {
				skipHop = hopOf(family.Skips[i].Reason)
			}
		}
	}
	// Without its conditions the Service gets no NoEndpoints here. That is left to judgePath, which knows the hop.
	view, service := s.View, *s.Service
	view.Service, service.Conditions = &service, nil
	verdict := servicestatus.Compute(view, o.Twin, o.Endpoints, desired.Cause{})
	if ready := verdict.Ready.Reason; ready != names.Served && ready != names.NameConflict { // Conflict has already reported it
		e.problem(verdict.Ready)
	}
	if verdict.Degraded.Reason == names.EndpointsSkipped {
		e.problemAt(skipHop, verdict.Degraded)
	} else {
		e.problem(verdict.Degraded)
	}
	// Only the controller knows of writes that failed, and of addresses in use in other namespaces.
	for _, c := range s.Service.Conditions {
		reason := names.Reason(c.Reason)
		if !slices.Contains([]names.Reason{names.Served, names.NoEndpoints, verdict.Ready.Reason, verdict.Degraded.Reason}, reason) {
			e.problem(desired.Causef(reason, "the Service's condition %s says: %s", c.Type, c.Message))
		}
	}
	if s.Twin != nil {
		written, wanted := desired.Addresses(s.Service.Balancer.Ingress), e.Addresses
		e.Differences = append(e.Differences, diff.Compare("Service/"+e.Service,
			diff.Fields{"address in the tenant": strings.Join(written, ", ")}, diff.Fields{"address in the tenant": strings.Join(wanted, ", ")})...)
	}
}

// Conflict says who holds a twin's name, which the operator may know and the tenant may not.
func Conflict(v desired.View) desired.Cause {
	origin, isTwin := names.OriginOf(v.Twin)
	switch mark := v.Twin.Labels[names.InstanceLabel]; {
	case isTwin && mark != "" && mark != v.Instance:
		return desired.Causef(names.NameConflict, "its twin is kept by --instance=%s", mark)
	case isTwin && origin.Service == v.Service.Key && origin.InfraID != v.InfraID():
		return desired.Causef(names.WrongClusterName, "its twin has the cluster name %q, so kvfleet neither adopts nor releases it; if it is this tenant's: kubectl -n %s label --overwrite service %s %s=%s",
			origin.InfraID.Name, v.Twin.Namespace, v.Twin.Name, names.ClusterLabel, v.ID.Name)
	default:
		return twinplan.Conflict(v.Service)
	}
}
