package soak

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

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

// moment orders what happens in the infra cluster.
type moment struct {
	// era counts the restores so far. Each takes etcd's revision back.
	era      int
	revision uint64
}

func (m moment) compare(other moment) int {
	return cmp.Or(cmp.Compare(m.era, other.era), cmp.Compare(m.revision, other.revision))
}

// version is one stored change of an object.
type version struct {
	moment
	object  client.Object
	deleted bool
	// seen is when the recorder learned of it.
	seen time.Time
}

// retirement is the last moment recorded, and the time, before the soak retired a Service.
type retirement struct {
	moment
	time time.Time
}

// history is all that the checker goes by.
type history struct {
	// infra and tenants hold the versions that each side has stored, oldest first.
	infra, tenants []version
	retired        map[types.UID]retirement
	// retainFor is the policy of each infra namespace.
	retainFor map[string]time.Duration
}

// recorder watches the API servers directly, past every proxy and fault.
type recorder struct {
	fleet *lab.Fleet
	// stopInfra ends the watches of the present era.
	stopInfra context.CancelFunc
	// current holds, for each list, when its latest watch has delivered all that the server stores.
	current map[string]lab.Check

	mu       sync.Mutex
	recorded history
	now      moment
}

func record(f *lab.Fleet, retainFor map[string]time.Duration) *recorder {
	r := &recorder{
		fleet:    f,
		current:  map[string]lab.Check{},
		recorded: history{retired: map[types.UID]retirement{}, retainFor: retainFor},
	}
	r.follow(f.Context(), f.Lab.Tenants[0], &corev1.ServiceList{})
	r.followInfra()
	return r
}

func (r *recorder) followInfra() {
	var ctx context.Context
	ctx, r.stopInfra = context.WithCancel(r.fleet.Context())
	for _, list := range []client.ObjectList{
		&corev1.ServiceList{}, &discoveryv1.EndpointSliceList{},
		&kubevirtv1.VirtualMachineInstanceList{}, &corev1.PodList{},
		&clusterv1.ClusterList{}, &corev1.SecretList{},
	} {
		r.follow(ctx, r.fleet.Lab.Infra, list)
	}
}

// across runs restore, and then records a new era that begins with what was restored.
func (r *recorder) across(restore func()) {
	r.stopInfra()
	restore()
	r.mu.Lock()
	r.now = moment{era: r.now.era + 1}
	r.mu.Unlock()
	r.followInfra()
}

// retire must be called before a Service is deleted or changes its type.
func (r *recorder) retire(s *service) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.recorded.retired[s.UID] = retirement{r.now, time.Now()}
}

// follow records what the server holds now, and then each change.
func (r *recorder) follow(ctx context.Context, server *lab.Server, list client.ObjectList) {
	f, era, stored := r.fleet, r.now.era, map[types.UID]string{}
	see := func(object client.Object, deleted bool) {
		revision, _ := strconv.ParseUint(object.GetResourceVersion(), 10, 64)
		v := version{moment: moment{era, revision}, object: object, deleted: deleted, seen: time.Now()}
		r.mu.Lock()
		defer r.mu.Unlock()
		if stored[object.GetUID()] = object.GetResourceVersion(); deleted {
			delete(stored, object.GetUID())
		}
		if server != f.Lab.Infra {
			r.recorded.tenants = append(r.recorded.tenants, v)
			return
		}
		r.recorded.infra = append(r.recorded.infra, v)
		if v.compare(r.now) > 0 {
			r.now = v.moment
		}
	}

	empty := func() client.ObjectList { return list.DeepCopyObject().(client.ObjectList) }
	first := empty()
	f.Must(eachObject(ctx, server, first, func(object client.Object) { see(object, false) }))
	events, err := watchtools.NewRetryWatcherWithContext(ctx, first.GetResourceVersion(), &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return server.Watch(ctx, list, &client.ListOptions{Raw: &options})
		},
	})
	f.Must(err)
	go func() {
		for event := range events.ResultChan() {
			if object, isObject := event.Object.(client.Object); isObject {
				see(object, event.Type == watch.Deleted)
			}
		}
	}()

	what := fmt.Sprintf("recorded versions of %T at %s", list, server.Config.Host)
	r.current[what] = func() error {
		listed := map[types.UID]string{}
		err := eachObject(
			ctx,
			server,
			empty(),
			func(object client.Object) { listed[object.GetUID()] = object.GetResourceVersion() },
		)
		r.mu.Lock()
		defer r.mu.Unlock()
		return cmp.Or(err, lab.Equal(what, stored, listed))
	}
}

func eachObject(ctx context.Context, server *lab.Server, list client.ObjectList, visit func(client.Object)) error {
	if err := server.List(ctx, list); err != nil {
		return err
	}
	return meta.EachListItem(list, func(item runtime.Object) error {
		visit(item.(client.Object))
		return nil
	})
}

// history returns all so far. It fails if a watch has fallen behind for good, because the checker
// would then pass on what it has not seen.
func (r *recorder) history() history {
	r.fleet.Eventually(slices.Collect(maps.Values(r.current))...)
	r.mu.Lock()
	defer r.mu.Unlock()
	return history{
		infra: slices.SortedFunc(
			slices.Values(r.recorded.infra),
			func(a, b version) int { return a.compare(b.moment) },
		),
		tenants: slices.Clone(
			r.recorded.tenants,
		),
		retired:   maps.Clone(r.recorded.retired),
		retainFor: r.recorded.retainFor,
	}
}
