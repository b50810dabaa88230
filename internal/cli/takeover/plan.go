package takeover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/nodeplan"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// defaultClusterName is what cloud-provider-kubevirt labels twins with when it has no --cluster-name.
const defaultClusterName = "kubernetes"

// Candidate is a tenant that may be taken over, and is in reach.
type Candidate struct {
	desired.Tenant
	// Views has one view for each Service that wants a twin.
	Views []desired.View
	// NamespaceTwins and VMIs are those of the VMs' namespace, whoever they belong to.
	NamespaceTwins []*corev1.Service
	VMIs           []*model.VMI
	// HasLease says whether the tenant has a cloud controller manager's Lease.
	HasLease bool
}

// Plan is what a takeover would do.
type Plan struct {
	Tenant string `json:"tenant"`
	// Steps are the Services and Nodes about which there is something to say, and Unchanged counts the rest.
	Steps     []Step `json:"steps"`
	Unchanged int    `json:"unchanged"`
	// Neighbours are the other tenants whose VMs are in the same namespace. All move together.
	Neighbours []string `json:"neighbours"`
	// Awaited is what keeps kvfleet from starting on the tenant itself.
	Awaited []desired.Cause `json:"awaited"`
	Unseen  []string        `json:"unseen"`
}

// Step is what would happen to one thing.
type Step struct {
	// Subject is "Service namespace/name", "Node name" or "Tenant".
	Subject string            `json:"subject"`
	Changes []diff.Difference `json:"changes,omitempty"`
	// Risks can cut traffic, move an address or lose a Node. Notes cannot.
	Risks []desired.Cause `json:"risks,omitempty"`
	Notes []desired.Cause `json:"notes,omitempty"`
}

// Risks counts what can hurt.
func (p Plan) Risks() (n int) {
	for _, step := range p.Steps {
		n += len(step.Risks)
	}
	return n
}

// RiskReasons returns the reason of each kind of risk, sorted.
func (p Plan) RiskReasons() (reasons []string) {
	for _, step := range p.Steps {
		for _, risk := range step.Risks {
			reasons = append(reasons, string(risk.Reason))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(reasons)))
}

// ReadPlan says what taking the tenant over would do. Unlike explain it cannot do without the tenant:
// a plan with no Services in it would look harmless.
func ReadPlan(ctx context.Context, c *fleetclient.Client, id tenant.ID) (Plan, error) {
	r, err := c.Read(ctx, id)
	if err != nil {
		return Plan{}, err
	}
	return planOf(ctx, r)
}

func planOf(ctx context.Context, r *fleetclient.Reading) (Plan, error) {
	if r.Conn == nil {
		return Plan{}, fmt.Errorf("a plan needs the tenant %s (--tenant-kubeconfig gives another way in): %w",
			r.ID, r.Unreached)
	}
	namespace, lease := r.InfraID().Namespace, r.Conn.ObserveKCCMLease(ctx)
	candidate := Candidate{
		Tenant:         r.Tenant,
		NamespaceTwins: r.Infra.TwinsIn(namespace),
		VMIs:           r.Infra.VMIsIn(namespace),
		HasLease:       lease != nil,
	}
	for _, service := range r.Conn.Services.All() {
		if r.WantsTwin(service) {
			candidate.Views = append(candidate.Views, r.ViewOf(service))
		}
	}
	plan := NewPlan(candidate)
	plan.Unseen = append(plan.Unseen, r.Unseen...)
	if !r.Found.Announced() {
		plan.Unseen = append(plan.Unseen,
			"the tenant's neighbours and its opt-in: its Cluster or Secret cannot be read")
		return plan, nil
	}
	plan.Awaited = append(plan.Awaited, r.Found.Obstacles(lease)...)
	for _, other := range r.Others {
		if other.ID != r.ID && other.InfraID.Namespace == namespace {
			plan.Neighbours = append(plan.Neighbours, other.ID.String())
		}
	}
	return plan, nil
}

// NewPlan runs the core over the whole tenant, as if it were engaged.
func NewPlan(c Candidate) Plan {
	p := Plan{
		Tenant: c.ID.String(),
		Steps:  []Step{}, Neighbours: []string{}, Awaited: []desired.Cause{}, Unseen: []string{},
	}
	var steps []Step
	wanted, created := map[string]bool{}, 0
	slices.SortFunc(c.Views, func(a, b desired.View) int {
		return cmp.Compare(a.Service.Key.String(), b.Service.Key.String())
	})
	for _, view := range c.Views {
		view.TwinCount += created
		o := diff.Preview(view)
		switch {
		case o.Twin.Inherits != nil:
			wanted[o.Twin.Inherits.Name] = true
		case view.Twin != nil:
			wanted[view.Twin.Name] = view.Service.HasNodePorts()
		case o.Twin.Twin != nil:
			created++
		}
		steps = append(steps, c.serviceStep(view, o))
	}
	for _, twin := range c.NamespaceTwins {
		step, concerned := c.strayStep(twin)
		if concerned && !wanted[twin.Name] {
			steps = append(steps, step)
		}
	}
	if c.Nodes {
		for _, node := range c.Inventory.Nodes() {
			steps = append(steps, c.nodeStep(node))
		}
	}
	if whole := c.tenantStep(); len(whole.Risks) > 0 {
		steps = append(steps, whole)
	}
	for _, step := range steps {
		if len(step.Changes)+len(step.Risks)+len(step.Notes) > 0 {
			p.Steps = append(p.Steps, step)
		} else {
			p.Unchanged++
		}
	}
	slices.SortStableFunc(p.Steps, func(a, b Step) int { return cmp.Compare(a.Subject, b.Subject) })
	return p
}

func (s *Step) risk(reason names.Reason, format string, args ...any) {
	s.Risks = append(s.Risks, desired.Causef(reason, format, args...))
}

func (c Candidate) tenantStep() Step {
	step := Step{Subject: "Tenant"}
	if len(c.Inventory.Nodes()) > 0 && !c.hasVM(nil) {
		step.risk(names.NoVMs, "no VM in the namespace %s has the labels %s; set vms.namespace or vms.labels",
			c.Policy.VMs.Namespace, labels.Set(c.Policy.VMs.Labels))
	}
	unadopted := func(twin *corev1.Service) bool { return c.Keeps(twin) && twin.Labels[names.InstanceLabel] == "" }
	if c.Twins && !c.HasLease && slices.ContainsFunc(c.NamespaceTwins, unadopted) {
		step.risk(names.NoLease, "it has another controller's twins but no Lease %s, "+
			"so kvfleet does not stand by for it; stop that controller before kvfleet starts", names.KCCMLease)
	}
	return step
}

// hasVM reports whether one of the tenant's VMIs also has these labels.
func (c Candidate) hasVM(selector map[string]string) bool {
	return slices.ContainsFunc(c.VMIs, func(vmi *model.VMI) bool {
		return c.Owns(vmi.Key, vmi.Labels) && labels.SelectorFromSet(selector).Matches(labels.Set(vmi.Labels))
	})
}

// strayStep is for a twin that none of the tenant's Services wants.
func (c Candidate) strayStep(twin *corev1.Service) (step Step, concerned bool) {
	origin, _ := names.OriginOf(twin)
	step.Subject = "Service " + origin.Service.String()
	released := c.Keeps(twin) && c.Twins
	addresses := cmp.Or(strings.Join(desired.Addresses(twin.Status.LoadBalancer.Ingress), ", "), "<none>")
	const unwanted = "no Service with node ports wants this twin, so it is "
	switch {
	case released && twinplan.End(c.Tenant, twin, nil, time.Now()).Parked != nil:
		step.risk(names.Orphan, unwanted+"parked, and its address %s stops answering", addresses)
	case released:
		step.Changes = []diff.Difference{{Object: "Service/" + twin.Name, Field: diff.Existence, Written: "present"}}
		step.risk(names.Orphan, unwanted+"released, and with it the address %s", addresses)
	case origin.InfraID.Name == defaultClusterName && c.ID.Name != defaultClusterName:
		step.risk(names.WrongClusterName, "the twin %s has the default cluster name %q, so it may be this tenant's "+
			"or a neighbour's; label it with its own, or delete it", twin.Name, defaultClusterName)
	}
	return step, len(step.Risks) > 0
}

func (c Candidate) nodeStep(node *model.Node) Step {
	step, plan := Step{Subject: "Node " + node.Name}, nodeplan.Compute(c.Tenant, node, nil)
	object := "Node/" + node.Name
	if plan.Delete {
		step.Changes = []diff.Difference{{Object: object, Field: diff.Existence, Written: "present"}}
		step.risk(names.NodeDeleted, "it is not ready, and the namespace %s has no VM %s",
			c.Policy.VMs.Namespace, node.NotedVM())
		return step
	}
	step.Changes = diff.Compare(object, diff.NodeFields(node), diff.NodeFields(&plan.Node))
	lost := func(a corev1.NodeAddress) bool { return !slices.Contains(plan.Node.Addresses, a) }
	if i := slices.IndexFunc(node.Addresses, lost); i >= 0 {
		step.risk(names.NodeAddressChanges, "it loses the address %s; check vms.network", node.Addresses[i].Address)
	}
	if plan.Problem.Exists() {
		step.Notes = append(step.Notes, plan.Problem)
	}
	return step
}
