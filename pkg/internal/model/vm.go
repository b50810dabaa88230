package model

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

// VMI is a VirtualMachineInstance of the infra cluster.
type VMI struct {
	Key          types.NamespacedName
	UID          types.UID
	Created      int64
	Labels       map[string]string
	InstanceType string
	// Unreadable says that spec or status did not decode. The fields below are then unknown.
	Unreadable bool
	Hostname   string
	Running    bool
	// Host is the infra node.
	Host string
	// Networks are the declared ones, with the default one first.
	Networks []Network
}

// Network is one entry of a VMI's spec.networks.
type Network struct {
	Name string
	// ID is the same for all VMIs on the network: empty for the pod network, else the namespace
	// and name of the Multus attachment.
	ID        string
	Addresses []Address
}

// Address is an address that a VMI reports, and when it began to. Since is zero if it did so
// before kvfleet started.
type Address struct {
	IP    netip.Addr
	Since int64
}

// VM is a VirtualMachine, running or not. Its labels include those of its template.
type VM struct {
	Key    types.NamespacedName
	Labels map[string]string
}

// VMIBody is the part of a VirtualMachineInstance's spec and status that is read.
type VMIBody struct {
	Spec struct {
		Hostname string               `json:"hostname"`
		Networks []kubevirtv1.Network `json:"networks"`
	} `json:"spec"`
	Status struct {
		Phase      kubevirtv1.VirtualMachineInstancePhase              `json:"phase"`
		NodeName   string                                              `json:"nodeName"`
		Interfaces []kubevirtv1.VirtualMachineInstanceNetworkInterface `json:"interfaces"`
	} `json:"status"`
}

// NewVMI takes a nil body for one that did not decode.
func NewVMI(meta metav1.Object, body *VMIBody) *VMI {
	annotations := meta.GetAnnotations()
	vmi := &VMI{
		Key:          types.NamespacedName{Namespace: meta.GetNamespace(), Name: meta.GetName()},
		UID:          meta.GetUID(),
		Created:      meta.GetCreationTimestamp().Unix(),
		Labels:       meta.GetLabels(),
		InstanceType: cmp.Or(annotations[kubevirtv1.InstancetypeAnnotation], annotations[kubevirtv1.ClusterInstancetypeAnnotation]),
		Unreadable:   body == nil,
	}
	if body == nil {
		return vmi
	}
	vmi.Hostname, vmi.Host = body.Spec.Hostname, body.Status.NodeName
	vmi.Running = body.Status.Phase == kubevirtv1.Running && vmi.Host != ""
	declared := slices.SortedStableFunc(slices.Values(body.Spec.Networks), func(a, b kubevirtv1.Network) int {
		return cmp.Compare(rank(a), rank(b))
	})
	for _, n := range declared {
		if n.Name != "" { // or it would match the nameless interfaces that only the guest agent reports
			vmi.Networks = append(vmi.Networks, Network{
				Name: n.Name, ID: networkID(n, vmi.Key.Namespace), Addresses: addressesOn(n.Name, body.Status.Interfaces),
			})
		}
	}
	return vmi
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

// maxAddresses bounds, for each family, what a guest can make kvfleet keep of one interface.
const maxAddresses = 16

func addressesOn(network string, interfaces []kubevirtv1.VirtualMachineInstanceNetworkInterface) (found []Address) {
	count := map[bool]int{}
	for _, nic := range interfaces {
		if nic.Name != network {
			continue
		}
		for _, reported := range append([]string{nic.IP}, nic.IPs...) {
			ip, usable := ParseAddress(reported)
			if address := (Address{IP: ip}); usable && count[ip.Is4()] < maxAddresses && !slices.Contains(found, address) {
				found = append(found, address)
				count[ip.Is4()]++
			}
		}
	}
	return found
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

// Succeed completes a VMI that was read at now from its previous state, which may be nil. It dates
// the addresses, and a running VMI keeps those of a family that has blinked out of its status.
func (v *VMI) Succeed(previous *VMI, now time.Time) {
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
		for _, address := range before {
			if v.Running && !reported[FamilyOf(address.IP)] {
				network.Addresses = append(network.Addresses, address)
			}
		}
	}
}

// Has reports whether ip is among the network's addresses.
func (n Network) Has(ip netip.Addr) bool {
	return slices.ContainsFunc(n.Addresses, func(a Address) bool { return a.IP == ip })
}

// NewVM reads a VirtualMachine and the labels of its template.
func NewVM(meta metav1.Object, templateLabels map[string]string) *VM {
	return &VM{
		Key:    types.NamespacedName{Namespace: meta.GetNamespace(), Name: meta.GetName()},
		Labels: labels.Merge(meta.GetLabels(), templateLabels),
	}
}
