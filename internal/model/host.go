package model

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
)

// Host is a Node of the infra cluster.
type Host struct {
	Name      string
	Labels    map[string]string
	Addresses []netip.Addr
	// PodRanges are the ranges from which the Node's Pods get their addresses, if the network plugin shows them.
	PodRanges []netip.Prefix
	DataPlane DataPlane
}

// NewHost keeps the label map of node, and nothing else of it.
func NewHost(node *corev1.Node) *Host {
	host := &Host{Name: node.Name, Labels: node.Labels, PodRanges: ParseRanges(node.Spec.PodCIDRs)}
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP || address.Type == corev1.NodeExternalIP {
			host.Addresses = AppendAddresses(host.Addresses, address.Address)
		}
	}
	host.readOVNAnnotations(node.Annotations)
	return host
}
