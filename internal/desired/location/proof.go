package location

import (
	"cmp"
	"net/netip"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// vet refuses an address that the guest may have made up.
func vet(t desired.Tenant, vmi *model.VMI, network *model.Network, ip netip.Addr) desired.Cause {
	if !t.AllowsVMAddress(ip) {
		return desired.Causef(names.VMAddressNotAllowed, "VM %s reports %s, which is outside the ranges allowed for VMs", vmi.Key.Name, ip)
	}
	for _, rival := range t.Inventory.VMIsReporting(network.ID, ip) {
		if rival.UID != vmi.UID && !t.Owns(rival.Key, rival.Labels) && outranks(t, rival, vmi, network.ID, ip) {
			return desired.Causef(names.VMAddressConflict, "VM %s reports %s, which is in use elsewhere", vmi.Key.Name, ip)
		}
	}
	return desired.Cause{}
}

// outranks reports whether ip is the rival's rather than the VMI's. A VMI whose own launcher Pod has
// the address always keeps it, since private networks overlap. If neither's has, it stays with the one
// that had it first. After a restart that is the one it was published for.
func outranks(t desired.Tenant, rival, vmi *model.VMI, networkID string, ip netip.Addr) bool {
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
		desired.TrueFirst(t.Inventory.Published(rival, ip), t.Inventory.Published(vmi, ip)),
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
