package lab

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// sliceReplay is what data planes that mishandle a Service's second slice make of a series of writes.
type sliceReplay struct {
	mu sync.Mutex
	// bySlice holds the ready addresses of each slice.
	bySlice map[string]sets.Set[string]
	// backends are Cilium's. It drops an address that leaves one slice, even if another lists it.
	backends sets.Set[string]
	// lastWritten are kube-vip's. It keeps only the slice that was written last.
	lastWritten sets.Set[string]
	// deletedFull names the slices that were deleted with endpoints, which Calico and Kube-OVN would keep.
	deletedFull []string
}

// WatchSliceWrites follows every write to the twin's slices from now on. It returns a function whose
// Check holds when the order of those writes leaves each data plane with exactly the VMs' IPv4 addresses.
func (s *Service) WatchSliceWrites() func(vms ...*VM) Check {
	f := s.Tenant.Fleet
	f.T.Helper()
	var list discoveryv1.EndpointSliceList
	inNamespace := client.InNamespace(s.Tenant.VMNamespace)
	ofTwin := client.MatchingLabels{discoveryv1.LabelServiceName: s.TwinName()}
	f.Must(s.infra().List(f.Context(), &list, inNamespace, ofTwin))
	since := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion}}
	events, err := s.infra().Watch(f.Context(), &discoveryv1.EndpointSliceList{}, since, inNamespace, ofTwin)
	f.Must(err)
	f.T.Cleanup(events.Stop)

	r := &sliceReplay{bySlice: map[string]sets.Set[string]{}}
	for _, slice := range list.Items {
		r.apply(watch.Added, &slice)
	}
	go func() {
		for event := range events.ResultChan() {
			if slice, ok := event.Object.(*discoveryv1.EndpointSlice); ok {
				r.apply(event.Type, slice)
			}
		}
	}()
	return r.leadsTo
}

func (r *sliceReplay) apply(write watch.EventType, slice *discoveryv1.EndpointSlice) {
	ready := sets.New[string]()
	for _, endpoint := range slice.Endpoints {
		if StateOf(endpoint.Conditions) == Ready {
			ready.Insert(endpoint.Addresses[0])
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if write == watch.Deleted {
		// Kubernetes deletes the slices that mirror an Endpoints object by itself.
		isMirror := slice.Labels[discoveryv1.LabelManagedBy] == "endpointslicemirroring-controller.k8s.io"
		if len(ready) > 0 && !isMirror {
			r.deletedFull = append(r.deletedFull, slice.Name)
		}
		ready = nil
	}
	r.backends = r.backends.Difference(r.bySlice[slice.Name]).Union(ready)
	r.bySlice[slice.Name], r.lastWritten = ready, ready
}

func (r *sliceReplay) leadsTo(vms ...*VM) Check {
	return func() error {
		var want []string
		for _, vm := range vms {
			want = append(want, vm.IPv4)
		}
		slices.Sort(want)
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.deletedFull) > 0 {
			return fmt.Errorf("the slices %v were deleted before they were emptied", r.deletedFull)
		}
		return errors.Join(
			Equal("backends that Cilium keeps", sets.List(r.backends), want),
			Equal("addresses in the slice written last", sets.List(r.lastWritten), want))
	}
}
