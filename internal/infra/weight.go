package infra

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// A weight estimates the heap that a row takes: its text, and these bytes for its Go values and indexes.
const objectBytes, mapEntryBytes, portBytes, endpointBytes, stringBytes = 1200, 64, 96, 300, 24

var (
	twinWeights = store.NewSum(func(twin *corev1.Service) []string {
		holder, _ := names.HolderOf(twin)
		return []string{holder.InfraID.String()}
	}, WeighTwin)
	sliceWeights = store.NewSum(func(slice *discoveryv1.EndpointSlice) []string {
		return []string{tenant.ID{Namespace: slice.Namespace, Name: slice.Labels[names.ClusterLabel]}.String()}
	}, weighSlice)
)

// Weight estimates the bytes of heap that a tenant's twins and their slices take, orphans and parked ones included.
func (c *Cache) Weight(infraID tenant.ID) int64 {
	return int64(c.Services.Sum(twinWeights, infraID.String()) + c.Slices.Sum(sliceWeights, infraID.String()))
}

// WeighTwin estimates the bytes of heap that a twin causes. The values of its annotations count twice, because
// large objects also enlarge the buffers of the connections and decoders that they pass through.
func WeighTwin(twin *corev1.Service) int {
	weight := objectBytes + twin.Size() + mapEntryBytes*(len(twin.Labels)+len(twin.Annotations)+len(twin.Spec.Selector))
	for _, value := range twin.Annotations {
		weight += len(value)
	}
	return weight + portBytes*len(twin.Spec.Ports) + stringBytes*len(twin.Spec.LoadBalancerSourceRanges)
}

func weighSlice(slice *discoveryv1.EndpointSlice) int {
	weight := objectBytes + slice.Size() + portBytes*len(slice.Ports)
	for i := range slice.Endpoints {
		weight += endpointBytes + stringBytes*len(slice.Endpoints[i].Addresses)
	}
	return weight
}
