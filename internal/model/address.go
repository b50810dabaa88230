package model

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// ParseAddress reads an address. It is usable if traffic can be sent to it, which rules out a loopback,
// link-local, multicast or unspecified address. Some guest agents append a prefix length, which is dropped.
func ParseAddress(text string) (ip netip.Addr, usable bool) {
	text, _, _ = strings.Cut(text, "/")
	ip, err := netip.ParseAddr(text)
	ip = ip.Unmap()
	return ip, err == nil && ip.IsGlobalUnicast() && ip.Zone() == ""
}

// AppendAddresses appends each usable address that the list does not have yet.
func AppendAddresses(list []netip.Addr, texts ...string) []netip.Addr {
	for _, text := range texts {
		ip, usable := ParseAddress(text)
		if usable && !slices.Contains(list, ip) {
			list = append(list, ip)
		}
	}
	return list
}

// ParseRanges reads CIDRs, and leaves out those that do not parse.
func ParseRanges(cidrs []string) []netip.Prefix {
	var ranges []netip.Prefix
	for _, cidr := range cidrs {
		if prefix, err := netip.ParsePrefix(cidr); err == nil {
			ranges = append(ranges, prefix.Masked())
		}
	}
	return ranges
}

// FamilyOf returns the IP family of ip.
func FamilyOf(ip netip.Addr) corev1.IPFamily {
	if ip.Is4() {
		return corev1.IPv4Protocol
	}
	return corev1.IPv6Protocol
}
