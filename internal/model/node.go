package model

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	netutils "k8s.io/utils/net"

	"github.com/kvfleet/kvfleet/internal/names"
)

// VMNoteSeparator ends the name of the VM in a Node's VMNote.
const VMNoteSeparator = "@"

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
	// VMNote is the value of the annotation names.VMAnnotation.
	VMNote string
	// PodFamily is the family of the first podCIDR, which is the tenant's primary family. It is empty if the Node
	// has no podCIDR.
	PodFamily corev1.IPFamily
	// Ready is empty while the Node has no such condition.
	Ready corev1.ConditionStatus
	// Excluded says that the Node has asked not to be behind load balancers.
	Excluded bool
	// Labels are only those that kvfleet keeps in step.
	Labels    map[string]string
	Taints    []corev1.Taint
	Addresses []corev1.NodeAddress
}

// NewNode keeps only the labels named in syncedLabels. The result shares its taints and addresses with n.
func NewNode(n *corev1.Node, syncedLabels []string) *Node {
	node := &Node{
		Name:        n.Name,
		UID:         n.UID,
		ProviderID:  n.Spec.ProviderID,
		InstanceID:  n.Labels[names.InstanceIDLabel],
		SystemUUID:  strings.ToLower(n.Status.NodeInfo.SystemUUID),
		BootID:      n.Status.NodeInfo.BootID,
		ProvidedIPs: n.Annotations[names.ProvidedIPAnnotation],
		VMNote:      n.Annotations[names.VMAnnotation],
		Labels:      Pick(n.Labels, syncedLabels),
		Taints:      n.Spec.Taints,
		Addresses:   n.Status.Addresses,
	}
	node.Excluded = hasExclusionLabel(n) || node.Tainted(names.AutoscalerTaint)
	if podRanges := ParseRanges(n.Spec.PodCIDRs); len(podRanges) > 0 {
		node.PodFamily = FamilyOf(podRanges[0].Addr())
	}
	for _, condition := range n.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			node.Ready = condition.Status
		}
	}
	return node
}

// hasExclusionLabel takes any value but false for true, because kubeadm leaves the value empty.
func hasExclusionLabel(n *corev1.Node) bool {
	value, found := n.Labels[corev1.LabelNodeExcludeBalancers]
	if !found {
		return false
	}
	excluded, err := strconv.ParseBool(value)
	return excluded || err != nil
}

// Tainted reports whether the Node has a taint with this key.
func (n *Node) Tainted(key string) bool {
	return slices.ContainsFunc(n.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

// ProviderVM returns the VM that a kubevirt:// providerID names, or "".
func (n *Node) ProviderVM() string {
	if name, found := strings.CutPrefix(n.ProviderID, names.ProviderIDPrefix); found {
		return name
	}
	return ""
}

// NotedVM returns the VM that VMNote names, or "". The note may be from another infra cluster.
func (n *Node) NotedVM() string {
	name, _, _ := strings.Cut(n.VMNote, VMNoteSeparator)
	return name
}

// VMNames returns the names that the Node's VMI may have, with the most reliable one first.
func (n *Node) VMNames() []string {
	return appendDistinct(nil, n.ProviderVM(), n.InstanceID, n.Name)
}

// VMKeys returns everything by which a change of a VM must find the Node: VMNames, NotedVM and the systemUUID.
func (n *Node) VMKeys() []string {
	return appendDistinct(n.VMNames(), n.NotedVM(), n.SystemUUID)
}

// appendDistinct appends each value that is neither empty nor in the list.
func appendDistinct(list []string, values ...string) []string {
	for _, value := range values {
		if value != "" && !slices.Contains(list, value) {
			list = append(list, value)
		}
	}
	return list
}

// Provided returns the addresses that the kubelet was given. As in Kubernetes, they must be one address, or one
// of each family. It returns none for anything else, and for a nil Node.
func (n *Node) Provided() []netip.Addr {
	if n == nil || n.ProvidedIPs == "" {
		return nil
	}
	var ips []netip.Addr
	for field := range strings.SplitSeq(n.ProvidedIPs, ",") {
		ip, usable := ParseAddress(netutils.ParseIPSloppy(strings.TrimSpace(field)).String())
		sameFamily := func(other netip.Addr) bool { return FamilyOf(other) == FamilyOf(ip) }
		if !usable || slices.ContainsFunc(ips, sameFamily) {
			return nil
		}
		ips = append(ips, ip)
	}
	return ips
}

// InternalIP returns the Node's first usable InternalIP of the family, or the zero address. A nil Node has none.
func (n *Node) InternalIP(family corev1.IPFamily) netip.Addr {
	return n.firstInternalIP(func(ip netip.Addr) bool { return FamilyOf(ip) == family })
}

// FirstInternalIP returns the Node's first usable InternalIP, which most clients take, or the zero address.
func (n *Node) FirstInternalIP() netip.Addr {
	return n.firstInternalIP(func(netip.Addr) bool { return true })
}

func (n *Node) firstInternalIP(match func(netip.Addr) bool) netip.Addr {
	if n == nil {
		return netip.Addr{}
	}
	for _, address := range n.Addresses {
		ip, usable := ParseAddress(address.Address)
		if address.Type == corev1.NodeInternalIP && usable && match(ip) {
			return ip
		}
	}
	return netip.Addr{}
}

// RoutesLike reports whether the two states of a Node give the same endpoints.
func (n *Node) RoutesLike(other *Node) bool {
	return n.ProviderID == other.ProviderID && n.InstanceID == other.InstanceID && n.SystemUUID == other.SystemUUID &&
		n.ProvidedIPs == other.ProvidedIPs && n.Ready == other.Ready && n.Excluded == other.Excluded &&
		n.BootID == other.BootID
}

// Pick returns the entries of all that have one of the keys, or nil if there are none.
func Pick(all map[string]string, keys []string) map[string]string {
	var picked map[string]string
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
