package desired

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// OwnVMI returns the tenant's VMI of that name, or nil. Every VMI that becomes an endpoint or a Node comes from
// here or from VMIOf, so no object of the tenant can name another tenant's VMI.
func (t Tenant) OwnVMI(name string) *model.VMI {
	vmi := t.Inventory.VMI(name)
	if vmi == nil || !t.Owns(vmi.Key, vmi.Labels) {
		return nil
	}
	return vmi
}

// VMIOf returns the tenant's VMI in which the Node runs, or nil. It tries the providerID, the instance-id label,
// the Node's name, the VMI's hostname and the VMI's firmware UUID, in that order.
func (t Tenant) VMIOf(nodeName string) *model.VMI {
	node := t.Inventory.Node(nodeName)
	candidates := []string{nodeName}
	if node != nil {
		candidates = node.VMNames()
	}
	for _, name := range candidates {
		if vmi := t.OwnVMI(name); vmi != nil {
			return vmi
		}
	}
	if byHostname := t.onlyOwn(t.Inventory.VMIsByHostname(nodeName)); len(byHostname) > 0 {
		return slices.MinFunc(byHostname, func(a, b *model.VMI) int {
			return cmp.Or(TrueFirst(a.Running, b.Running), cmp.Compare(a.Key.Name, b.Key.Name))
		})
	}
	if node == nil || node.SystemUUID == "" {
		return nil
	}
	// VMs that were made from one template can share a firmware UUID, which then identifies none of them.
	if byFirmware := t.onlyOwn(t.Inventory.VMIsByFirmware(node.SystemUUID)); len(byFirmware) == 1 {
		return byFirmware[0]
	}
	return nil
}

func (t Tenant) onlyOwn(vmis []*model.VMI) []*model.VMI {
	return slices.DeleteFunc(vmis, func(vmi *model.VMI) bool { return !t.Owns(vmi.Key, vmi.Labels) })
}

// AllowsVMAddress reports whether the policy's vms.cidrs allow ip.
func (t Tenant) AllowsVMAddress(ip netip.Addr) bool {
	return len(t.Policy.VMs.CIDRs) == 0 || Within(t.Policy.VMs.CIDRs, ip)
}

// Within reports whether one of the ranges contains ip.
func Within(cidrs []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(cidrs, func(cidr netip.Prefix) bool { return cidr.Contains(ip) })
}

// TrueFirst is a comparison that sorts true before false.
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

// NoVM is the cause for a Node that matches none of its tenant's VMs.
func NoVM(node string) Cause {
	return Causef(names.VMNotFound, "Node %s matches none of the cluster's VMs", node)
}
