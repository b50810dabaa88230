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

// Location is where a VM answers. One write changes both fields, so no slice pairs a new host with an address
// that stayed behind.
type Location struct {
	Host    string
	Address netip.Addr
}

// Exists reports whether there is a location.
func (l Location) Exists() bool { return l.Address.IsValid() }

// Locate returns the endpoint of a running VMI in one IP family. node is the tenant's Node in the VMI, or nil,
// and last is what the twin's slice says now, if anything.
//
// A cause without a location says why there is none. A cause with a location says why last was kept.
func Locate(
	t desired.Tenant, vmi *model.VMI, family corev1.IPFamily, node *model.Node, last Location,
) (Location, desired.Cause) {
	s := search{Tenant: t, vmi: vmi, family: family, node: node, last: last, forEndpoint: true}
	return s.run()
}

// NodeAddress returns the InternalIP of the Node in a running VMI, in one IP family, or why there is none. It
// is the address of the VM's endpoints. The infra cluster sends no traffic to it on the Node's account, so fewer
// addresses are refused.
func NodeAddress(
	t desired.Tenant, vmi *model.VMI, family corev1.IPFamily, node *model.Node,
) (netip.Addr, desired.Cause) {
	s := search{Tenant: t, vmi: vmi, family: family, node: node}
	// An initialised Node keeps its own address while the VMI shows none.
	if !node.Tainted(names.UninitializedTaint) {
		s.last.Address = node.InternalIP(family)
	}
	found, cause := s.run()
	return found.Address, cause
}

// search looks for the address of one VMI in one family.
type search struct {
	desired.Tenant
	vmi    *model.VMI
	family corev1.IPFamily
	node   *model.Node
	// last is the location in use. A Node's has no host.
	last Location
	// forEndpoint is false in a search for a Node's address.
	forEndpoint bool

	// network is the one that the policy chooses among the VMI's.
	network *model.Network
	// launchers are all of the VMI's launcher Pods. current is the one in which the guest runs, or nil if that
	// is not known.
	launchers []*model.Launcher
	current   *model.Launcher
}

func (s *search) run() (Location, desired.Cause) {
	if s.vmi.Unreadable {
		return s.last, s.cause(names.VMUnreadable, "the state of VM %s cannot be read")
	}
	s.network = s.vmi.Network(s.Policy.VMs.Network)
	if s.network == nil {
		return Location{}, s.cause(names.VMHasNoAddress, "VM %s is not on the network that load balancers use")
	}
	s.launchers = s.Inventory.LaunchersOf(s.vmi)
	if s.network.IsInner(s.last.Address) && !s.ownLauncherHas(s.last.Address) {
		s.last = Location{}
	}
	if s.vmi.Host == "" {
		return s.keepLast(s.invalidStatus("says that it runs, but not on which host"))
	}
	s.current = s.currentLauncher()
	needsTargetPod := s.network.BehindPod || s.vmi.Launcher != ""
	switch {
	case s.current == nil && s.vmi.Migration == model.Arrived && needsTargetPod:
		return s.keepLast(s.launcherMissing())
	case s.current == nil:
		return s.fromStatus()
	case s.current.Host != s.vmi.Host:
		return s.keepLast(s.invalidStatus("names a launcher Pod that is not on its host"))
	case s.network.BehindPod:
		return s.fromLauncher()
	default:
		return s.fromStatus()
	}
}

// currentLauncher returns the Pod that the latest migration names, or else the likeliest one on the VMI's host.
// A host can have two launchers of one VMI, after a retry or a migration back.
func (s *search) currentLauncher() *model.Launcher {
	var best *model.Launcher
	for _, launcher := range s.launchers {
		if launcher.Key.Name == s.vmi.Launcher {
			return launcher
		}
		if s.vmi.Launcher != "" || launcher.Host != s.vmi.Host {
			continue
		}
		if best == nil || s.compareLaunchers(launcher, best) < 0 {
			best = launcher
		}
	}
	return best
}

// compareLaunchers puts first the Pod in which the guest more likely runs.
func (s *search) compareLaunchers(a, b *model.Launcher) int {
	inStatus := func(launcher *model.Launcher) bool { return slices.ContainsFunc(launcher.IPs, s.network.Has) }
	return cmp.Or(
		desired.TrueFirst(inStatus(a), inStatus(b)),
		desired.TrueFirst(a.Has(s.last.Address), b.Has(s.last.Address)),
		desired.TrueFirst(!a.Deleting, !b.Deleting),
		cmp.Compare(b.Created, a.Created),
		cmp.Compare(a.Key.Name, b.Key.Name),
	)
}

// fromLauncher takes the address from the status of the launcher Pod.
func (s *search) fromLauncher() (Location, desired.Cause) {
	for _, ip := range s.current.IPs {
		if model.FamilyOf(ip) == s.family {
			return s.firstAccepted([]netip.Addr{ip})
		}
	}
	return Location{}, s.noAddress()
}

// fromStatus takes the address from the status of the VMI.
func (s *search) fromStatus() (Location, desired.Cause) {
	candidates := s.network.AddressesOf(s.family)
	if len(candidates) == 0 {
		if s.network.Garbled {
			return s.keepLast(s.invalidStatus("has an address that cannot be parsed"))
		}
		if !s.last.Exists() {
			return Location{}, s.noAddress()
		}
		// The status has had no address of this family since kvfleet started, so the one in use is kept.
		candidates = []netip.Addr{s.last.Address}
	}
	if slices.ContainsFunc(candidates, s.stayedBehind) {
		return s.keepLast(s.launcherMissing())
	}
	slices.SortStableFunc(candidates, s.compareAddresses)
	return s.firstAccepted(candidates)
}

// stayedBehind reports whether ip belongs to a Pod that the guest has left. KubeVirt changes the host in a VMI's
// status seconds before the address.
func (s *search) stayedBehind(ip netip.Addr) bool {
	if !s.network.BehindPod {
		return false
	}
	// The slice's address is outdated only if the slice names the host that the VM has just left. Any other
	// wrong host is someone's edit, and is repaired.
	justLeft := s.vmi.PreviousHost != "" && s.vmi.PreviousHost != s.vmi.Host
	if justLeft && s.last == (Location{Host: s.vmi.PreviousHost, Address: ip}) {
		return true
	}
	return slices.ContainsFunc(s.launchers, func(l *model.Launcher) bool { return l.Host != s.vmi.Host && l.Has(ip) })
}

// compareAddresses puts first the address that is less likely to be a floating one. A guest may list a floating
// address before its own, and later hand it to another guest.
func (s *search) compareAddresses(a, b netip.Addr) int {
	provided, internal := s.node.Provided(), s.node.InternalIP(s.family)
	inOwnSlice := func(ip netip.Addr) bool { return s.forEndpoint && s.last.Address == ip }
	return cmp.Or(
		desired.TrueFirst(s.current.Has(a), s.current.Has(b)),
		desired.TrueFirst(slices.Contains(provided, a), slices.Contains(provided, b)),
		desired.TrueFirst(inOwnSlice(a), inOwnSlice(b)),
		desired.TrueFirst(s.Inventory.Published(s.vmi, a), s.Inventory.Published(s.vmi, b)),
		desired.TrueFirst(a == internal, b == internal),
	)
}

// firstAccepted returns the first candidate that is not refused, or else why the first one is.
func (s *search) firstAccepted(candidates []netip.Addr) (Location, desired.Cause) {
	var firstRefusal desired.Cause
	for _, ip := range candidates {
		refusal := s.refusalOf(ip)
		if !refusal.Exists() {
			return Location{Host: s.vmi.Host, Address: ip}, desired.Cause{}
		}
		firstRefusal = cmp.Or(firstRefusal, refusal)
	}
	return Location{}, firstRefusal
}

// keepLast returns the last location with the given cause, unless its address must now be refused.
func (s *search) keepLast(cause desired.Cause) (Location, desired.Cause) {
	if s.last.Exists() {
		if refusal := s.refusalOf(s.last.Address); refusal.Exists() {
			return Location{}, refusal
		}
	}
	return s.last, cause
}

// cause puts the name of the VM into format.
func (s *search) cause(reason names.Reason, format string) desired.Cause {
	return desired.Causef(reason, format, s.vmi.Key.Name)
}

func (s *search) invalidStatus(fault string) desired.Cause {
	return desired.Causef(names.VMStatusInvalid, "the status of VM %s %s", s.vmi.Key.Name, fault)
}

func (s *search) noAddress() desired.Cause {
	return desired.Causef(names.VMHasNoAddress, "VM %s has no %s address yet", s.vmi.Key.Name, s.family)
}

func (s *search) launcherMissing() desired.Cause {
	return s.cause(names.VMLauncherMissing,
		"VM %s has moved, but no launcher Pod of its own with an address is known on the new host")
}
