package model

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/names"
)

// HeldIPs returns the twin's addresses, or the one that a reservation is still waiting for.
func HeldIPs(twin *corev1.Service) (ips []netip.Addr) {
	add := func(address string) {
		if ip, err := netip.ParseAddr(address); err == nil {
			ips = append(ips, ip)
		}
	}
	for _, ingress := range twin.Status.LoadBalancer.Ingress {
		add(ingress.IP)
	}
	if len(ips) == 0 && names.IsReserved(twin) {
		add(twin.Spec.LoadBalancerIP)
	}
	return ips
}

// CountNodePorts returns how many node ports of the infra cluster the twin has, or gets when it is written.
func CountNodePorts(twin *corev1.Service) int {
	count := 0
	allocated := sets.New[int32]() // a TCP and a UDP port can have the same node port
	for _, port := range twin.Spec.Ports {
		if port.NodePort != 0 {
			allocated.Insert(port.NodePort)
		} else if ptr.Deref(twin.Spec.AllocateLoadBalancerNodePorts, true) {
			count++
		}
	}
	if twin.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
		count++ // healthCheckNodePort
	}
	return count + allocated.Len()
}
