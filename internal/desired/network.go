package desired

import (
	"net/netip"

	"github.com/kvfleet/kvfleet/internal/model"
)

// InfraNetwork says who uses an address in the infra cluster, in any namespace and on any network.
type InfraNetwork interface {
	// VMIsAt returns the running VMIs that have ip among their addresses, or that a slice names at ip.
	VMIsAt(ip netip.Addr) []*model.VMI
	// LaunchersAt returns the launcher Pods that have ip.
	LaunchersAt(ip netip.Addr) []*model.Launcher
	// LaunchersOf returns the VMI's launcher Pods that have an address and have not ended.
	LaunchersOf(vmi *model.VMI) []*model.Launcher
	// LauncherHas reports whether a launcher Pod of the VMI has ip.
	LauncherHas(vmi *model.VMI, ip netip.Addr) bool
	// Published reports whether a slice names the VMI at ip. It need not know the addresses of masquerading
	// launchers, which nobody can dispute.
	Published(vmi *model.VMI, ip netip.Addr) bool
	// IsInfraAddress reports whether an infra Node or a twin has ip.
	IsInfraAddress(ip netip.Addr) bool
	// InInfraRange reports whether ip is in a pod range or a Service range of the infra cluster.
	InInfraRange(ip netip.Addr) bool
	// DataPlaneIn returns what handles the Services of an infra namespace.
	DataPlaneIn(namespace string) model.DataPlane
}
