package explain

import (
	"cmp"
	"net/netip"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/diff"
	"github.com/kvfleet/kvfleet/pkg/internal/model"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
)

// Route is one endpoint of a twin.
type Route struct {
	Family discoveryv1.AddressType `json:"family"`
	// Host is the infra node.
	Host string `json:"host"`
	// VM is empty if the address is of none of the tenant's VMs.
	VM      string       `json:"vm"`
	Address string       `json:"address"`
	Health  model.Health `json:"health"`
	Manager string       `json:"manager"`
	Pods    []Pod        `json:"pods,omitempty"`
}

// Pod is one endpoint of a tenant Service.
type Pod struct {
	Name    string       `json:"name,omitempty"`
	Address string       `json:"address"`
	Health  model.Health `json:"health"`

	family discoveryv1.AddressType
}

// LeftOut is a VM that gets no traffic, or a Node with pods that is none of the tenant's VMs.
type LeftOut struct {
	VM   string `json:"vm,omitempty"`
	Node string `json:"node,omitempty"`
	desired.Finding
	Pods []Pod `json:"pods,omitempty"`
}

func (s Subject) podsByVM() map[string][]Pod {
	byVM := map[string][]Pod{}
	for _, slice := range s.PodSlices {
		for _, e := range slice.Endpoints {
			if vm := s.vmOf(ptr.Deref(e.NodeName, "")); vm != "" && len(e.Addresses) > 0 {
				pod := Pod{Address: e.Addresses[0], Health: model.HealthOf(e.Conditions), family: slice.AddressType}
				if e.TargetRef != nil {
					pod.Name = e.TargetRef.Name
				}
				byVM[vm] = append(byVM[vm], pod)
			}
		}
	}
	for _, pods := range byVM {
		slices.SortFunc(pods, func(a, b Pod) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Address, b.Address)) })
	}
	return byVM
}

func (s Subject) routes(pods map[string][]Pod) []Route {
	routes := []Route{}
	for _, slice := range s.Written {
		for i := range slice.Endpoints {
			e := desired.ReadEndpoint(&slice.Endpoints[i])
			route := Route{
				Family: slice.AddressType, Host: e.Host, VM: s.vmAt(e), Address: e.Address.String(),
				Health: model.HealthOf(slice.Endpoints[i].Conditions), Manager: diff.Manager(slice),
			}
			route.Pods = slices.DeleteFunc(slices.Clone(pods[route.VM]), func(p Pod) bool { return p.family != route.Family })
			routes = append(routes, route)
		}
	}
	slices.SortStableFunc(routes, func(a, b Route) int {
		return cmp.Or(cmp.Compare(a.Family, b.Family), cmp.Compare(a.Host, b.Host), cmp.Compare(a.VM, b.VM), cmp.Compare(a.Address, b.Address))
	})
	return routes
}

// vmAt goes by the address where the entry is a selector's or another controller's.
func (s Subject) vmAt(e desired.Endpoint) string {
	if vmi := s.OwnVMI(e.VM); vmi != nil && vmi.UID == e.UID {
		return e.VM
	}
	for _, vmi := range s.VMIs {
		if s.Owns(vmi.Key, vmi.Labels) && s.answersAt(vmi, e.Address) {
			return vmi.Key.Name
		}
	}
	return ""
}

func (s Subject) answersAt(vmi *model.VMI, ip netip.Addr) bool {
	return slices.ContainsFunc(vmi.Networks, func(n model.Network) bool { return n.Has(ip) }) || s.Inventory.LauncherHas(vmi, ip)
}

// leftOut gives the core's reasons, and then one for each other VM of the tenant that has no route.
func (s Subject) leftOut(routes []Route, plan desired.SlicePlan, pods map[string][]Pod) []LeftOut {
	left, settled := []LeftOut{}, map[string]bool{}
	add := func(vm, node string, why desired.Finding) {
		if !slices.ContainsFunc(left, func(l LeftOut) bool { return l.VM == vm && l.Node == node && l.Finding == why }) {
			left, settled[vm] = append(left, LeftOut{VM: vm, Node: node, Finding: why, Pods: pods[vm]}), true
		}
	}
	for _, route := range routes {
		settled[route.VM] = true
	}
	for _, family := range plan.Families {
		for _, skip := range family.Skips {
			add(cmp.Or(skip.VM, s.vmOf(skip.Node)), skip.Node, skip.Finding)
		}
		for _, e := range family.Endpoints {
			if !settled[e.VM] {
				add(e.VM, "", desired.Findingf(names.NotWritten, "it should be an endpoint, and no slice names it yet"))
			}
		}
	}
	for _, vmi := range s.VMIs {
		switch {
		case !s.Owns(vmi.Key, vmi.Labels) || settled[vmi.Key.Name]:
		case vmi.Running:
			add(vmi.Key.Name, "", s.whyNoRoute(vmi))
		default:
			add(vmi.Key.Name, "", desired.Findingf(names.VMNotRunning, "it is not running"))
		}
	}
	for _, vm := range s.VMs {
		if s.Owns(vm.Key, vm.Labels) && !settled[vm.Key.Name] {
			add(vm.Key.Name, "", desired.Findingf(names.VMNotRunning, "it is stopped"))
		}
	}
	slices.SortStableFunc(left, func(a, b LeftOut) int { return cmp.Or(cmp.Compare(a.VM, b.VM), cmp.Compare(a.Node, b.Node)) })
	return left
}
