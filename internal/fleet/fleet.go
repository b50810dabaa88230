// Package fleet runs kvfleet's controllers for the tenants of the shards that the replica holds.
//
// The Fleet has one Tenant for each of them, with all that is known of it. A Controller hands its
// Reconciler one piece of Work at a time, from a queue that is fair among tenants.
package fleet

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/kvfleet/kvfleet/internal/tenantspec"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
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
	DryRun bool
}

// Fleet is the tenants that this replica looks after.
type Fleet struct {
	Options
	// Directory has the tenants of all shards.
	Directory *provider.Directory
	Addresses Addresses
	// resyncs are the controllers' ways to queue all of a tenant. They are set before the manager starts.
	resyncs []func(*Tenant)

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
	return &Fleet{Options: options, tenants: map[tenant.ID]*Tenant{}, byVMLabel: map[vmLabel][]*Tenant{}, waiting: map[*Tenant]struct{}{}}
}

// SetupWithManager follows the directory until ctx ends. It must come before the controllers' set-up.
func (f *Fleet) SetupWithManager(ctx context.Context, mgr mcmanager.Manager, directory *provider.Directory) error {
	f.Directory = directory
	directory.Subscribe(ctx, f.Update)
	f.Infra.Services.Subscribe(ctx, store.Both(func(twin *corev1.Service) {
		if origin, isTwin := names.HolderOf(twin); isTwin && (f.Tenant(origin.InfraID) == nil || f.Infra.CountHeld(origin.InfraID) == 0) {
			f.Update(origin.InfraID)
		}
	}))
	f.Gate.Subscribe(func(owned *shard.Ownership) {
		for _, twin := range f.Infra.Services.All() {
			if origin, isTwin := names.HolderOf(twin); isTwin && f.Gate.Of(twin.Namespace) == owned && f.Tenant(origin.InfraID) == nil {
				f.Update(origin.InfraID)
			}
		}
	})
	return mgr.Add(f)
}

// Start makes the Fleet a runnable, so that the manager tells it of each engagement.
func (f *Fleet) Start(context.Context) error { return nil }

// Engage implements multicluster.Aware.
func (f *Fleet) Engage(ctx context.Context, name multicluster.ClusterName, engaged cluster.Cluster) error {
	conn, isLean := engaged.(*remote.Connection)
	t := f.named(name)
	if !isLean || t == nil {
		return fmt.Errorf("%s is not one of this replica's tenants", name)
	}
	t.engage(ctx, conn)
	return nil
}

// NewConnector is the provider's option of that name. The Tenant is its own Connector.
func (f *Fleet) NewConnector(ctx context.Context, entry *provider.DiscoveredTenant, control provider.Control) provider.Connector {
	f.updating.Lock()
	defer f.updating.Unlock()
	if now := f.Directory.Lookup(entry.Name); now != nil && now.ID == entry.ID { // Update may have come first, and found no tenant
		entry = now
	}
	return f.add(ctx, tenantspec.New(entry, f.Policies), control)
}

// Tenant returns the tenant with this infra ID, or nil if it is not this replica's.
func (f *Fleet) Tenant(infraID tenant.ID) *Tenant {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if t := f.tenants[infraID]; t != nil && t.ctx.Err() == nil {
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

func (f *Fleet) named(name multicluster.ClusterName) *Tenant {
	infraID, _ := tenant.ParseID(string(name)) // no tenant has the zero ID
	return f.Tenant(infraID)
}

// Tenants returns all of this replica's tenants.
func (f *Fleet) Tenants() []*Tenant {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(f.tenants)), func(t *Tenant) bool { return t.ctx.Err() != nil })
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

// PolicyChanged takes in the present answers of Policies. Only the tenants whose policy is different
// are reconciled, and only those whose connection settings are different are connected again.
func (f *Fleet) PolicyChanged() {
	f.Directory.Relocate()
	f.updating.Lock() // waits for a tenant that is being added under the earlier policy
	tenants := f.Tenants()
	f.updating.Unlock()
	for _, t := range tenants {
		f.Update(t.InfraID)
	}
}

// Update brings the spec of a tenant up to date. The provider adds and removes the tenants that it
// finds, and Update the departed ones, whose slices must still follow their VMs.
func (f *Fleet) Update(infraID tenant.ID) {
	owned := f.Gate.Of(infraID.Namespace)
	if owned == nil {
		return
	}
	f.updating.Lock()
	defer f.updating.Unlock()
	entry, t := f.Directory.Lookup(infraID), f.Tenant(infraID)
	if t != nil && !t.Departed() {
		if entry != nil && entry.ID == t.ID {
			f.setSpec(t, tenantspec.New(entry, f.Policies))
		}
		return
	}
	var spec *tenantspec.Spec
	if entry == nil {
		spec = f.departed(infraID)
	}
	switch {
	case spec != nil && t != nil && spec.ID == t.ID:
		f.setSpec(t, spec)
	case spec != nil:
		f.add(owned.Context(), spec, nil)
	case t != nil:
		t.stop()
	}
}

// departed prefers the tenant of a twin that has this installation's mark, since only those are released.
func (f *Fleet) departed(infraID tenant.ID) *tenantspec.Spec {
	twins := f.Infra.Held(infraID)
	for _, marked := range []bool{true, false} {
		for _, twin := range twins {
			if (twin.Labels[names.InstanceLabel] == f.Instance) == marked {
				if spec := tenantspec.Departed(twin, infraID, f.Policies, f.Namespaces); spec != nil {
					return spec
				}
			}
		}
	}
	return nil
}

func (f *Fleet) add(ctx context.Context, spec *tenantspec.Spec, control provider.Control) *Tenant {
	t := newTenant(ctx, f, spec, control)
	f.mu.Lock()
	if earlier := f.tenants[t.InfraID]; earlier != nil {
		earlier.stop()
	}
	f.tenants[t.InfraID] = t
	f.indexVMLabel(t, nil, spec)
	f.mu.Unlock()
	context.AfterFunc(t.ctx, func() { f.remove(t) })
	f.resync(t)
	return t
}

func (f *Fleet) remove(t *Tenant) {
	f.mu.Lock()
	if f.tenants[t.InfraID] == t {
		delete(f.tenants, t.InfraID)
	}
	delete(f.waiting, t)
	f.indexVMLabel(t, t.Spec(), nil)
	f.mu.Unlock()
	t.contests.end()
	f.wakeNeighbours(t)
	f.Update(t.InfraID) // it may have departed
}

func (f *Fleet) setSpec(t *Tenant, spec *tenantspec.Spec) {
	f.mu.Lock()
	before := t.spec.Swap(spec)
	f.indexVMLabel(t, before, spec)
	f.mu.Unlock()
	unchanged := *before
	if unchanged.Entry = spec.Entry; reflect.DeepEqual(&unchanged, spec) {
		return
	}
	f.resync(t)
	switch {
	case t.Departed():
	case remote.SettingsOf(before.Policy).Equal(remote.SettingsOf(spec.Policy)):
		t.control.Wake()
	default:
		t.control.Reconnect()
	}
}

func (f *Fleet) resync(t *Tenant) {
	for _, resync := range f.resyncs {
		resync(t)
	}
}

// indexVMLabel moves a tenant within byVMLabel. Any one of its VM labels will do, since its VMs have them all.
func (f *Fleet) indexVMLabel(t *Tenant, from, to *tenantspec.Spec) {
	labelOf := func(spec *tenantspec.Spec) vmLabel {
		key := slices.Min(slices.Collect(maps.Keys(spec.Policy.VMs.Labels)))
		return vmLabel{t.InfraID.Namespace, key, spec.Policy.VMs.Labels[key]}
	}
	if from != nil {
		label := labelOf(from)
		if f.byVMLabel[label] = slices.DeleteFunc(f.byVMLabel[label], func(other *Tenant) bool { return other == t }); len(f.byVMLabel[label]) == 0 {
			delete(f.byVMLabel, label)
		}
	}
	if to != nil && t.ctx.Err() == nil {
		f.byVMLabel[labelOf(to)] = append(f.byVMLabel[labelOf(to)], t)
	}
}
