package twinplan

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/text"
)

// Usage is an amount of what a tenant's quotas limit.
type Usage struct{ Twins, NodePorts int }

func (u Usage) isPositive() bool { return u.Twins > 0 || u.NodePorts > 0 }

func (u Usage) without(twin *corev1.Service) Usage {
	return Usage{Twins: u.Twins - 1, NodePorts: u.NodePorts - model.CountNodePorts(twin)}
}

// OverQuota reports whether the plan can change when another twin of the tenant shrinks or is released.
func (p Plan) OverQuota() bool {
	return p.Refusal.Reason == names.TooManyLoadBalancers || p.Refusal.Reason == names.TooManyNodePorts
}

func maxTwins(t desired.Tenant) int {
	return min(t.Policy.Services.MaxLoadBalancers, t.Policy.Limits.Services)
}

// admitNewTwin refuses a new twin that does not fit into the tenant's quotas, even with parked twins released.
func (p *Plan) admitNewTwin(v desired.View) {
	needed := model.CountNodePorts(p.Twin)
	released, missing := makeRoomInQuotas(v, Usage{Twins: 1, NodePorts: needed})
	switch {
	case missing.Twins > 0:
		p.Refusal = desired.Causef(names.TooManyLoadBalancers, "the cluster has reached its limit of %d load "+
			"balancers; delete one, or ask the operator for more", maxTwins(v.Tenant))
	case missing.NodePorts > 0:
		p.Refusal = tooManyNodePorts(v, fmt.Sprintf("this one needs %d", needed))
	default:
		p.EndFirst = released
	}
}

// limitGrowth leaves out the changes to the view's twin that need more node ports than the tenant may have.
// All other changes are made, and what the twin already has stays.
func (p *Plan) limitGrowth(v desired.View) {
	have, want := v.Twin, p.Twin
	excess := func() int {
		growth := model.CountNodePorts(want) - model.CountNodePorts(have)
		_, missing := makeRoomInQuotas(v, Usage{NodePorts: growth})
		return missing.NodePorts
	}
	var leftOut []string
	if excess() > 0 && allocatesNodePorts(want) && !allocatesNodePorts(have) {
		want.Spec.AllocateLoadBalancerNodePorts = have.Spec.AllocateLoadBalancerNodePorts
	}
	if excess() > 0 && allocatesNodePorts(want) {
		leftOut = dropNewPorts(want, have, excess())
	}
	becomesLocal := want.Spec.ExternalTrafficPolicy == localPolicy && have.Spec.ExternalTrafficPolicy != localPolicy
	if becomesLocal && excess() > 0 {
		useClusterPolicy(want) // Local takes a node port for health checks
		leftOut = append(leftOut, "externalTrafficPolicy Local")
	}
	if len(leftOut) > 0 && !p.Refusal.Exists() {
		p.Refusal = tooManyNodePorts(v, "so this one is served without "+text.List(leftOut, 5))
	}
	p.EndFirst, _ = makeRoomInQuotas(v, Usage{NodePorts: model.CountNodePorts(want) - model.CountNodePorts(have)})
}

func allocatesNodePorts(twin *corev1.Service) bool {
	return twin.Spec.AllocateLoadBalancerNodePorts == nil || *twin.Spec.AllocateLoadBalancerNodePorts
}

// dropNewPorts removes from want the last count ports that have lacks, and names them. One port always stays.
func dropNewPorts(want, have *corev1.Service, count int) (dropped []string) {
	existing := map[portKey]bool{}
	for _, port := range have.Spec.Ports {
		existing[keyOf(port)] = true
	}
	ports := want.Spec.Ports
	for i := len(ports) - 1; i >= 0 && len(dropped) < count && len(ports) > 1; i-- {
		if !existing[keyOf(ports[i])] {
			dropped = append(dropped, fmt.Sprint("port ", ports[i].Port))
			ports = slices.Delete(ports, i, i+1)
		}
	}
	want.Spec.Ports = ports
	slices.Reverse(dropped)
	return dropped
}

func tooManyNodePorts(v desired.View, detail string) desired.Cause {
	return desired.Causef(names.TooManyNodePorts, "the cluster's load balancers may take %d node ports of the infra "+
		"cluster (one for each port, and one for externalTrafficPolicy Local), and too few are left: %s; "+
		"remove ports, or ask the operator for more", v.Policy.Services.MaxNodePorts, detail)
}

// makeRoomInQuotas returns the parked twins to release so that the tenant can grow by this much. If releasing
// all of them would not be enough, it returns none, and missing is what would still be over the quotas.
func makeRoomInQuotas(v desired.View, growth Usage) (released []Ending, missing Usage) {
	var excess Usage
	if growth.Twins > 0 {
		excess.Twins = v.TwinCount + growth.Twins - maxTwins(v.Tenant)
	}
	if growth.NodePorts > 0 {
		excess.NodePorts = v.NodePortCount + growth.NodePorts - v.Policy.Services.MaxNodePorts
	}
	if !excess.isPositive() {
		return nil, Usage{}
	}
	parked := v.Inventory.ParkedTwins()
	for _, twin := range parked {
		// The view counts these too, but they are already being released, or are another installation's.
		if twin.DeletionTimestamp != nil || !v.Parks(twin) {
			excess = excess.without(twin)
		}
	}
	chosen, missing := chooseToFree(expendable(v.Tenant, parked), excess)
	return giveWay(chosen, "another Service of its cluster needs its place within the cluster's limits"), missing
}

// chooseToFree returns the first candidates that together free the amount, or none and what they cannot free.
func chooseToFree(candidates []*corev1.Service, amount Usage) (chosen []*corev1.Service, missing Usage) {
	for _, twin := range candidates {
		freesNodePorts := amount.NodePorts > 0 && model.CountNodePorts(twin) > 0
		if amount.Twins > 0 || freesNodePorts {
			chosen, amount = append(chosen, twin), amount.without(twin)
		}
	}
	if amount.isPositive() {
		return nil, amount
	}
	return chosen, Usage{}
}
