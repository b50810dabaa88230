package remote

import (
	"context"
	"net/url"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
)

// ReadSlices lists a Service's slices whole, with the names of pods that the cache drops. The
// connection's limits hold for them too.
func (c *Connection) ReadSlices(ctx context.Context, service store.Key) ([]*discoveryv1.EndpointSlice, error) {
	type slice = discoveryv1.EndpointSlice
	s := &stream[slice, *slice, slice]{
		conn: c, kind: "EndpointSlice", path: "/apis/discovery.k8s.io/v1/namespaces/" + url.PathEscape(service.Namespace) + "/endpointslices",
		plural: "EndpointSlices", store: store.New[slice](), limit: c.Settings.endpointSlices, weigh: (*slice).Size,
		read: func(read *slice) *slice {
			if read.Labels[discoveryv1.LabelServiceName] != service.Name {
				return nil
			}
			return read
		},
	}
	if err := s.list(ctx); err != nil {
		return nil, err
	}
	return s.store.All(), nil
}
