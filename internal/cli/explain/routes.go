package explain

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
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
	// MissingPorts are the twin's ports whose traffic the endpoint does not take.
	MissingPorts []string `json:"missingPorts,omitempty"`
	// Hold is why the controller keeps new connections from the endpoint, if it does.
	Hold desired.Cause `json:"hold,omitzero"`
	// Note says why the endpoint takes no new connections, or may not answer them.
	Note desired.Cause `json:"note,omitzero"`
}

// Pod is one endpoint of a tenant Service.
type Pod struct {
	Name    string       `json:"name,omitempty"`
	Address string       `json:"address"`
	Health  model.Health `json:"health"`

	family discoveryv1.AddressType
}

func (s Subject) podsByVM() map[string][]Pod {
	byVM := map[string][]Pod{}
	for _, slice := range s.PodSlices {
		for _, e := range slice.Endpoints {
			vm := s.vmOf(ptr.Deref(e.NodeName, ""))
			if vm == "" || len(e.Addresses) == 0 {
				continue
			}
			pod := Pod{Address: e.Addresses[0], Health: model.HealthOf(e.Conditions), family: slice.AddressType}
			if e.TargetRef != nil {
				pod.Name = e.TargetRef.Name
			}
			byVM[vm] = append(byVM[vm], pod)
		}
	}
	for _, pods := range byVM {
		slices.SortFunc(pods, func(a, b Pod) int {
			return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Address, b.Address))
		})
	}
	return byVM
}

func (s Subject) routes(plan sliceplan.Plan, pods map[string][]Pod) []Route {
	notes := map[string]desired.Cause{}
	for _, family := range plan.Families {
		for _, note := range family.Notes {
			notes[note.VM] = note.Cause
		}
	}
	routes := []Route{}
	for _, slice := range s.Written {
		holds, missingPorts := sliceplan.StoredHolds(slice), s.portsMissingFrom(slice)
		for i := range slice.Endpoints {
			e := sliceplan.ReadEndpoint(&slice.Endpoints[i])
			route := Route{
				Family: slice.AddressType, Host: e.Host, VM: s.vmAt(e), Address: e.Address.String(),
				Health: model.HealthOf(slice.Endpoints[i].Conditions), Manager: diff.Manager(slice),
				MissingPorts: missingPorts, Hold: holds[e.VM],
			}
			route.Pods = filter(pods[route.VM], func(p Pod) bool { return p.family == route.Family })
			route.Note = cmp.Or(s.hostFault(route.Host), s.vmFault(route.VM), route.Hold, notes[route.VM])
			routes = append(routes, route)
		}
	}
	slices.SortStableFunc(routes, func(a, b Route) int {
		return cmp.Or(
			cmp.Compare(a.Family, b.Family),
			cmp.Compare(a.Host, b.Host),
			cmp.Compare(a.VM, b.VM),
			cmp.Compare(a.Address, b.Address),
		)
	})
	return routes
}

// portsMissingFrom matches a slice's ports to the twin's by name, as kube-proxy does.
func (s Subject) portsMissingFrom(slice *discoveryv1.EndpointSlice) (missing []string) {
	if s.Twin == nil {
		return nil
	}
	for _, port := range s.Twin.Spec.Ports {
		hasName := func(listed discoveryv1.EndpointPort) bool { return ptr.Deref(listed.Name, "") == port.Name }
		if !slices.ContainsFunc(slice.Ports, hasName) {
			missing = append(missing, portName(port))
		}
	}
	return missing
}

func portName(port corev1.ServicePort) string { return cmp.Or(port.Name, strconv.Itoa(int(port.Port))) }

// vmAt returns the VM of an endpoint. It goes by the address if another controller wrote the endpoint.
func (s Subject) vmAt(e sliceplan.Endpoint) string {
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
	reportsIt := slices.ContainsFunc(vmi.Networks, func(n model.Network) bool { return n.Has(ip) })
	return reportsIt || s.Inventory.LauncherHas(vmi, ip)
}
