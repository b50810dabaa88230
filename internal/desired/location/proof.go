package location

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// A guest can report any address, and an infra host routes by address, whatever network it was reported on. An
// endpoint at another's address would let the tenant send traffic there, to a port of its choice.

// refusalOf says why the VM must not be given ip. The first rule that applies decides. No message says who else
// has the address.
func (s *search) refusalOf(ip netip.Addr) desired.Cause {
	refuse := func(reason names.Reason, why string) desired.Cause {
		return desired.Causef(reason, "VM %s reports %s, which %s", s.vmi.Key.Name, ip, why)
	}
	switch {
	case !s.AllowsVMAddress(ip):
		return refuse(names.VMAddressNotAllowed, "is outside the ranges allowed for VMs")
	case s.ownLauncherHas(ip):
		// Others may have the same address, since private networks overlap.
		return desired.Cause{}
	case s.provablyAnothers(ip), s.leaseHasPassedOn(ip):
		return refuse(names.VMAddressConflict, "is in use elsewhere")
	case s.alreadyInUse(ip):
		// A suspicion is no reason to cut working traffic, such as that of a guest with a static address.
		return desired.Cause{}
	case s.mustBeLaunchers():
		return refuse(names.VMAddressNotAllowed, "the infra cluster did not assign to it")
	case s.forEndpoint && s.network.ID != model.PodNetworkID && s.Inventory.InInfraRange(ip):
		return refuse(names.VMAddressNotAllowed, "is in a range that the infra cluster uses itself")
	case s.anotherLauncherHas(ip), s.rivalCameFirst(ip):
		return refuse(names.VMAddressConflict, "is in use elsewhere")
	default:
		return desired.Cause{}
	}
}

func (s *search) ownLauncherHas(ip netip.Addr) bool {
	return slices.ContainsFunc(s.launchers, func(launcher *model.Launcher) bool { return launcher.Has(ip) })
}

// provablyAnothers reports whether traffic to ip would reach an infra Node, a twin or another VM. A launcher's
// address on another private network proves nothing. ip must not be that of one of the VM's own launchers.
func (s *search) provablyAnothers(ip netip.Addr) bool {
	if s.forEndpoint && s.Inventory.IsInfraAddress(ip) {
		return true
	}
	return slices.ContainsFunc(s.Inventory.LaunchersAt(ip), func(launcher *model.Launcher) bool {
		routedByHosts := s.forEndpoint && slices.Contains(launcher.IPs, ip)
		return routedByHosts || launcher.HasOn(s.network.ID, ip)
	})
}

// anotherLauncherHas reports whether an endpoint at ip might reach another VM on one of its further networks.
func (s *search) anotherLauncherHas(ip netip.Addr) bool {
	return s.forEndpoint && len(s.Inventory.LaunchersAt(ip)) > 0
}

// alreadyInUse reports whether the slice or the Node has the VM at ip now, or any other slice has.
func (s *search) alreadyInUse(ip netip.Addr) bool {
	return s.last.Address == ip || s.Inventory.Published(s.vmi, ip)
}

// mustBeLaunchers reports whether only an address of one of the VM's launchers counts.
func (s *search) mustBeLaunchers() bool {
	if s.network.BehindPod {
		// The launchers on other hosts say nothing of the address on this one.
		return s.current != nil
	}
	return assignedByInfra(s.network, s.launchers)
}

// assignedByInfra reports whether the launchers of a VM show which addresses it has on the network.
func assignedByInfra(network *model.Network, launchers []*model.Launcher) bool {
	return slices.ContainsFunc(launchers, func(launcher *model.Launcher) bool {
		return network.BehindPod || launcher.HasAddressOn(network.ID)
	})
}

// leaseHasPassedOn reports whether a DHCP server has probably given ip to another VM: this guest no longer
// reports it, its kubelet is silent, and the other guest reports it.
//
// Only the tenant's own replica knows that the Node is silent. It takes the address out of the slices, and every
// replica then sees that the address is free.
func (s *search) leaseHasPassedOn(ip netip.Addr) bool {
	silent := s.node != nil && s.node.Ready == corev1.ConditionUnknown
	if !silent || s.network.Reports(ip) {
		return false
	}
	return slices.ContainsFunc(s.rivalClaims(ip), func(rival claim) bool { return rival.reported })
}

// rivalCameFirst reports whether another VM has a better claim to ip, at which no slice names this VM yet.
func (s *search) rivalCameFirst(ip netip.Addr) bool {
	address, _ := s.network.Find(ip)
	own := claim{vmi: s.vmi, reported: s.network.Reports(ip), since: address.Since}
	return slices.ContainsFunc(s.rivalClaims(ip), func(rival claim) bool {
		// A tenant's guests may hand a floating address to each other, and both report it for a moment.
		if own.reported && s.Owns(rival.vmi.Key, rival.vmi.Labels) {
			return false
		}
		return compareClaims(rival, own) < 0
	})
}

// claim is the evidence that a VM has an address which none of its launchers has.
type claim struct {
	vmi *model.VMI
	// published says that a slice names the VM at the address.
	published bool
	// reported says that the guest reports the address now, and since is when it began to.
	reported bool
	since    int64
}

// compareClaims puts the better claim first. The slices come first, because every replica sees the same ones,
// also after a restart.
func compareClaims(a, b claim) int {
	return cmp.Or(
		desired.TrueFirst(a.published, b.published),
		desired.TrueFirst(a.reported, b.reported),
		cmp.Compare(a.since, b.since),
		cmp.Compare(a.vmi.Created, b.vmi.Created),
		cmp.Compare(a.vmi.UID, b.vmi.UID),
	)
}

// rivalClaims returns the claims of other VMs to ip. Two attachments can be one VLAN, so for an endpoint every
// network counts. For a Node's address only the VM's own network does.
func (s *search) rivalClaims(ip netip.Addr) []claim {
	var claims []claim
	for _, rival := range s.Inventory.VMIsAt(ip) {
		if rival.UID == s.vmi.UID {
			continue
		}
		for i := range rival.Networks {
			network := &rival.Networks[i]
			if !s.forEndpoint && network.ID != s.network.ID {
				continue
			}
			if found := s.claimOf(rival, network, ip); found.published || found.reported {
				claims = append(claims, found)
			}
		}
	}
	return claims
}

func (s *search) claimOf(rival *model.VMI, network *model.Network, ip netip.Addr) claim {
	address, listed := network.Find(ip)
	// A slice that still has an address which the guest has replaced is only late.
	replaced := !listed && len(network.AddressesOf(s.family)) > 0
	madeUp := assignedByInfra(network, s.Inventory.LaunchersOf(rival)) && !s.Inventory.LauncherHas(rival, ip)
	return claim{
		vmi:       rival,
		published: !replaced && s.Inventory.Published(rival, ip),
		reported:  network.Reports(ip) && !madeUp,
		since:     address.Since,
	}
}
