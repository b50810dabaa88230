//go:build bench

package bench

import (
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// observer watches the infra slices and the tenants' Services, and notes when each changed. Polling
// would load the API servers, and round the times to its interval.
type observer struct {
	// news has a value after any change.
	news chan struct{}

	mu    sync.Mutex
	twins map[string]*twinState
}

type twinState struct {
	slices map[string]*discoveryv1.EndpointSlice
	// addressed says whether the tenant's Service shows an address.
	addressed bool
	changed   time.Time
}

func observe(f *lab.Fleet) *observer {
	o := &observer{news: make(chan struct{}, 1), twins: map[string]*twinState{}}
	follow(f, f.Lab.Infra.Clientset.DiscoveryV1().RESTClient(), "endpointslices", o.seeSlice)
	for _, server := range f.Lab.Tenants {
		follow(f, server.Clientset.CoreV1().RESTClient(), "services", o.seeService)
	}
	return o
}

func follow[O any, P lab.Pointer[O]](
	f *lab.Fleet, client rest.Interface, resource string, see func(object P, exists bool),
) {
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(protobuf{client}, resource, "", fields.Everything()),
		ObjectType:    P(new(O)),
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { see(object.(P), true) },
			UpdateFunc: func(_, object any) { see(object.(P), true) },
			DeleteFunc: func(object any) {
				if missed, is := object.(cache.DeletedFinalStateUnknown); is {
					object = missed.Obj
				}
				see(object.(P), false)
			},
		},
	})
	go informer.RunWithContext(f.Context())
	f.Eventually(func() error { return lab.Equal(resource+" synced", informer.HasSynced(), true) })
}

// protobuf keeps the cost of decoding, which is part of every time measured, small.
type protobuf struct{ rest.Interface }

func (p protobuf) Get() *rest.Request {
	return p.Interface.Get().SetHeader("Accept", runtime.ContentTypeProtobuf)
}

func (o *observer) seeSlice(slice *discoveryv1.EndpointSlice, exists bool) {
	o.update(slice.Labels[discoveryv1.LabelServiceName], func(twin *twinState) {
		twin.slices[slice.Name], twin.changed = slice, time.Now()
		if !exists {
			delete(twin.slices, slice.Name)
		}
	})
}

func (o *observer) seeService(service *corev1.Service, exists bool) {
	o.update((&lab.Service{Service: service}).TwinName(), func(twin *twinState) {
		if addressed := exists && len(lab.Addresses(service)) > 0; addressed != twin.addressed {
			twin.addressed, twin.changed = addressed, time.Now()
		}
	})
}

func (o *observer) update(name string, edit func(*twinState)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	edit(o.twin(name))
	select {
	case o.news <- struct{}{}:
	default:
	}
}

func (o *observer) twin(name string) *twinState {
	if o.twins[name] == nil {
		o.twins[name] = &twinState{slices: map[string]*discoveryv1.EndpointSlice{}}
	}
	return o.twins[name]
}

// lastChange returns when any slice or address last changed.
func (o *observer) lastChange() (last time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, twin := range o.twins {
		if twin.changed.After(last) {
			last = twin.changed
		}
	}
	return last
}

// slicesOf returns copies of the twin's slices.
func (o *observer) slicesOf(w *workload) (found []*discoveryv1.EndpointSlice) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, slice := range o.twin(w.TwinName()).slices {
		found = append(found, slice.DeepCopy())
	}
	return found
}

// served says since when the Service has had an address and exactly its VMs as ready endpoints.
func (o *observer) served(w *workload) (time.Time, error) {
	want, got := map[string]string{}, map[string]string{}
	for _, vm := range w.on {
		want[vm.IPv4] = vm.Host
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	twin := o.twin(w.TwinName())
	for _, slice := range twin.slices {
		for _, endpoint := range slice.Endpoints {
			if ptr.Deref(endpoint.Conditions.Ready, true) {
				got[endpoint.Addresses[0]] = ptr.Deref(endpoint.NodeName, "")
			}
		}
	}
	switch {
	case !twin.addressed:
		return time.Time{}, fmt.Errorf("%s of %s has no address", w.Name, w.Tenant.ID())
	case !maps.Equal(got, want):
		return time.Time{}, fmt.Errorf("the %d ready endpoints of %s of %s are not its %d VMs",
			len(got), w.Name, w.Tenant.ID(), len(want))
	}
	return twin.changed, nil
}
