package nodeplan

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/location"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// planAddresses gives the Node the VM's addresses as its InternalIPs, or returns why it cannot. The Node's other
// addresses, such as its Hostname, stay.
func (p *Plan) planAddresses(t desired.Tenant, vmi *model.VMI) desired.Cause {
	var ips []netip.Addr
	var problem desired.Cause
	if p.Node.ProvidedIPs != "" {
		ips, problem = fromProvidedIPs(t, &p.Node, vmi)
	} else {
		ips, problem = fromEachFamily(t, &p.Node, vmi, p.primaryFamily())
	}
	if len(ips) == 0 {
		return problem
	}
	if p.needsAddresses(ips) {
		var addresses []corev1.NodeAddress
		for _, ip := range ips {
			addresses = append(addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip.String()})
		}
		p.Node.Addresses = slices.Concat(addresses, slices.DeleteFunc(slices.Clone(p.Node.Addresses), isInternalIP))
	}
	p.IPs = ips
	return desired.Cause{}
}

func isInternalIP(address corev1.NodeAddress) bool { return address.Type == corev1.NodeInternalIP }

// needsAddresses reports whether ips must be written. Some kubelets write addresses too. To avoid a write loop
// with them, kvfleet answers a change of the VM, and not each change of the Node.
func (p *Plan) needsAddresses(ips []netip.Addr) bool {
	primary := ips[0]
	switch {
	case p.Node.Tainted(names.UninitializedTaint):
		return true
	case !p.Node.InternalIP(model.FamilyOf(primary)).IsValid():
		return true // the Node has lost its address of the primary family
	case p.IPs == nil:
		// The VM may have moved while kvfleet was down. A missing second address may be the kubelet's doing.
		return p.Node.FirstInternalIP() != primary || slices.ContainsFunc(ips, p.hasOtherInternalIP)
	default:
		return !slices.Equal(ips, p.IPs)
	}
}

// hasOtherInternalIP reports whether the Node has an InternalIP of the family of ip that is not ip.
func (p *Plan) hasOtherInternalIP(ip netip.Addr) bool {
	written := p.Node.InternalIP(model.FamilyOf(ip))
	return written.IsValid() && written != ip
}

// primaryFamily returns the family whose address comes first on a Node with no provided IP. Without podCIDRs,
// which some network plugins do not use, the order stays as it was.
func (p *Plan) primaryFamily() corev1.IPFamily {
	switch first := p.Node.FirstInternalIP(); {
	case p.Node.PodFamily != "":
		return p.Node.PodFamily
	case len(p.IPs) > 0:
		return model.FamilyOf(p.IPs[0])
	case first.IsValid():
		return model.FamilyOf(first)
	default:
		return corev1.IPv4Protocol
	}
}

// fromEachFamily returns the VM's address in each family that has one. With none, it returns why an address was
// refused, if one was.
func fromEachFamily(
	t desired.Tenant, node *model.Node, vmi *model.VMI, primary corev1.IPFamily,
) (ips []netip.Addr, problem desired.Cause) {
	families := []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}
	if primary == corev1.IPv6Protocol {
		slices.Reverse(families)
	}
	for _, family := range families {
		ip, cause := location.NodeAddress(t, vmi, family, node)
		if ip.IsValid() {
			ips = append(ips, ip)
		} else if cause.Reason != names.VMHasNoAddress {
			problem = cause
		}
	}
	return ips, problem
}

// fromProvidedIPs returns the VM's address for each one that the kubelet was given. As in Kubernetes, a Node gets
// no address at all if one of them is wrong.
func fromProvidedIPs(t desired.Tenant, node *model.Node, vmi *model.VMI) ([]netip.Addr, desired.Cause) {
	provided := node.Provided()
	if len(provided) == 0 {
		return nil, desired.Causef(names.ProvidedIPMismatch,
			"the kubelet's --node-ip must be one usable address, or one of each IP family, but is %q", node.ProvidedIPs)
	}
	var ips []netip.Addr
	for _, providedIP := range provided {
		ip, problem := addressFor(t, node, vmi, providedIP)
		if !ip.IsValid() {
			return nil, problem
		}
		ips = append(ips, ip)
	}
	return ips, desired.Cause{}
}

// addressFor returns the Node's address for one that its kubelet was given, or why there is none. It is the
// address of the VM's endpoints, unless the kubelet's is on another declared network.
func addressFor(t desired.Tenant, node *model.Node, vmi *model.VMI, provided netip.Addr) (netip.Addr, desired.Cause) {
	network := vmi.Network(t.Policy.VMs.Network)
	for i := range vmi.Networks {
		other := &vmi.Networks[i]
		isLaunchers := other.BehindPod && t.Inventory.LauncherHas(vmi, provided)
		isOnNetwork := isLaunchers || other.Has(provided)
		if other != network && isOnNetwork {
			return provided, desired.Cause{}
		}
	}
	mismatch := desired.Causef(names.ProvidedIPMismatch,
		"the kubelet's --node-ip %s is not an address of VM %s", provided, vmi.Key.Name)
	if network == nil {
		return netip.Addr{}, mismatch
	}
	ip, problem := location.NodeAddress(t, vmi, model.FamilyOf(provided), node)
	if ip == provided || network.Has(provided) || network.IsInner(provided) {
		return ip, problem
	}
	// Behind a Pod, the address that the kubelet was given at boot is gone after the first migration. With a second
	// network, it may instead be an address there that the status no longer lists.
	mayHaveMigrated := network.BehindPod && len(vmi.Networks) == 1 && !node.Tainted(names.UninitializedTaint)
	if mayHaveMigrated && ip.IsValid() {
		return ip, problem
	}
	return netip.Addr{}, mismatch
}
