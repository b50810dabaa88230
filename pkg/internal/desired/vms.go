package desired

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/pkg/internal/model"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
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
// instance-id label, then the Node's name, then the VMI's hostname.
func (t Tenant) VMIOf(nodeName string) *model.VMI {
	candidates := []string{nodeName}
	if node := t.Inventory.Node(nodeName); node != nil {
		candidates = node.VMNames()
	}
	for _, name := range candidates {
		if vmi := t.OwnVMI(name); vmi != nil {
			return vmi
		}
	}
	named := slices.DeleteFunc(t.Inventory.VMIsByHostname(nodeName), func(vmi *model.VMI) bool { return !t.Owns(vmi.Key, vmi.Labels) })
	if len(named) == 0 {
		return nil
	}
	return slices.MinFunc(named, func(a, b *model.VMI) int {
		return cmp.Or(trueFirst(a.Running, b.Running), cmp.Compare(a.Key.Name, b.Key.Name))
	})
}

// addressOf returns the address at which a running VMI is reached. If it reports none of that
// family, last stands in, when valid: the address that was written for it before.
func (t Tenant) addressOf(vmi *model.VMI, family corev1.IPFamily, last netip.Addr) (netip.Addr, Finding) {
	network := vmi.Network(t.Policy.VMs.Network)
	if network == nil {
		return netip.Addr{}, Findingf(names.VMHasNoAddress, "VM %s is not on the network that load balancers use", vmi.Key.Name)
	}
	var refusal Finding
	for _, address := range network.Addresses {
		if model.FamilyOf(address.IP) == family {
			if refusal = t.vet(vmi, network, address.IP); !refusal.Exists() {
				return address.IP, refusal
			}
		}
	}
	switch {
	case refusal.Exists():
		return netip.Addr{}, refusal
	case last.IsValid():
		return last, t.vet(vmi, network, last)
	default:
		return netip.Addr{}, Findingf(names.VMHasNoAddress, "VM %s has no %s address yet", vmi.Key.Name, family)
	}
}

// vet refuses an address that the guest may have made up.
func (t Tenant) vet(vmi *model.VMI, network *model.Network, ip netip.Addr) Finding {
	if cidrs := t.Policy.VMs.CIDRs; len(cidrs) > 0 && !within(cidrs, ip) {
		return Findingf(names.VMAddressNotAllowed, "VM %s reports %s, which is outside the ranges allowed for VMs", vmi.Key.Name, ip)
	}
	for _, rival := range t.Inventory.Claimants(network.ID, ip) {
		if !t.Owns(rival.Key, rival.Labels) && t.compareClaims(rival, vmi, network.ID, ip) < 0 {
			return Findingf(names.VMAddressConflict, "VM %s reports %s, which is in use elsewhere", vmi.Key.Name, ip)
		}
	}
	return Finding{}
}

// compareClaims puts first the VMI whose launcher Pod has the address, else the one that had it
// first. After a restart that is the one it was published for.
func (t Tenant) compareClaims(a, b *model.VMI, networkID string, ip netip.Addr) int {
	return cmp.Or(
		trueFirst(t.Inventory.LauncherHas(a, ip), t.Inventory.LauncherHas(b, ip)),
		cmp.Compare(claimedSince(a, networkID, ip), claimedSince(b, networkID, ip)),
		trueFirst(t.Inventory.Published(a, ip), t.Inventory.Published(b, ip)),
		cmp.Compare(a.Created, b.Created),
		cmp.Compare(a.UID, b.UID),
	)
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
