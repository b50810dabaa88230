package model

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

// Network is one entry of a VMI's spec.networks.
type Network struct {
	Name string
	// ID is the same for all VMIs on the network: empty for the pod network, else the namespace
	// and name of the Multus attachment.
	ID string
	// Addresses are those in the VMI's status that traffic could be sent to.
	Addresses []Address
	// Inner are the ranges between a masquerading launcher and its guest, which nothing else reaches.
	Inner []netip.Prefix
	// Ports are the only ones that the launcher forwards to the guest. With none, it forwards all.
	Ports []ForwardedPort
	// BehindPod says that the guest is reached at the address in its launcher Pod's status, whatever it reports.
	BehindPod bool
	// Garbled says that the status gives something as an address that is none.
	Garbled bool
}

// Address is an address that a VMI reports, and when it began to. Since is zero if it did so
// before kvfleet started.
type Address struct {
	IP    netip.Addr
	Since int64
}

type interfaceSpec struct {
	Name       string                    `json:"name"`
	Masquerade *struct{}                 `json:"masquerade"`
	Passt      *struct{}                 `json:"passtBinding"`
	OldPasst   *struct{}                 `json:"passt"`
	Slirp      *struct{}                 `json:"slirp"`
	Plugin     *kubevirtv1.PluginBinding `json:"binding"`
	Ports      []ForwardedPort           `json:"ports"`
}

func (i interfaceSpec) behindPod() bool {
	return cmp.Or(i.Masquerade, i.Passt, i.OldPasst, i.Slirp) != nil || i.Plugin != nil && (i.Plugin.Name == "passt" || i.Plugin.Name == "slirp")
}

type interfaceStatus struct {
	Name string   `json:"name"`
	IP   string   `json:"ipAddress"`
	IPs  []string `json:"ipAddresses"`
	// PodInterface is the launcher Pod's interface, which the guest cannot influence.
	PodInterface string `json:"podInterfaceName"`
}

func networksOf(body *VMIBody, namespace string) (networks []Network) {
	declared := slices.SortedStableFunc(slices.Values(body.Spec.Networks), func(a, b kubevirtv1.Network) int {
		return cmp.Compare(rank(a), rank(b))
	})
	for _, n := range declared {
		if n.Name == "" { // or it would match the nameless interfaces that only the guest agent reports
			continue
		}
		network := Network{Name: n.Name, ID: networkID(n, namespace)}
		for _, nic := range body.Spec.Domain.Devices.Interfaces {
			if primary := n.Pod != nil || n.Multus != nil && n.Multus.Default; primary && nic.Name == n.Name && nic.behindPod() {
				network.BehindPod = true
				network.Ports = nic.Ports
				if nic.Masquerade != nil || nic.Slirp != nil {
					network.Inner = innerRanges(n.Pod)
				}
			}
		}
		network.readAddresses(body.Status.Interfaces)
		networks = append(networks, network)
	}
	return networks
}

func rank(n kubevirtv1.Network) int {
	switch {
	case n.Pod != nil:
		return 0
	case n.Multus != nil && n.Multus.Default:
		return 1
	default:
		return 2
	}
}

func networkID(n kubevirtv1.Network, namespace string) string {
	switch {
	case n.Multus == nil:
		return ""
	case strings.Contains(n.Multus.NetworkName, "/"):
		return n.Multus.NetworkName
	default:
		return namespace + "/" + n.Multus.NetworkName
	}
}

// defaultInner are KubeVirt's defaults for vmNetworkCIDR and vmIPv6NetworkCIDR. Rows share the slice.
var defaultInner = []netip.Prefix{netip.MustParsePrefix("10.0.2.0/24"), netip.MustParsePrefix("fd10:0:2::/120")}

func innerRanges(pod *kubevirtv1.PodNetwork) []netip.Prefix {
	if pod == nil || pod.VMNetworkCIDR == "" && pod.VMIPv6NetworkCIDR == "" {
		return defaultInner
	}
	ranges := slices.Clone(defaultInner)
	for i, cidr := range []string{pod.VMNetworkCIDR, pod.VMIPv6NetworkCIDR} {
		if prefix, err := netip.ParsePrefix(cidr); err == nil {
			ranges[i] = prefix
		}
	}
	return ranges
}

// maxAddresses bounds, for each family, what a guest can make kvfleet keep of one interface.
const maxAddresses = 16

func (n *Network) readAddresses(interfaces []interfaceStatus) {
	count := map[bool]int{}
	for _, nic := range interfaces {
		if nic.Name != n.Name {
			continue
		}
		// A Pod's status has the addresses of eth0 only, so not those on a primary user-defined network.
		n.BehindPod = n.BehindPod && (nic.PodInterface == "" || nic.PodInterface == "eth0")
		for _, reported := range append([]string{nic.IP}, nic.IPs...) {
			ip, usable := ParseAddress(reported)
			n.Garbled = n.Garbled || reported != "" && !ip.IsValid()
			if usable && count[ip.Is4()] < maxAddresses && !n.Has(ip) && !n.IsInner(ip) {
				n.Addresses = append(n.Addresses, Address{IP: ip})
				count[ip.Is4()]++
			}
		}
	}
}

// ParseAddress reads an address that traffic can be sent to: not a loopback, link-local, multicast
// or unspecified one. Some guest agents append a prefix length, which is dropped.
func ParseAddress(reported string) (ip netip.Addr, usable bool) {
	reported, _, _ = strings.Cut(reported, "/")
	ip, err := netip.ParseAddr(reported)
	ip = ip.Unmap()
	return ip, err == nil && ip.IsGlobalUnicast() && ip.Zone() == ""
}

// FamilyOf returns the IP family of ip.
func FamilyOf(ip netip.Addr) corev1.IPFamily {
	if ip.Is4() {
		return corev1.IPv4Protocol
	}
	return corev1.IPv6Protocol
}

// Network returns the network called name, the default one if name is empty, or nil.
func (v *VMI) Network(name string) *Network {
	for i := range v.Networks {
		if name == "" || v.Networks[i].Name == name {
			return &v.Networks[i]
		}
	}
	return nil
}

// CarryOver completes a VMI that was read at now from its previous state, which may be nil. It dates
// the addresses, and a running VMI keeps those of a family that has blinked out of its status.
func (v *VMI) CarryOver(previous *VMI, now time.Time) {
	for i := range v.Networks {
		network := &v.Networks[i]
		var before []Address
		if previous != nil && previous.UID == v.UID && previous.Network(network.Name) != nil {
			before = previous.Network(network.Name).Addresses
		}
		reported := map[corev1.IPFamily]bool{}
		for j, address := range network.Addresses {
			reported[FamilyOf(address.IP)] = true
			network.Addresses[j].Since = now.UnixNano()
			if k := slices.IndexFunc(before, func(a Address) bool { return a.IP == address.IP }); k >= 0 {
				network.Addresses[j].Since = before[k].Since
			}
		}
		leftBehind := network.BehindPod && previous != nil && previous.Host != v.Host
		for _, address := range before {
			if v.Running && !network.Garbled && !leftBehind && !reported[FamilyOf(address.IP)] {
				network.Addresses = append(network.Addresses, address)
			}
		}
	}
}

// Has reports whether ip is among the network's addresses.
func (n Network) Has(ip netip.Addr) bool {
	return slices.ContainsFunc(n.Addresses, func(a Address) bool { return a.IP == ip })
}

// IsInner reports whether ip lies between the launcher and the guest.
func (n Network) IsInner(ip netip.Addr) bool {
	return slices.ContainsFunc(n.Inner, func(cidr netip.Prefix) bool { return cidr.Contains(ip) })
}
