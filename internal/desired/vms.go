package desired

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// OwnVMI returns the tenant's VMI of that name, or nil. Every VMI that becomes an endpoint or a
// Node passes through here or VMIOf, whatever the tenant's objects say.
func (t Tenant) OwnVMI(name string) *model.VMI {
	if vmi := t.Inventory.VMI(name); vmi != nil && t.Owns(vmi.Key, vmi.Labels) {
		return vmi
	}
	return nil
}

// VMIOf returns the tenant's VMI in which the Node runs, or nil. It goes by providerID, then the
// instance-id label, then the Node's name, then the VMI's hostname, then its firmware UUID.
func (t Tenant) VMIOf(nodeName string) *model.VMI {
	node, candidates := t.Inventory.Node(nodeName), []string{nodeName}
	if node != nil {
		candidates = node.VMNames()
	}
	for _, name := range candidates {
		if vmi := t.OwnVMI(name); vmi != nil {
			return vmi
		}
	}
	if named := t.own(t.Inventory.VMIsByHostname(nodeName)); len(named) > 0 {
		return slices.MinFunc(named, func(a, b *model.VMI) int {
			return cmp.Or(TrueFirst(a.Running, b.Running), cmp.Compare(a.Key.Name, b.Key.Name))
		})
	}
	if node == nil || node.SystemUUID == "" {
		return nil
	}
	if alike := t.own(t.Inventory.VMIsByFirmware(node.SystemUUID)); len(alike) == 1 { // VMs made from one template may share it
		return alike[0]
	}
	return nil
}

func (t Tenant) own(vmis []*model.VMI) []*model.VMI {
	return slices.DeleteFunc(vmis, func(vmi *model.VMI) bool { return !t.Owns(vmi.Key, vmi.Labels) })
}

func (t Tenant) AllowsVMAddress(ip netip.Addr) bool {
	return len(t.Policy.VMs.CIDRs) == 0 || Within(t.Policy.VMs.CIDRs, ip)
}

func Within(cidrs []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(cidrs, func(cidr netip.Prefix) bool { return cidr.Contains(ip) })
}

func TrueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

func NoVM(node string) Cause {
	return Causef(names.VMNotFound, "Node %s matches none of the cluster's VMs", node)
}
