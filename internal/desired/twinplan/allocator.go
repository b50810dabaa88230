package twinplan

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// A twin's placement is its requested address, its pool and its sharing key. Each allocator has its own
// annotations for these, and ignores the annotations of the others.

// loadBalancerIPKey stands for spec.loadBalancerIP in a map of annotations. It contains a space, so it cannot
// be the key of a real annotation.
const loadBalancerIPKey = "spec loadBalancerIP"

var (
	addressKeys = append([]string{loadBalancerIPKey}, names.AddressAnnotations...)
	// poolKeys are MetalLB's. Cilium chooses a pool by labels, and kube-vip by namespace.
	poolKeys    = []string{"metallb.io/address-pool", "metallb.universe.tf/address-pool"}
	sharingKeys = []string{
		"metallb.io/allow-shared-ip", "metallb.universe.tf/allow-shared-ip",
		"lbipam.cilium.io/sharing-key", "io.cilium/lb-ipam-sharing-key",
	}
	addressAndPoolKeys = slices.Concat(addressKeys, poolKeys)

	// allocatedFromKeys are where MetalLB writes the pool that it took the address from.
	allocatedFromKeys = []string{"metallb.io/ip-allocated-from-pool", "metallb.universe.tf/ip-allocated-from-pool"}
	// ciliumConditions are the present and the earlier type of the condition that Cilium's allocator writes.
	ciliumConditions = []string{"cilium.io/IPAMRequestSatisfied", "io.cilium/lb-ipam-request-satisfied"}
)

const (
	// kubeVIPAddressKey holds a Service's addresses for kube-vip. Once it is set, kube-vip ignores
	// spec.loadBalancerIP.
	kubeVIPAddressKey = "kube-vip.io/loadbalancerIPs"
	// kube-vip takes an address to be free unless a Service with this label has it.
	kubeVIPLabel, kubeVIPLabelValue = "implementation", "kube-vip"
)

func isPlacementKey(key string) bool {
	return slices.Contains(addressAndPoolKeys, key) || slices.Contains(sharingKeys, key)
}

func hasAny(entries map[string]string, keys []string) bool { return len(model.Pick(entries, keys)) > 0 }

func hasAddress(twin *corev1.Service) bool { return len(twin.Status.LoadBalancer.Ingress) > 0 }

// placementOf returns the twin's values for the keys, among which loadBalancerIPKey may be.
func placementOf(twin *corev1.Service, keys []string) map[string]string {
	placement := map[string]string{}
	maps.Copy(placement, model.Pick(twin.Annotations, keys))
	if slices.Contains(keys, loadBalancerIPKey) {
		desired.SetOrDelete(placement, loadBalancerIPKey, twin.Spec.LoadBalancerIP)
	}
	return placement
}

// writePlacement gives each of the keys its value in placement, and removes those that have none.
func writePlacement(twin *corev1.Service, keys []string, placement map[string]string) {
	for _, key := range keys {
		if key == loadBalancerIPKey {
			twin.Spec.LoadBalancerIP = placement[key]
		} else {
			desired.SetOrDelete(twin.Annotations, key, placement[key])
		}
	}
	if addresses := joinIPs(requestedIPs(placement)); addresses != "" {
		twin.Annotations[kubeVIPAddressKey] = addresses
	}
}

// requestedIPs returns the distinct addresses under the address keys. A value that is no address gives the
// zero Addr.
func requestedIPs(placement map[string]string) (ips []netip.Addr) {
	seen := map[netip.Addr]bool{}
	for _, key := range addressKeys {
		if placement[key] == "" {
			continue
		}
		for field := range strings.SplitSeq(placement[key], ",") {
			if ip := parseIP(field); !seen[ip] {
				seen[ip] = true
				ips = append(ips, ip)
			}
		}
	}
	return ips
}

// parseIP returns the zero Addr for a field that is no address.
func parseIP(field string) netip.Addr {
	ip, _ := netip.ParseAddr(strings.TrimSpace(field))
	return ip
}

// joinIPs writes valid addresses only, and no spaces. One annotation that kube-vip cannot parse makes it stop
// allocating for all Services.
func joinIPs(ips []netip.Addr) string {
	var fields []string
	for _, ip := range ips {
		if ip.IsValid() {
			fields = append(fields, ip.String())
		}
	}
	return strings.Join(fields, ",")
}

// askEveryAllocator repeats a requested address under the keys of the allocators that would not see it.
func askEveryAllocator(placement map[string]string) {
	addresses := joinIPs(requestedIPs(placement))
	// Both read spec.loadBalancerIP, and MetalLB refuses a Service that also has its annotation.
	if addresses == "" || placement[loadBalancerIPKey] != "" {
		return
	}
	for _, keys := range [][]string{names.MetalLBAddressAnnotations, names.CiliumAddressAnnotations} {
		if !hasAny(placement, keys) {
			placement[keys[0]] = addresses
		}
	}
}

// labelForKubeVIP keeps kube-vip from giving the twin's requested address to the next Service as well.
func labelForKubeVIP(twin *corev1.Service) {
	if twin.Annotations[kubeVIPAddressKey] != "" && twin.Labels[kubeVIPLabel] == "" {
		twin.Labels[kubeVIPLabel] = kubeVIPLabelValue
	}
}

// holdsAll reports whether the twin has every address that the placement requests.
func holdsAll(twin *corev1.Service, placement map[string]string) bool {
	held := model.HeldIPs(twin)
	return !slices.ContainsFunc(requestedIPs(placement), func(ip netip.Addr) bool { return !slices.Contains(held, ip) })
}

// CiliumCondition returns the condition that Cilium's allocator has written on the twin, or nil.
func CiliumCondition(twin *corev1.Service) *metav1.Condition {
	for _, conditionType := range ciliumConditions {
		if condition := meta.FindStatusCondition(twin.Status.Conditions, conditionType); condition != nil {
			return condition
		}
	}
	return nil
}

// allocatorOf returns the allocator that has left its traces on the twin, or "".
func allocatorOf(twin *corev1.Service) model.Allocator {
	// kvfleet writes kube-vip's annotation too, but only for a requested address.
	chosenByKubeVIP := twin.Annotations[kubeVIPAddressKey] != "" && twin.Spec.LoadBalancerIP != "" && hasAddress(twin)
	switch {
	case hasAny(twin.Annotations, allocatedFromKeys):
		return model.MetalLB
	case CiliumCondition(twin) != nil:
		return model.Cilium
	case chosenByKubeVIP:
		return model.KubeVIP
	}
	return ""
}
