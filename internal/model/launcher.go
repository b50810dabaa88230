package model

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

// Launcher is a Pod in which a VMI runs, has run or is about to.
type Launcher struct {
	Key      types.NamespacedName
	VMI      types.UID
	Host     string
	Created  int64
	Deleting bool
	// IPs is never empty.
	IPs []netip.Addr
}

// NewLauncher returns nil for a Pod that has no address yet, and for one that has ended, such as the
// source of a migration: its address may be another Pod's by now.
func NewLauncher(pod *corev1.Pod) *Launcher {
	launcher := &Launcher{
		Key:      types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name},
		VMI:      types.UID(pod.Labels[kubevirtv1.CreatedByLabel]),
		Host:     pod.Spec.NodeName,
		Created:  pod.CreationTimestamp.Unix(),
		Deleting: pod.DeletionTimestamp != nil,
	}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == kubevirtv1.VirtualMachineInstanceGroupVersionKind.Kind {
		launcher.VMI = owner.UID
	}
	for _, podIP := range pod.Status.PodIPs {
		if ip, usable := ParseAddress(podIP.IP); usable {
			launcher.IPs = append(launcher.IPs, ip)
		}
	}
	if len(launcher.IPs) == 0 || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return nil
	}
	return launcher
}

// Has reports whether the Pod has ip. A nil Launcher has none.
func (l *Launcher) Has(ip netip.Addr) bool { return l != nil && slices.Contains(l.IPs, ip) }
