package model

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/pkg/internal/names"
)

// Node is a tenant's Node.
type Node struct {
	Name       string
	UID        types.UID
	ProviderID string
	InstanceID string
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
		ProvidedIPs: n.Annotations[names.ProvidedIPAnnotation],
		Labels:      Pick(n.Labels, syncedLabels),
		Taints:      n.Spec.Taints,
		Addresses:   n.Status.Addresses,
	}
	_, labelled := n.Labels[corev1.LabelNodeExcludeBalancers]
	node.Excluded = labelled || node.Tainted(names.AutoscalerTaint)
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
	return n.ProviderID == other.ProviderID && n.InstanceID == other.InstanceID && n.Ready == other.Ready && n.Excluded == other.Excluded
}
