package model

import (
	"encoding/json"
	"maps"
	"slices"
)

// The annotations that OVN-Kubernetes writes, and the words in them.
const (
	ovnPodNetworksAnnotation = "k8s.ovn.org/pod-networks"
	ovnNodeSubnetsAnnotation = "k8s.ovn.org/node-subnets"
	ovnHostCIDRsAnnotation   = "k8s.ovn.org/host-cidrs"
	// ovnDefaultNetwork is the key of the cluster's pod network. It is absent where OVN-Kubernetes only provides
	// secondary networks, and so does not handle Services.
	ovnDefaultNetwork = "default"
	ovnPrimaryRole    = "primary"
	// ovnLockedRole is the role of the cluster's pod network in a Pod whose primary network is user-defined.
	ovnLockedRole = "infrastructure-locked"
)

// DataPlane is what handles the infra cluster's Services, as far as that limits what a twin can do.
type DataPlane uint8

const (
	// OtherDataPlane has no known limit.
	OtherDataPlane DataPlane = iota
	// OVN is OVN-Kubernetes, which ignores loadBalancerSourceRanges.
	OVN
	// OVNUserDefined is OVN-Kubernetes with a primary user-defined network. It also ignores every EndpointSlice
	// but its own copies of those that Kubernetes makes for a selector.
	OVNUserDefined
)

// readOVNNetworks ignores an annotation that is absent or does not parse.
func (l *Launcher) readOVNNetworks(annotation string) {
	var networks map[string]struct {
		Role string   `json:"role"`
		IPs  []string `json:"ip_addresses"`
	}
	if json.Unmarshal([]byte(annotation), &networks) != nil {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(networks)) {
		network := networks[name]
		switch {
		case network.Role == ovnLockedRole:
			l.DataPlane = OVNUserDefined
		case name == ovnDefaultNetwork:
			l.DataPlane = max(l.DataPlane, OVN)
		case network.Role == ovnPrimaryRole:
			l.DataPlane = OVNUserDefined
			l.attach(PodNetworkID, network.IPs)
		}
	}
}

// readOVNAnnotations adds the Node's further addresses and its pod ranges. OVN-Kubernetes allocates those ranges
// itself, and ignores spec.podCIDRs.
func (h *Host) readOVNAnnotations(annotations map[string]string) {
	var addresses []string
	if json.Unmarshal([]byte(annotations[ovnHostCIDRsAnnotation]), &addresses) == nil {
		h.Addresses = AppendAddresses(h.Addresses, addresses...)
	}
	var subnets map[string][]string
	if json.Unmarshal([]byte(annotations[ovnNodeSubnetsAnnotation]), &subnets) != nil {
		return
	}
	if ranges, found := subnets[ovnDefaultNetwork]; found {
		h.DataPlane = OVN
		h.PodRanges = append(h.PodRanges, ParseRanges(ranges)...)
	}
}
