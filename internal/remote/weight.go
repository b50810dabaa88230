package remote

import (
	"unsafe"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/model"
)

// The functions in this file estimate the bytes of heap that a cached value takes, with its share of the
// indexes. They must count every field whose size a tenant chooses.

const (
	// mapEntryBytes is the memory of one entry in a map or index, apart from its text.
	mapEntryBytes = 96
	// balancerBytes includes what the controllers keep for each LoadBalancer Service, and a share of its twin.
	balancerBytes = 3072
)

func weighService(s *model.Service) int {
	weight := len(s.UID) + weighSlice(s.Conditions, (*metav1.Condition).Size)
	weight += 2*len(s.Retention.AddressName) + len(s.Retention.Retain)
	if s.Balancer != nil {
		weight += weighBalancer(s.Balancer)
	}
	return weight
}

func weighBalancer(b *model.Balancer) int {
	weighIngress := func(ingress *corev1.LoadBalancerIngress) int {
		return ingress.Size() + mapEntryBytes*len(ingress.Ports)
	}
	// These count twice, because the twin has them too.
	copied := weighMap(b.Annotations) + weighSlice(b.Ports, (*corev1.ServicePort).Size)
	return balancerBytes + 2*copied + len(b.Class) + len(b.Affinity) + len(b.RequestedIP) + len(b.Selector) +
		weighSlice(b.SourceRanges, weighString) +
		weighSlice(b.Families, weighString) +
		weighSlice(b.Ingress, weighIngress)
}

func weighPods(p *model.Pods) int {
	weighPlacement := func(placement *model.Placement) int { return mapEntryBytes + len(placement.Node) }
	weighPort := func(name *string) int { return len(*name) }
	return 2*len(p.Service.Name) + len(p.Family) +
		weighSlice(p.Placements, weighPlacement) + weighSlice(p.Ports, weighPort)
}

func weighNode(n *model.Node) int {
	return len(n.UID) + len(n.ProviderID) + len(n.InstanceID) + len(n.SystemUUID) +
		len(n.ProvidedIPs) + len(n.Ready) + len(n.BootID) + len(n.VMNote) +
		weighMap(n.Labels) +
		weighSlice(n.Taints, (*corev1.Taint).Size) +
		weighSlice(n.Addresses, (*corev1.NodeAddress).Size)
}

// weighSlice adds up the items themselves, and the memory that each refers to.
func weighSlice[T any](items []T, weighContent func(*T) int) (weight int) {
	for i := range items {
		weight += int(unsafe.Sizeof(items[i])) + weighContent(&items[i])
	}
	return weight
}

func weighMap(entries map[string]string) (weight int) {
	for key, value := range entries {
		weight += mapEntryBytes + len(key) + len(value)
	}
	return weight
}

func weighString[S ~string](s *S) int { return len(*s) }
