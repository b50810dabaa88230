package model

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

// networkStatusAnnotation is where Multus lists a Pod's interfaces and their addresses.
const networkStatusAnnotation = "k8s.v1.cni.cncf.io/network-status"

// Launcher is a Pod in which a VMI runs, has run or is about to run.
type Launcher struct {
	Key      types.NamespacedName
	VMI      types.UID
	Host     string
	Created  int64
	Deleting bool
	// DataPlane is what the Pod's annotations show of the infra cluster's network plugin.
	DataPlane DataPlane
	// IPs are the addresses in the Pod's status. There is at least one.
	IPs []netip.Addr
	// Attachments are the Pod's addresses on Multus networks and user-defined networks.
	Attachments []Attachment
	// HostIPs are the addresses of the infra Node. An installation that cannot read Nodes knows no others.
	HostIPs []netip.Addr
}

// Attachment is an address that a network plugin assigned to a launcher Pod. The guest cannot influence it.
type Attachment struct {
	// NetworkID is the same as Network.ID.
	NetworkID string
	IP        netip.Addr
}

// NewLauncher returns nil for a Pod that has no address yet. It also returns nil for a Pod that has ended, such
// as the source of a migration, because another Pod may have its address by now.
func NewLauncher(pod *corev1.Pod) *Launcher {
	launcher := &Launcher{
		Key:      types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name},
		VMI:      types.UID(pod.Labels[kubevirtv1.CreatedByLabel]),
		Host:     pod.Spec.NodeName,
		Created:  pod.CreationTimestamp.Unix(),
		Deleting: pod.DeletionTimestamp != nil,
	}
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner != nil && owner.Kind == kubevirtv1.VirtualMachineInstanceGroupVersionKind.Kind {
		launcher.VMI = owner.UID
	}
	for _, podIP := range pod.Status.PodIPs {
		launcher.IPs = AppendAddresses(launcher.IPs, podIP.IP)
	}
	ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	if ended || len(launcher.IPs) == 0 {
		return nil
	}
	launcher.HostIPs = AppendAddresses(nil, pod.Status.HostIP)
	for _, hostIP := range pod.Status.HostIPs {
		launcher.HostIPs = AppendAddresses(launcher.HostIPs, hostIP.IP)
	}
	launcher.readNetworkStatus(pod.Annotations[networkStatusAnnotation])
	launcher.readOVNNetworks(pod.Annotations[ovnPodNetworksAnnotation])
	return launcher
}

// readNetworkStatus ignores an annotation that is absent or does not parse: it then proves no address.
func (l *Launcher) readNetworkStatus(annotation string) {
	var interfaces []struct {
		Name string   `json:"name"`
		IPs  []string `json:"ips"`
	}
	if json.Unmarshal([]byte(annotation), &interfaces) != nil {
		return
	}
	for _, nic := range interfaces {
		networkID := PodNetworkID
		// Multus names an attachment with its namespace. The pod network has the name of its plugin.
		if strings.Contains(nic.Name, "/") {
			networkID = nic.Name
		}
		l.attach(networkID, nic.IPs)
	}
}

func (l *Launcher) attach(networkID string, addresses []string) {
	for _, ip := range AppendAddresses(nil, addresses...) {
		if !l.HasOn(networkID, ip) {
			l.Attachments = append(l.Attachments, Attachment{NetworkID: networkID, IP: ip})
		}
	}
}

// Has reports whether the Pod has ip on any network. A nil Launcher has no address.
func (l *Launcher) Has(ip netip.Addr) bool {
	if l == nil {
		return false
	}
	attached := slices.ContainsFunc(l.Attachments, func(a Attachment) bool { return a.IP == ip })
	return attached || slices.Contains(l.IPs, ip)
}

// HasOn reports whether the Pod has ip on this network.
func (l *Launcher) HasOn(networkID string, ip netip.Addr) bool {
	if networkID == PodNetworkID && slices.Contains(l.IPs, ip) {
		return true
	}
	return slices.Contains(l.Attachments, Attachment{NetworkID: networkID, IP: ip})
}

// HasAddressOn reports whether a network plugin assigned the Pod any address on this network. A Multus network
// without IPAM assigns none, and leaves the guest's address to DHCP or to the guest.
func (l *Launcher) HasAddressOn(networkID string) bool {
	if networkID == PodNetworkID {
		return true
	}
	return slices.ContainsFunc(l.Attachments, func(a Attachment) bool { return a.NetworkID == networkID })
}

// Addresses returns the Pod's addresses on all networks.
func (l *Launcher) Addresses() []netip.Addr {
	addresses := slices.Clone(l.IPs)
	for _, attachment := range l.Attachments {
		addresses = append(addresses, attachment.IP)
	}
	return addresses
}
