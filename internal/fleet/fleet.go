// Package fleet is the registry of the tenants that this replica looks after: those of the shards that it
// holds. It has one Tenant for each of them, which connects to the tenant and decides whether to serve it.
package fleet

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/cache/syncmap"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/events"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/tenantspec"
	"github.com/kvfleet/kvfleet/pkg/provider"
	"github.com/kvfleet/kvfleet/pkg/shard"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Options are what a Fleet works with.
type Options struct {
	desired.Installation
	// Namespaces is empty for all.
	Namespaces []string
	Policies   tenantspec.Policies
	Gate       *shard.Gate
	// Infra is the cache of the infra cluster, and Client writes there.
	Infra  *infra.Cache
	Client client.Client
	// Machines is the cache of the cluster that has the Clusters.
	Machines *infra.Machines
	Events   *events.Recorder
	DryRun   bool
}

// Fleet is the tenants that this replica looks after.
type Fleet struct {
	Options
	// Directory has the tenants of all shards.
	Directory *provider.Directory
	// DeletedTwins has the twins that this replica has deleted, until the watch shows that. It tells those
	// deletions from someone else's, which must be logged when they are seen.
	DeletedTwins syncmap.Map[types.UID, struct{}]

	onEngage []func(context.Context, *Tenant, *remote.Connection)
	onResync []func(*Tenant)
	onHealth []func(*Tenant, string)

	// updating keeps the changes of specs in order. It is taken before mu.
	updating sync.Mutex
	mu       sync.RWMutex
	tenants  map[tenant.ID]*Tenant
	// byVMLabel finds the tenants that may own a VM from the VM's labels.
	byVMLabel map[vmLabel][]*Tenant
	// waiting are the tenants whose takeover waits for a neighbour.
	waiting map[*Tenant]struct{}
}

type vmLabel struct{ namespace, key, value string }

// New returns a Fleet with no tenant. Give its NewConnector to the provider.
func New(options Options) *Fleet {
	return &Fleet{
		Options:   options,
		tenants:   map[tenant.ID]*Tenant{},
		byVMLabel: map[vmLabel][]*Tenant{},
		waiting:   map[*Tenant]struct{}{},
	}
}

// SetupWithManager follows the directory until ctx ends. It must come before the controllers' set-up, so
// that a departed tenant exists by the time they hear of its twins.
func (f *Fleet) SetupWithManager(ctx context.Context, mgr mcmanager.Manager, directory *provider.Directory) error {
	f.Directory = directory
	directory.Subscribe(ctx, f.Update)
	// A departed tenant is known only by its twins, so it comes with the first and goes with the last.
	f.Infra.Services.Subscribe(ctx, store.Both(func(twin *corev1.Service) {
		origin, isTwin := names.HolderOf(twin)
		if !isTwin {
			return
		}
		if f.Tenant(origin.InfraID) == nil || f.Infra.CountHeld(origin.InfraID) == 0 {
			f.Update(origin.InfraID)
		}
	}))
	f.Gate.Subscribe(func(owned *shard.Ownership) {
		for _, twin := range f.Infra.Services.All() {
			origin, isTwin := names.HolderOf(twin)
			if isTwin && f.Gate.Of(twin.Namespace) == owned && f.Tenant(origin.InfraID) == nil {
				f.Update(origin.InfraID)
			}
		}
	})
	return mgr.Add(f)
}

// OnEngage has subscribe called for each connection that is engaged, with a context that ends with the
// engagement. A Resync follows. OnEngage must be called before the manager starts.
func (f *Fleet) OnEngage(subscribe func(ctx context.Context, t *Tenant, conn *remote.Connection)) {
	f.onEngage = append(f.onEngage, subscribe)
}

// OnResync has queueAll called at each Resync. It must be called before the manager starts.
func (f *Fleet) OnResync(queueAll func(*Tenant)) { f.onResync = append(f.onResync, queueAll) }

// OnHealth has changed called with the name of each twin for which a health check has a new result. It must be
// called before the manager starts.
func (f *Fleet) OnHealth(changed func(t *Tenant, twin string)) {
	f.onHealth = append(f.onHealth, changed)
}

// Resync has every controller queue all objects of a tenant. The Fleet calls it when a tenant is added, is
// engaged or has a new spec.
func (f *Fleet) Resync(t *Tenant) {
	for _, queueAll := range f.onResync {
		queueAll(t)
	}
}

// Start makes the Fleet a runnable, so that the manager tells it of each engagement.
func (f *Fleet) Start(context.Context) error { return nil }

// Engage implements multicluster.Aware.
func (f *Fleet) Engage(ctx context.Context, name multicluster.ClusterName, engaged cluster.Cluster) error {
	infraID, _ := tenant.ParseID(string(name)) // no tenant has the zero ID
	t := f.Tenant(infraID)
	conn, isConnection := engaged.(*remote.Connection)
	if !isConnection || t == nil {
		return fmt.Errorf("%s is not one of this replica's tenants", name)
	}
	t.engage(ctx, conn)
	for _, subscribe := range f.onEngage {
		subscribe(ctx, t, conn)
	}
	f.Resync(t)
	return nil
}

// Tenant returns the tenant with this infra ID, or nil if it is not this replica's.
func (f *Fleet) Tenant(infraID tenant.ID) *Tenant {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if t := f.tenants[infraID]; t != nil && !t.ended() {
		return t
	}
	return nil
}

// TenantOf returns the tenant that a twin is labelled or parked for, or nil.
func (f *Fleet) TenantOf(twin *corev1.Service) *Tenant {
	if origin, isTwin := names.HolderOf(twin); isTwin {
		return f.Tenant(origin.InfraID)
	}
	return nil
}

// TenantOfTwinNamed is TenantOf for the cached twin with this namespace and name, if there is one.
func (f *Fleet) TenantOfTwinNamed(namespace, name string) *Tenant {
	if twin := f.Infra.Services.Get(store.Key{Namespace: namespace, Name: name}); twin != nil {
		return f.TenantOf(twin)
	}
	return nil
}

// Tenants returns all of this replica's tenants.
func (f *Fleet) Tenants() []*Tenant {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(f.tenants)), (*Tenant).ended)
}

// Owners returns the tenants that may own a VM with these labels.
func (f *Fleet) Owners(namespace string, labels map[string]string) (found []*Tenant) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	for key, value := range labels {
		found = append(found, f.byVMLabel[vmLabel{namespace, key, value}]...)
	}
	return found
}
