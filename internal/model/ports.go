package model

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// ForwardedPort is an entry of the ports that a VMI's interface lists.
type ForwardedPort struct {
	// Protocol is in either case, and TCP if it is empty.
	Protocol string `json:"protocol"`
	Port     int32  `json:"port"`
}

// Forwards reports whether traffic to this port reaches the guest. A nil Network forwards every port.
func (n *Network) Forwards(protocol corev1.Protocol, port int32) bool {
	if n == nil || len(n.Ports) == 0 {
		return true
	}
	return slices.ContainsFunc(n.Ports, func(listed ForwardedPort) bool {
		listedProtocol := cmp.Or(listed.Protocol, string(corev1.ProtocolTCP))
		return listed.Port == port && strings.EqualFold(listedProtocol, string(protocol))
	})
}
