package model

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

// PodNetworkID is the ID of the pod network, and of a primary user-defined network that stands in for it.
const PodNetworkID = ""

// maxAddresses bounds how many addresses of one family a guest can make kvfleet keep for one interface.
const maxAddresses = 16

// Network is one entry of a VMI's spec.networks.
type Network struct {
	Name string
	// ID is the same for all VMIs on the network: PodNetworkID, or the namespace and name of the Multus attachment.
	ID string
	// Addresses are the usable addresses in the VMI's status, followed by the remembered ones.
	Addresses []Address
	// Inner are the ranges between a masquerading launcher and its guest. Nothing else can reach them.
	Inner []netip.Prefix
	// Ports are the only ones that the launcher forwards to the guest. With none, it forwards all.
	Ports []ForwardedPort
	// BehindPod says that the guest is reached at the address in its launcher Pod's status, whatever it reports.
	BehindPod bool
	// Garbled says that the status lists an address that does not parse.
	Garbled bool
}

// Address is an address that a VMI reports, or has reported.
type Address struct {
	IP netip.Addr
	// Since is when the VMI first reported the address, in Unix nanoseconds. It is zero if that was before kvfleet
	// started.
	Since int64
	// Remembered says that the status now lists no address of this family, and that it last listed this one.
	Remembered bool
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
	if i.Plugin != nil && slices.Contains([]string{"passt", "slirp"}, i.Plugin.Name) {
		return true
	}
	return cmp.Or(i.Masquerade, i.Passt, i.OldPasst, i.Slirp) != nil
}

type interfaceStatus struct {
	Name string   `json:"name"`
	IP   string   `json:"ipAddress"`
	IPs  []string `json:"ipAddresses"`
	// PodInterface is the launcher Pod's interface, which the guest cannot influence.
	PodInterface string `json:"podInterfaceName"`
}

// networkKind sorts a VMI's networks: the first one is its default network.
type networkKind int

const (
	podNetwork networkKind = iota
	defaultMultusNetwork
	secondaryNetwork
)

func kindOf(declared kubevirtv1.Network) networkKind {
	switch {
	case declared.Pod != nil:
		return podNetwork
	case declared.Multus != nil && declared.Multus.Default:
		return defaultMultusNetwork
	default:
		return secondaryNetwork
	}
}

// networksOf returns the declared networks, with the default one first.
func networksOf(body *VMIBody, namespace string) []Network {
	sorted := slices.SortedStableFunc(slices.Values(body.Spec.Networks), func(a, b kubevirtv1.Network) int {
		return cmp.Compare(kindOf(a), kindOf(b))
	})
	var networks []Network
	for _, declared := range sorted {
		// A nameless network would match the nameless interfaces that only the guest agent reports.
		if declared.Name == "" {
			continue
		}
		network := Network{Name: declared.Name, ID: networkID(declared, namespace)}
		network.readBinding(declared, body.Spec.Domain.Devices.Interfaces)
		network.readAddresses(body.Status.Interfaces)
		networks = append(networks, network)
	}
	return networks
}

func networkID(declared kubevirtv1.Network, namespace string) string {
	switch {
	case declared.Multus == nil:
		return PodNetworkID
	case strings.Contains(declared.Multus.NetworkName, "/"):
		return declared.Multus.NetworkName
	default:
		return namespace + "/" + declared.Multus.NetworkName
	}
}

func (n *Network) readBinding(declared kubevirtv1.Network, interfaces []interfaceSpec) {
	if kindOf(declared) == secondaryNetwork {
		return // the Pod's status has no address on such a network
	}
	for _, nic := range interfaces {
		if nic.Name != n.Name || !nic.behindPod() {
			continue
		}
		n.BehindPod = true
		n.Ports = nic.Ports
		if nic.Masquerade != nil || nic.Slirp != nil {
			n.Inner = innerRanges(declared.Pod)
		}
	}
}

// defaultInner are KubeVirt's defaults for vmNetworkCIDR and vmIPv6NetworkCIDR. Cached VMIs share this slice.
var defaultInner = []netip.Prefix{netip.MustParsePrefix("10.0.2.0/24"), netip.MustParsePrefix("fd10:0:2::/120")}

func innerRanges(pod *kubevirtv1.PodNetwork) []netip.Prefix {
	if pod == nil || cmp.Or(pod.VMNetworkCIDR, pod.VMIPv6NetworkCIDR) == "" {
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

func (n *Network) readAddresses(interfaces []interfaceStatus) {
	count := map[corev1.IPFamily]int{}
	for _, nic := range interfaces {
		if nic.Name != n.Name {
			continue
		}
		// A Pod's status has the addresses of eth0 only. A primary user-defined network is on another interface.
		if nic.PodInterface != "" && nic.PodInterface != "eth0" {
			n.BehindPod = false
		}
		for _, text := range append([]string{nic.IP}, nic.IPs...) {
			ip, usable := ParseAddress(text)
			if text != "" && !ip.IsValid() {
				n.Garbled = true
			}
			if usable && count[FamilyOf(ip)] < maxAddresses && !n.Has(ip) && !n.IsInner(ip) {
				n.Addresses = append(n.Addresses, Address{IP: ip})
				count[FamilyOf(ip)]++
			}
		}
	}
}

// Find returns the entry for ip among the network's addresses.
func (n Network) Find(ip netip.Addr) (Address, bool) {
	for _, address := range n.Addresses {
		if address.IP == ip {
			return address, true
		}
	}
	return Address{}, false
}

// Has reports whether ip is among the network's addresses, reported or remembered.
func (n Network) Has(ip netip.Addr) bool {
	_, found := n.Find(ip)
	return found
}

// Reports reports whether the VMI's status lists ip on this network now.
func (n Network) Reports(ip netip.Addr) bool {
	address, found := n.Find(ip)
	return found && !address.Remembered
}

// AddressesOf returns the network's addresses of one family, reported or remembered.
func (n Network) AddressesOf(family corev1.IPFamily) []netip.Addr {
	var ips []netip.Addr
	for _, address := range n.Addresses {
		if FamilyOf(address.IP) == family {
			ips = append(ips, address.IP)
		}
	}
	return ips
}

// IsInner reports whether ip lies between the launcher and the guest.
func (n Network) IsInner(ip netip.Addr) bool {
	return slices.ContainsFunc(n.Inner, func(cidr netip.Prefix) bool { return cidr.Contains(ip) })
}

// Network returns the network called name, or the default one if name is empty. It returns nil if there is none.
func (v *VMI) Network(name string) *Network {
	for i := range v.Networks {
		if name == "" || v.Networks[i].Name == name {
			return &v.Networks[i]
		}
	}
	return nil
}

// Addresses returns the VMI's addresses on all networks, reported or remembered.
func (v *VMI) Addresses() []netip.Addr {
	var ips []netip.Addr
	for _, network := range v.Networks {
		for _, address := range network.Addresses {
			ips = append(ips, address.IP)
		}
	}
	return ips
}
