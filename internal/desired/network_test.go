package desired_test

import (
	"maps"
	"net/netip"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
)

// infraNetwork is what the world knows of addresses besides its VMIs, its launchers and the twin's slices.
type infraNetwork struct {
	// otherSlices has, by the name of a VM, the address at which some other twin's slice names it.
	otherSlices    map[string]string
	infraAddresses []string
	infraRanges    []string
	dataPlane      model.DataPlane
}

func (n *infraNetwork) IsInfraAddress(ip netip.Addr) bool {
	return slices.Contains(n.infraAddresses, ip.String())
}

func (n *infraNetwork) InInfraRange(ip netip.Addr) bool {
	return desired.Within(model.ParseRanges(n.infraRanges), ip)
}

func (n *infraNetwork) DataPlaneIn(string) model.DataPlane { return n.dataPlane }

func (w *world) VMIsAt(ip netip.Addr) []*model.VMI {
	return w.vmisWhere(func(vmi *model.VMI) bool {
		inOtherSlice := w.otherSlices != nil && w.otherSlices[vmi.Key.Name] == ip.String()
		hasAddress := inOtherSlice || slices.ContainsFunc(vmi.Networks, func(n model.Network) bool { return n.Has(ip) })
		return vmi.Running && hasAddress
	})
}

func (w *world) LaunchersAt(ip netip.Addr) []*model.Launcher {
	launchers := slices.Collect(maps.Values(w.launchers))
	return slices.DeleteFunc(launchers, func(launcher *model.Launcher) bool { return !launcher.Has(ip) })
}

func (w *world) Published(vmi *model.VMI, ip netip.Addr) bool {
	address := ip.String()
	if w.otherSlices[vmi.Key.Name] == address {
		return true
	}
	return slices.ContainsFunc(w.Written, func(slice *discoveryv1.EndpointSlice) bool {
		return slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool {
			return e.TargetRef != nil && e.TargetRef.UID == vmi.UID && slices.Contains(e.Addresses, address)
		})
	})
}
