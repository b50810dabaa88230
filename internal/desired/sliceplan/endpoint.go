package sliceplan

import (
	"net/netip"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// VMIKind is the kind in the targetRef of each endpoint that kvfleet writes.
const VMIKind = "VirtualMachineInstance"

// Endpoint is one VM behind a twin.
type Endpoint struct {
	VM      string
	UID     types.UID
	Host    string
	Address netip.Addr
	// Draining is set when the VM holds only terminating pods.
	Draining bool
	// Held is set while the VM gets no traffic although its pods could take it. The entry stays in its
	// slice, so that the hold can end while the tenant is down.
	Held bool
	// PortGroup is an index into FamilyPlan.PortGroups.
	PortGroup int
}

// Ready reports whether the endpoint takes new connections.
func (e Endpoint) Ready() bool { return !e.Draining && !e.Held }

// ReadEndpoint reads an entry of an infra slice. The VM is empty if kvfleet did not write the entry.
func ReadEndpoint(e *discoveryv1.Endpoint) Endpoint {
	health := model.HealthOf(e.Conditions)
	read := Endpoint{
		Host:     ptr.Deref(e.NodeName, ""),
		Draining: health != model.Ready && ptr.Deref(e.Conditions.Terminating, false),
		Held:     health == model.Unready,
	}
	if len(e.Addresses) > 0 {
		read.Address, _ = netip.ParseAddr(e.Addresses[0]) // the API server has validated it
	}
	if e.TargetRef != nil && e.TargetRef.Kind == VMIKind {
		read.VM, read.UID = e.TargetRef.Name, e.TargetRef.UID
	}
	return read
}

// Skip says why a Node, or the VM under it, is no endpoint or not an ordinary one.
type Skip struct {
	Node string `json:"node,omitempty"`
	VM   string `json:"vm,omitempty"`
	desired.Cause
	// Expected marks a skip as routine whatever its reason, such as that of a worker which has just been removed.
	Expected bool `json:"-"`
}

// Routine reports whether the skip is part of the cluster's usual life, which nobody needs to be warned of.
func (s Skip) Routine() bool {
	switch s.Reason {
	case names.PodsNotReady, names.NodeNotReady:
		return true
	default:
		return s.Expected || holds[holdWith(s.Reason)].routine
	}
}

// Held reports whether the skip is about a VM that stays in its slice and takes no traffic.
func (s Skip) Held() bool { return holdWith(s.Reason) != notHeld }
