package remote

import (
	"context"
	"net/url"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
)

// ReadSlices lists a Service's EndpointSlices whole, including the names of pods, which the cache drops.
// They count towards the connection's limits.
func (c *Connection) ReadSlices(ctx context.Context, service store.Key) ([]*discoveryv1.EndpointSlice, error) {
	inNamespace := *endpointSliceResource
	inNamespace.path = "/apis/discovery.k8s.io/v1/namespaces/" + url.PathEscape(service.Namespace) + "/endpointslices"
	found := store.New[discoveryv1.EndpointSlice]()
	sink := &limitedSink[*discoveryv1.EndpointSlice, discoveryv1.EndpointSlice]{
		store:      found,
		maxObjects: c.Settings.endpointSlices,
		weigh:      (*discoveryv1.EndpointSlice).Size,
		transform: func(slice *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
			if slice.Labels[discoveryv1.LabelServiceName] != service.Name {
				return nil
			}
			return slice
		},
	}
	if err := newReflector(c, &inNamespace, sink).List(ctx); err != nil {
		return nil, err
	}
	return found.All(), nil
}
