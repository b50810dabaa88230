//go:build cluster

package cluster

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// write is one version of an object, and when the suite saw it.
type write[O client.Object] struct {
	at     time.Time
	object O
	gone   bool
}

// journal has every version of the namespace's VMIs, Pods and EndpointSlices.
type journal struct {
	mu     sync.Mutex
	writes []write[client.Object]
}

func (s *site) startJournal(t *testing.T) *journal {
	j := &journal{}
	var watchers sync.WaitGroup
	t.Cleanup(watchers.Wait)
	lists := []client.ObjectList{
		&kubevirtv1.VirtualMachineInstanceList{}, &corev1.PodList{}, &discoveryv1.EndpointSliceList{},
	}
	for _, list := range lists {
		must(t, s.List(interrupted, list, client.InNamespace(s.name)))
		watcher, err := watchtools.NewRetryWatcherWithContext(t.Context(), list.GetResourceVersion(), &cache.ListWatch{
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				return s.Watch(ctx, list, &client.ListOptions{Namespace: s.name, Raw: &options})
			},
		})
		must(t, err)
		watchers.Go(func() {
			for event := range watcher.ResultChan() {
				if object, ok := event.Object.(client.Object); ok {
					j.mu.Lock()
					j.writes = append(j.writes, write[client.Object]{
						at: time.Now(), object: object, gone: event.Type == watch.Deleted,
					})
					j.mu.Unlock()
				}
			}
			if t.Context().Err() == nil {
				t.Errorf("the watch for %T ended, so writes were missed", list)
			}
		})
	}
	return j
}

// writesOf returns, oldest first, the writes to objects of type O that have a label.
func writesOf[O client.Object](j *journal, label, value string) (found []write[O]) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, w := range j.writes {
		if object, ok := w.object.(O); ok && object.GetLabels()[label] == value {
			found = append(found, write[O]{at: w.at, object: object, gone: w.gone})
		}
	}
	return found
}

// latest returns the objects that exist after the writes.
func latest[O client.Object](writes []write[O]) (objects []O) {
	for _, w := range writes {
		objects = slices.DeleteFunc(objects, func(object O) bool { return object.GetUID() == w.object.GetUID() })
		if !w.gone {
			objects = append(objects, w.object)
		}
	}
	return objects
}

func (j *journal) slicesOf(service *corev1.Service) []write[*discoveryv1.EndpointSlice] {
	return writesOf[*discoveryv1.EndpointSlice](j, discoveryv1.LabelServiceName, service.Name)
}
