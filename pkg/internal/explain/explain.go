// Package explain answers where traffic goes: `kvfleet explain` for one Service, and `kvfleet services`
// for the fleet. Scripts read the JSON of its types, so fields may be added but not changed.
package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/diff"
	"github.com/kvfleet/kvfleet/pkg/internal/model"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/internal/status"
)

// Subject is what is known about one tenant Service.
type Subject struct {
	desired.View
	Key types.NamespacedName
	// TenantSeen tells a Service that wants no twin from one that could not be read.
	TenantSeen bool
	PodSlices  []*discoveryv1.EndpointSlice
	// VMIs and VMs are those of the VMs' namespace, whoever they belong to.
	VMIs []*model.VMI
	VMs  []*model.VM
	// Report is the controller's row for the tenant, if there is one.
	Report      *status.ReportedTenant
	ReportsSeen bool
	Unseen      []string
}

// Explanation is the way of one Service's traffic.
type Explanation struct {
	Tenant  string `json:"tenant"`
	Service string `json:"service"`
	// Report is what the controller says of the tenant.
	Report *status.ReportedTenant `json:"report,omitempty"`
	// Twin is "namespace/name", or empty if the Service has none.
	Twin          string   `json:"twin,omitempty"`
	TrafficPolicy string   `json:"trafficPolicy,omitempty"`
	Addresses     []string `json:"addresses"`
	Ports         []string `json:"ports"`
	// Routes are the endpoints as written, by whichever manager: where traffic goes now.
	Routes  []Route   `json:"routes"`
	LeftOut []LeftOut `json:"leftOut"`
	// Problems are what the Service's owner or the operator should act on.
	Problems    []desired.Finding `json:"problems"`
	Differences []diff.Difference `json:"differences"`
	Unseen      []string          `json:"unseen"`
}

// Troubled reports whether something is wrong with the Service.
func (e Explanation) Troubled() bool { return len(e.Problems)+len(e.Differences) > 0 }

// Explain sets what is written beside what the controller would write.
func Explain(s Subject) Explanation {
	o := diff.Preview(s.View)
	e := Explanation{
		Tenant: s.ID.String(), Service: s.Key.String(), Report: s.Report, Addresses: []string{}, Ports: []string{},
		Problems: []desired.Finding{}, Differences: o.Differences, Unseen: append([]string{}, s.Unseen...),
	}
	if s.Service != nil && s.Twin != nil && !s.HasTwin() {
		e.problem(Conflict(s.View))
		s.Twin, s.Written = nil, nil // they belong to another tenant or installation
	}
	if s.Twin != nil {
		e.Twin, e.TrafficPolicy = s.Twin.Namespace+"/"+s.Twin.Name, string(s.Twin.Spec.ExternalTrafficPolicy)
		e.Addresses, e.Ports = diff.Addresses(s.Twin.Status.LoadBalancer.Ingress), diff.Ports(s.Twin)
	}
	pods := s.podsByVM()
	e.Routes = s.routes(pods)
	e.LeftOut = s.leftOut(e.Routes, o.Endpoints, pods)
	e.judgeController(s)
	switch {
	case s.Service != nil:
		e.judgeService(s, o)
	case s.TenantSeen:
		e.problem(desired.Findingf(names.Orphan, "the Service no longer wants this load balancer, which is due to be released"))
	case len(e.Addresses) == 0:
		e.problem(desired.Findingf(names.AddressPending, "the load balancer has no address"))
	}
	e.judgeRoutes(s)
	return e
}

func (e *Explanation) problem(f desired.Finding) {
	if f.Reason != "" && !slices.Contains(e.Problems, f) {
		e.Problems = append(e.Problems, f)
	}
}

func (e *Explanation) judgeController(s Subject) {
	if s.Twin != nil && s.Twins && s.Twin.Labels[names.InstanceLabel] == "" && slices.ContainsFunc(s.Written, s.Manages) {
		e.Unseen = append(e.Unseen, "the controller's flags: it has written the slices but not the twin; if it runs with --controllers=endpoints, pass that")
	}
	switch row := s.Report; {
	case s.Twin != nil && !s.Keeps(s.Twin):
		e.problem(desired.Findingf(names.NotServed, "the load balancer is kept by --instance=%s", s.Twin.Labels[names.InstanceLabel]))
	case row == nil && s.ReportsSeen:
		e.problem(desired.Findingf(names.NotServed, "no replica reports on the tenant; check --instance, and the controller's --namespaces and --cluster-selector"))
	case row == nil:
	case row.Stale:
		e.problem(desired.Findingf(names.NotServed, "no live replica reports on the tenant's shard %d", row.Shard))
	case row.State != status.Engaged:
		e.problem(desired.Findingf(names.NotServed, "the tenant's state is %s", strings.TrimSuffix(string(row.State)+": "+row.Message, ": ")))
	}
}

func (e *Explanation) judgeService(s Subject, o diff.Outcome) {
	verdict := desired.Judge(s.View, o.Twin, o.Endpoints, desired.Finding{})
	if ready := verdict.Ready.Reason; ready != names.Served && ready != names.NameConflict { // Conflict has already reported it
		e.problem(verdict.Ready)
	}
	e.problem(verdict.Degraded)
	// Only the controller knows of writes that failed, and of addresses in use in other namespaces.
	for _, c := range s.Service.Conditions {
		reason := names.Reason(c.Reason)
		if reason != names.Served && reason != verdict.Ready.Reason && reason != verdict.Degraded.Reason {
			e.problem(desired.Findingf(reason, "the Service's condition %s says: %s", c.Type, c.Message))
		}
	}
	if s.Twin != nil {
		written, wanted := diff.Addresses(s.Service.Balancer.Ingress), e.Addresses
		e.Differences = append(e.Differences, diff.Compare("Service/"+e.Service,
			diff.Fields{"address in the tenant": strings.Join(written, ", ")}, diff.Fields{"address in the tenant": strings.Join(wanted, ", ")})...)
	}
}

// judgeRoutes finds endpoints that get traffic and cannot answer it.
func (e *Explanation) judgeRoutes(s Subject) {
	if s.Twin != nil && !slices.ContainsFunc(e.Routes, func(r Route) bool { return r.Health != model.Unready }) {
		e.problem(desired.Findingf(names.NoEndpoints, "the load balancer has no endpoint that takes traffic"))
	}
	for _, r := range e.Routes {
		switch {
		case r.Health == model.Unready:
		case r.VM == "":
			e.problem(desired.Findingf(names.BlackHole, "%s gets traffic, and is the address of none of the tenant's VMs", r.Address))
		case s.needsLocalPod() && !s.holdsServingPod(r.VM):
			e.problem(desired.Findingf(names.BlackHole, "VM %s gets traffic and has no ready pod, which the policy Local requires", r.VM))
		}
	}
}

func (s Subject) needsLocalPod() bool {
	return s.Service != nil && s.Service.Balancer.Local && !desired.OnlyPlaceholders(s.placements())
}

func (s Subject) placements() (all []model.Placement) {
	for _, pods := range s.Pods {
		all = append(all, pods.Placements...)
	}
	return all
}

func (s Subject) holdsServingPod(vm string) bool {
	return slices.ContainsFunc(s.placements(), func(p model.Placement) bool { return p.Health != model.Unready && s.vmOf(p.Node) == vm })
}

func (s Subject) vmOf(node string) string {
	if vmi := s.VMIOf(node); node != "" && vmi != nil {
		return vmi.Key.Name
	}
	return ""
}

// whyNoRoute is for a running VM that is neither an endpoint nor skipped.
func (s Subject) whyNoRoute(vmi *model.VMI) desired.Finding {
	switch {
	case s.Twin == nil:
		return desired.Findingf(names.NotWritten, "there is no load balancer")
	case len(s.Twin.Spec.Selector) > 0:
		return desired.Findingf(names.NotSelected, "the selector finds no launcher Pod of it%s", missingLabel(s.Twin.Spec.Selector, vmi.Labels))
	case s.Service == nil:
		return desired.Findingf(names.NotWritten, "no slice names it; why cannot be told without the tenant's Service")
	case s.Backends() == policy.External:
		return desired.Findingf(names.NotWritten, "the policy leaves the slices to another controller, which does not name it")
	case !slices.ContainsFunc(s.Inventory.Nodes(), func(n *model.Node) bool { return s.vmOf(n.Name) == vmi.Key.Name }):
		return desired.Findingf(names.NoNode, "it is not a Node of the tenant")
	default:
		return desired.Findingf(names.NoPod, "it holds no pod of the Service")
	}
}

func missingLabel(selector, has map[string]string) string {
	for _, key := range slices.Sorted(maps.Keys(selector)) {
		if has[key] != selector[key] {
			return fmt.Sprintf(": it lacks the label %s=%s", key, selector[key])
		}
	}
	return ""
}

// Conflict says who holds a twin's name, which the operator may know and the tenant may not.
func Conflict(v desired.View) desired.Finding {
	origin, isTwin := names.OriginOf(v.Twin)
	switch mark := v.Twin.Labels[names.InstanceLabel]; {
	case isTwin && mark != "" && mark != v.Instance:
		return desired.Findingf(names.NameConflict, "its twin is kept by --instance=%s", mark)
	case isTwin && origin.Service == v.Service.Key:
		return desired.Findingf(names.WrongClusterName, "its twin has the cluster name %q, so kvfleet neither adopts nor releases it; if it is this tenant's: kubectl -n %s label --overwrite service %s %s=%s",
			origin.InfraID.Name, v.Twin.Namespace, v.Twin.Name, names.ClusterLabel, v.ID.Name)
	default:
		return desired.Conflict(v.Service)
	}
}
