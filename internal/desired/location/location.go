// Package location finds the host and the address at which a VM answers, and refuses an address that is not
// the VM's own.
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

// Location is where a VM answers. The two fields only ever change together.
type Location struct {
	Host    string
	Address netip.Addr
}

// Exists reports whether there is a location.
func (l Location) Exists() bool { return l.Address.IsValid() }

// Locate returns where a running VMI answers in one IP family. node is the Node in it, and last is
// what a slice says, or a Node's address with no host; either may be unknown. A finding without a
// location says why there is none. A finding with one says why last was kept.
func Locate(t desired.Tenant, vmi *model.VMI, family corev1.IPFamily, node *model.Node, last Location) (Location, desired.Cause) {
	if vmi.Unreadable {
		return last, desired.Causef(names.VMUnreadable, "the state of VM %s cannot be read", vmi.Key.Name)
	}
	s := search{Tenant: t, vmi: vmi, network: vmi.Network(t.Policy.VMs.Network), family: family, node: node, last: last}
	if s.network == nil {
		return Location{}, desired.Causef(names.VMHasNoAddress, "VM %s is not on the network that load balancers use", vmi.Key.Name)
	}
	if s.network.IsInner(last.Address) && !t.Inventory.LauncherHas(vmi, last.Address) {
		s.last = Location{}
	}
	if vmi.Host == "" {
		return s.stay(desired.Causef(names.VMStatusInvalid, "the status of VM %s says that it runs, but not on which host", vmi.Key.Name))
	}
	s.launchers = t.Inventory.LaunchersOf(vmi)
	switch s.launcher = s.currentLauncher(); {
	case s.launcher != nil && s.launcher.Host != vmi.Host:
		return s.stay(desired.Causef(names.VMStatusInvalid, "the status of VM %s names a launcher Pod that is not on its host", vmi.Key.Name))
	case s.launcher == nil && vmi.Migration == model.Arrived && (s.network.BehindPod || vmi.Launcher != ""):
		return s.stay(s.launcherMissing())
	case s.launcher != nil && s.network.BehindPod:
		return s.atLauncher()
	default:
		return s.asReported()
	}
}

// search is one call of Locate.
type search struct {
	desired.Tenant
	vmi     *model.VMI
	network *model.Network
	family  corev1.IPFamily
	node    *model.Node
	last    Location
	// launchers are all of the VMI's, and launcher is the one in which the guest runs, if known.
	launchers []*model.Launcher
	launcher  *model.Launcher
}

// currentLauncher goes by the name that a migration gave, since a host can have two launchers of one
// VMI after a retry or a migration back.
func (s *search) currentLauncher() (best *model.Launcher) {
	reported := func(l *model.Launcher) bool { return slices.ContainsFunc(l.IPs, s.network.Has) }
	for _, l := range s.launchers {
		switch {
		case l.Key.Name == s.vmi.Launcher:
			return l
		case l.Host != s.vmi.Host || s.vmi.Launcher != "":
		case best == nil || cmp.Or(
			desired.TrueFirst(reported(l), reported(best)),
			desired.TrueFirst(l.Has(s.last.Address), best.Has(s.last.Address)),
			desired.TrueFirst(!l.Deleting, !best.Deleting),
			cmp.Compare(best.Created, l.Created),
			cmp.Compare(l.Key.Name, best.Key.Name),
		) < 0:
			best = l
		}
	}
	return best
}

func (s *search) atLauncher() (Location, desired.Cause) {
	for _, ip := range s.launcher.IPs {
		if model.FamilyOf(ip) == s.family {
			return s.at(ip)
		}
	}
	return Location{}, s.noAddress()
}

// asReported takes the address from the VMI's status.
func (s *search) asReported() (Location, desired.Cause) {
	var reported []netip.Addr
	for _, address := range s.network.Addresses {
		if model.FamilyOf(address.IP) == s.family {
			reported = append(reported, address.IP)
		}
	}
	if len(reported) == 0 {
		switch {
		case s.network.Garbled:
			return s.stay(desired.Causef(names.VMStatusInvalid, "the status of VM %s has an address that cannot be parsed", s.vmi.Key.Name))
		case !s.last.Exists():
			return Location{}, s.noAddress()
		}
		reported = append(reported, s.last.Address) // the family has blinked out
	}
	if slices.ContainsFunc(reported, s.stayedBehind) {
		return s.stay(s.launcherMissing())
	}
	slices.SortStableFunc(reported, s.compareAddresses)
	var refusal desired.Cause
	for _, ip := range reported {
		found, why := s.at(ip)
		if found.Exists() {
			return found, why
		}
		refusal = cmp.Or(refusal, why)
	}
	return Location{}, refusal
}

// stayedBehind reports whether ip is that of a Pod which the guest has left. KubeVirt changes the
// host in a VMI's status seconds before the address.
func (s *search) stayedBehind(ip netip.Addr) bool {
	if !s.network.BehindPod {
		return false
	}
	return ip == s.last.Address && s.last.Host != "" && s.last.Host != s.vmi.Host ||
		slices.ContainsFunc(s.launchers, func(l *model.Launcher) bool { return l.Host != s.vmi.Host && l.Has(ip) })
}

// compareAddresses puts first the address least likely to be a floating one, which a guest may list
// before its own and later hand to another.
func (s *search) compareAddresses(a, b netip.Addr) int {
	provided, internal := s.node.Provided(), s.node.InternalIP(s.family)
	inSlice := func(ip netip.Addr) bool { return s.last.Host != "" && s.last.Address == ip }
	return cmp.Or(
		desired.TrueFirst(s.launcher.Has(a), s.launcher.Has(b)),
		desired.TrueFirst(slices.Contains(provided, a), slices.Contains(provided, b)),
		desired.TrueFirst(inSlice(a), inSlice(b)),
		desired.TrueFirst(s.Inventory.Published(s.vmi, a), s.Inventory.Published(s.vmi, b)),
		desired.TrueFirst(a == internal, b == internal),
	)
}

func (s *search) at(ip netip.Addr) (Location, desired.Cause) {
	if refusal := vet(s.Tenant, s.vmi, s.network, ip); refusal.Exists() {
		return Location{}, refusal
	}
	return Location{Host: s.vmi.Host, Address: ip}, desired.Cause{}
}

// stay keeps the last location, unless its address has since become another's.
func (s *search) stay(why desired.Cause) (Location, desired.Cause) {
	if s.last.Exists() {
		if refusal := vet(s.Tenant, s.vmi, s.network, s.last.Address); refusal.Exists() {
			return Location{}, refusal
		}
	}
	return s.last, why
}

func (s *search) noAddress() desired.Cause {
	return desired.Causef(names.VMHasNoAddress, "VM %s has no %s address yet", s.vmi.Key.Name, s.family)
}

func (s *search) launcherMissing() desired.Cause {
	return desired.Causef(names.VMLauncherMissing, "VM %s has moved, but no launcher Pod of its own with an address is known on the new host", s.vmi.Key.Name)
}
