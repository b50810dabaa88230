package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// LeftOut is a VM that gets no traffic, or a Node with pods that is none of the tenant's VMs.
type LeftOut struct {
	VM   string `json:"vm,omitempty"`
	Node string `json:"node,omitempty"`
	desired.Cause
	Pods []Pod `json:"pods,omitempty"`
}

// skips returns the controller's reasons: from its own code if the tenant is in reach, and otherwise from
// the tenant's report.
func (s Subject) skips(plan sliceplan.Plan) (skips []sliceplan.Skip) {
	if published := s.published(); published != nil {
		skips = slices.Clone(published.LeftOut)
	} else {
		for _, family := range plan.Families {
			skips = append(skips, family.Skips...)
		}
	}
	for i, skip := range skips {
		skips[i] = s.refine(skip)
	}
	return skips
}

// refine adds the VM to a skip. For a Node that matches no VM it says more than a tenant may be told.
func (s Subject) refine(skip sliceplan.Skip) sliceplan.Skip {
	skip.VM = cmp.Or(skip.VM, s.vmOf(skip.Node))
	if skip.VM == "" && skip.Node != "" {
		if better := s.whyNoVM(skip.Node); better.VM != "" {
			skip.VM, skip.Cause = better.VM, better.Cause
		}
	}
	return skip
}

// whyNoVM is for a Node that matches none of the tenant's VMIs.
func (s Subject) whyNoVM(node string) sliceplan.Skip {
	candidates := []string{node}
	if known := s.Inventory.Node(node); known != nil {
		candidates = known.VMNames()
	}
	for _, name := range candidates {
		if why := s.whyNoVMI(name); why.Exists() {
			return sliceplan.Skip{Node: node, VM: name, Cause: why}
		}
	}
	notFound := desired.Causef(names.VMNotFound, "Node %s matches none of the cluster's VMs", node)
	return sliceplan.Skip{Node: node, Cause: notFound}
}

// whyNoVMI is for a name that none of the tenant's VMIs has. It says nothing of another tenant's VM.
func (s Subject) whyNoVMI(name string) desired.Cause {
	vm, vmi := s.Inventory.VM(name), s.Inventory.VMI(name)
	own := vm != nil && s.Owns(vm.Key, vm.Labels)
	if vmi != nil {
		hasNoTenant := len(model.Pick(vmi.Labels, slices.Collect(maps.Keys(s.Policy.VMs.Labels)))) == 0
		if own || hasNoTenant {
			return desired.Causef(names.VMNotLabelled, "the VirtualMachineInstance %s does not count as the tenant's%s",
				name, missingLabel(s.Policy.VMs.Labels, vmi.Labels))
		}
	}
	if own {
		return desired.Causef(names.VMNotRunning, "VM %s is stopped", name)
	}
	return desired.Cause{}
}

// leftOut gives the controller's reasons, and then one for each other VM of the tenant that has no route.
func (s Subject) leftOut(routes []Route, plan sliceplan.Plan, pods map[string][]Pod) []LeftOut {
	left, listed := []LeftOut{}, map[string]bool{}
	add := func(vm, node string, why desired.Cause) {
		same := func(l LeftOut) bool { return l.VM == vm && l.Node == node && l.Cause == why }
		if !slices.ContainsFunc(left, same) {
			left = append(left, LeftOut{VM: vm, Node: node, Cause: why, Pods: pods[vm]})
			listed[vm] = true
		}
	}
	for _, route := range routes {
		listed[route.VM] = true
	}
	for _, skip := range s.skips(plan) {
		add(skip.VM, skip.Node, skip.Cause)
	}
	for _, family := range plan.Families {
		for _, e := range family.Endpoints {
			if !listed[e.VM] {
				add(e.VM, "", desired.Causef(names.NotWritten, "it should be an endpoint, and no slice names it yet"))
			}
		}
	}
	for _, vmi := range s.VMIs {
		switch {
		case !s.Owns(vmi.Key, vmi.Labels) || listed[vmi.Key.Name]:
		case vmi.Running:
			add(vmi.Key.Name, "", s.whyNoRoute(vmi))
		default:
			add(vmi.Key.Name, "", desired.Causef(names.VMNotRunning, "VM %s is not running", vmi.Key.Name))
		}
	}
	for _, vm := range s.VMs {
		if s.Owns(vm.Key, vm.Labels) && !listed[vm.Key.Name] {
			add(vm.Key.Name, "", s.whyNoVMI(vm.Key.Name))
		}
	}
	slices.SortStableFunc(left, func(a, b LeftOut) int {
		return cmp.Or(cmp.Compare(a.VM, b.VM), cmp.Compare(a.Node, b.Node))
	})
	return left
}

// whyNoRoute is for a running VM that is neither an endpoint nor skipped.
func (s Subject) whyNoRoute(vmi *model.VMI) desired.Cause {
	switch {
	case s.Twin == nil:
		return desired.Causef(names.NotWritten, "there is no load balancer")
	case len(s.Twin.Spec.Selector) > 0:
		return desired.Causef(names.NotSelected, "the selector finds no launcher Pod of VM %s%s",
			vmi.Key.Name, missingLabel(s.Twin.Spec.Selector, vmi.Labels))
	case s.Service == nil && s.reportIsComplete() && slices.ContainsFunc(s.Written, s.Manages):
		if s.twinIsLocal() || s.Policy.Services.ForceClusterPolicy {
			return desired.Causef(names.NoPod, "the controller reports no pod of the Service on it")
		}
		return desired.Causef(names.NoNode, "the controller reports no Node in it")
	case s.Service == nil:
		return desired.Causef(names.NotWritten, "no slice names it; why cannot be told without the tenant's Service")
	case s.Backends() == policy.External:
		return desired.Causef(names.NotWritten,
			"the policy leaves the slices to another controller, which does not name it")
	case len(s.nodesByVM[vmi.Key.Name]) == 0:
		return desired.Causef(names.NoNode, "it is not a Node of the tenant")
	default:
		return desired.Causef(names.NoPod, "it holds no pod of the Service")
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
