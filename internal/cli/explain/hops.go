package explain

import "github.com/kvfleet/kvfleet/internal/names"

// Hop is the part of the path at which a problem lies.
type Hop string

// The hops, from the client to the pod. ControllerHop stands for all that is not on the path.
const (
	SourceRangeHop Hop = "source range"
	AddressHop     Hop = "address"
	HostHop        Hop = "host"
	VMHop          Hop = "VM"
	NodeHop        Hop = "Node"
	PodHop         Hop = "pod"
	ControllerHop  Hop = "controller"
)

// HopOf returns the hop at which a problem with this reason lies.
func HopOf(reason names.Reason) Hop {
	switch reason {
	case names.ClientNotAllowed:
		return SourceRangeHop
	case names.AddressPending, names.AllocationFailed, names.AddressNotAllowed, names.PoolNotAllowed,
		names.TooManyLoadBalancers, names.NoNodePorts, names.InvalidService, names.InfraQuotaExceeded,
		names.PlacementKept, names.NotAnnounced, names.WrongFamily, names.ClassNotServed,
		names.TooManyNodePorts, names.PoolNotSupported, names.AddressMismatch, names.AddressConflict:
		return AddressHop
	case names.HostNotReady, names.HostWithoutEndpoint:
		return HostHop
	case names.VMUnreadable, names.VMNotRunning, names.VMNotLabelled, names.VMHasNoAddress,
		names.VMAddressNotAllowed, names.VMAddressConflict, names.VMPaused, names.VMStatusInvalid,
		names.VMLauncherMissing, names.EndpointsSkipped, names.EndpointsKept, names.NotSelected,
		names.VMNotReady, names.VMSilent, names.PortNotForwarded:
		return VMHop
	case names.NodeNotReady, names.NodeExcluded, names.VMNotFound, names.PodWithoutNode, names.NodePortsClosed:
		return NodeHop
	case names.NoEndpoints, names.PodsNotReady, names.BlackHole:
		return PodHop
	default:
		return ControllerHop
	}
}
