package model

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/names"
)

// Node is a tenant's Node.
type Node struct {
	Name       string
	UID        types.UID
	ProviderID string
	InstanceID string
	// SystemUUID is in lower case.
	SystemUUID string
	// BootID changes each time that the guest boots.
	BootID string
	// ProvidedIPs is what the kubelet was given as --node-ip.
	ProvidedIPs string
	// Ready is empty while the Node has no such condition.
	Ready corev1.ConditionStatus
	// Excluded Nodes have asked not to be behind load balancers.
	Excluded bool
	// Labels are only those that kvfleet keeps in step.
	Labels    map[string]string
	Taints    []corev1.Taint
	Addresses []corev1.NodeAddress
}

// NewNode keeps the labels named in syncedLabels, and takes over parts of n.
func NewNode(n *corev1.Node, syncedLabels []string) *Node {
	node := &Node{
		Name:        n.Name,
		UID:         n.UID,
		ProviderID:  n.Spec.ProviderID,
		InstanceID:  n.Labels[names.InstanceIDLabel],
		SystemUUID:  strings.ToLower(n.Status.NodeInfo.SystemUUID),
		BootID:      n.Status.NodeInfo.BootID,
		ProvidedIPs: n.Annotations[names.ProvidedIPAnnotation],
		Labels:      Pick(n.Labels, syncedLabels),
		Taints:      n.Spec.Taints,
		Addresses:   n.Status.Addresses,
	}
	value, labelled := n.Labels[corev1.LabelNodeExcludeBalancers]
	excluded, err := strconv.ParseBool(value) // kubeadm leaves the value empty
	node.Excluded = labelled && (excluded || err != nil) || node.Tainted(names.AutoscalerTaint)
	for _, c := range n.Status.Conditions {
		if c.Type == corev1.NodeReady {
			node.Ready = c.Status
		}
	}
	return node
}

// Tainted reports whether the Node has a taint with this key.
func (n *Node) Tainted(key string) bool {
	return slices.ContainsFunc(n.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

// ProviderVM returns the VM that a kubevirt:// providerID names, or "".
func (n *Node) ProviderVM() string {
	if name, ours := strings.CutPrefix(n.ProviderID, names.ProviderIDPrefix); ours {
		return name
	}
	return ""
}

// VMNames returns the names that the Node's VMI may have, best first.
func (n *Node) VMNames() []string {
	return slices.DeleteFunc(slices.Compact([]string{n.ProviderVM(), n.InstanceID, n.Name}), func(name string) bool { return name == "" })
}

// VMKeys returns VMNames and the systemUUID: all by which a change of a VMI finds the Node.
func (n *Node) VMKeys() []string {
	if n.SystemUUID == "" {
		return n.VMNames()
	}
	return append(n.VMNames(), n.SystemUUID)
}

// Provided returns the usable addresses that the kubelet was given. A nil Node has none.
func (n *Node) Provided() (ips []netip.Addr) {
	if n == nil {
		return nil
	}
	for field := range strings.SplitSeq(n.ProvidedIPs, ",") {
		if ip, usable := ParseAddress(strings.TrimSpace(field)); usable && len(ips) < 2 { // a kubelet takes one of each family
			ips = append(ips, ip)
		}
	}
	return ips
}

// InternalIP returns the Node's first usable address of the family, or the zero address.
func (n *Node) InternalIP(family corev1.IPFamily) netip.Addr {
	if n == nil {
		return netip.Addr{}
	}
	for _, address := range n.Addresses {
		if address.Type == corev1.NodeInternalIP {
			if ip, usable := ParseAddress(address.Address); usable && FamilyOf(ip) == family {
				return ip
			}
		}
	}
	return netip.Addr{}
}

// Pick returns the entries of all that have one of the keys, or nil if there are none.
func Pick(all map[string]string, keys []string) (picked map[string]string) {
	for _, key := range keys {
		if value, found := all[key]; found {
			if picked == nil {
				picked = map[string]string{}
			}
			picked[key] = value
		}
	}
	return picked
}

// RoutesLike reports whether the two states of a Node give the same endpoints.
func (n *Node) RoutesLike(other *Node) bool {
	return n.ProviderID == other.ProviderID && n.InstanceID == other.InstanceID && n.SystemUUID == other.SystemUUID &&
		n.ProvidedIPs == other.ProvidedIPs && n.Ready == other.Ready && n.Excluded == other.Excluded &&
		n.BootID == other.BootID
}
