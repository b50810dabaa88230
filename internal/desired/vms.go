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
			return cmp.Or(trueFirst(a.Running, b.Running), cmp.Compare(a.Key.Name, b.Key.Name))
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

// vet refuses an address that the guest may have made up.
func (t Tenant) vet(vmi *model.VMI, network *model.Network, ip netip.Addr) Cause {
	if !t.allows(ip) {
		return Causef(names.VMAddressNotAllowed, "VM %s reports %s, which is outside the ranges allowed for VMs", vmi.Key.Name, ip)
	}
	for _, rival := range t.Inventory.VMIsReporting(network.ID, ip) {
		if rival.UID != vmi.UID && !t.Owns(rival.Key, rival.Labels) && t.outranks(rival, vmi, network.ID, ip) {
			return Causef(names.VMAddressConflict, "VM %s reports %s, which is in use elsewhere", vmi.Key.Name, ip)
		}
	}
	return Cause{}
}

func (t Tenant) allows(ip netip.Addr) bool {
	return len(t.Policy.VMs.CIDRs) == 0 || within(t.Policy.VMs.CIDRs, ip)
}

// outranks reports whether ip is the rival's rather than the VMI's. A VMI whose own launcher Pod has
// the address always keeps it, since private networks overlap. If neither's has, it stays with the one
// that had it first. After a restart that is the one it was published for.
func (t Tenant) outranks(rival, vmi *model.VMI, networkID string, ip netip.Addr) bool {
	switch network := rival.Network(""); {
	case t.Inventory.LauncherHas(vmi, ip):
		return false
	case t.Inventory.LauncherHas(rival, ip):
		return true
	case network != nil && network.ID == networkID && network.BehindPod && len(t.Inventory.LaunchersOf(rival)) > 0:
		return false // the rival is reached at its launcher's address, so its guest made this one up
	}
	return cmp.Or(
		cmp.Compare(claimedSince(rival, networkID, ip), claimedSince(vmi, networkID, ip)),
		trueFirst(t.Inventory.Published(rival, ip), t.Inventory.Published(vmi, ip)),
		cmp.Compare(rival.Created, vmi.Created),
		cmp.Compare(rival.UID, vmi.UID),
	) < 0
}

func claimedSince(vmi *model.VMI, networkID string, ip netip.Addr) int64 {
	for _, network := range vmi.Networks {
		for _, address := range network.Addresses {
			if network.ID == networkID && address.IP == ip {
				return address.Since
			}
		}
	}
	return 0
}

func within(cidrs []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(cidrs, func(cidr netip.Prefix) bool { return cidr.Contains(ip) })
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}
