package soak

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// version is one stored change of an object.
type version struct {
	object            client.Object
	inTenant, deleted bool
	// revision is etcd's. The lab's servers share one etcd, so it orders the changes of all clusters.
	revision uint64
}

// recorder watches the API servers directly, past every proxy and fault.
type recorder struct {
	fleet      *lab.Fleet
	namespaces []string
	// current holds, for each watch, when it has delivered all that its server stores.
	current []lab.Check

	mu       sync.Mutex
	versions []version
}

// record must be called while the fleet's namespaces are still empty.
func record(f *lab.Fleet) *recorder {
	r := &recorder{fleet: f, namespaces: f.Namespaces()}
	r.follow(f.Lab.Tenants[0], &corev1.ServiceList{})
	for _, list := range []client.ObjectList{
		&corev1.ServiceList{}, &discoveryv1.EndpointSliceList{}, &kubevirtv1.VirtualMachineInstanceList{}, &clusterv1.ClusterList{}, &corev1.SecretList{},
	} {
		r.follow(f.Lab.Infra, list)
	}
	return r
}

func (r *recorder) follow(server *lab.Server, list client.ObjectList) {
	f, inTenant := r.fleet, server != r.fleet.Lab.Infra
	f.Must(server.List(f.Context(), list, client.Limit(1)))
	events, err := watchtools.NewRetryWatcherWithContext(f.Context(), list.GetResourceVersion(), &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return server.Watch(ctx, list, &client.ListOptions{Raw: &options})
		},
	})
	f.Must(err)
	f.T.Cleanup(events.Stop)

	stored := map[types.UID]string{}
	go func() {
		for event := range events.ResultChan() {
			object, isObject := event.Object.(client.Object)
			if !isObject || !inTenant && !slices.Contains(r.namespaces, object.GetNamespace()) {
				continue
			}
			revision, _ := strconv.ParseUint(object.GetResourceVersion(), 10, 64)
			r.mu.Lock()
			r.versions = append(r.versions, version{object: object, inTenant: inTenant, deleted: event.Type == watch.Deleted, revision: revision})
			if stored[object.GetUID()] = object.GetResourceVersion(); event.Type == watch.Deleted {
				delete(stored, object.GetUID())
			}
			r.mu.Unlock()
		}
	}()
	if !inTenant {
		r.current = append(r.current, func() error { return r.matches(list.DeepCopyObject().(client.ObjectList), stored) })
	}
}

// matches holds when the infra cluster has exactly the versions in stored.
func (r *recorder) matches(list client.ObjectList, stored map[types.UID]string) error {
	listed := map[types.UID]string{}
	if err := r.fleet.Lab.Infra.List(r.fleet.Context(), list); err != nil {
		return err
	}
	_ = meta.EachListItem(list, func(item runtime.Object) error {
		if object := item.(client.Object); slices.Contains(r.namespaces, object.GetNamespace()) {
			listed[object.GetUID()] = object.GetResourceVersion()
		}
		return nil
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	return lab.Equal(fmt.Sprintf("recorded versions of %T", list), stored, listed)
}

// history returns every version so far, oldest first. It fails if a watch has fallen behind for
// good, because the checker would then pass on what it has not seen.
func (r *recorder) history() []version {
	r.fleet.Eventually(r.current...)
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedFunc(slices.Values(r.versions), func(a, b version) int { return cmp.Compare(a.revision, b.revision) })
}
