package fleet

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/tenantspec"
	"github.com/kvfleet/kvfleet/pkg/provider"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// NewConnector is the provider's option of that name. It adds the tenant, which is its own Connector.
func (f *Fleet) NewConnector(
	ctx context.Context, found *provider.DiscoveredTenant, control provider.Control,
) provider.Connector {
	f.updating.Lock()
	defer f.updating.Unlock()
	// The tenant may have changed since the provider looked, and Update then had no Tenant to tell.
	if latest := f.Directory.Lookup(found.Name); latest != nil && latest.ID == found.ID {
		found = latest
	}
	return f.add(ctx, tenantspec.New(found, f.Policies), control)
}

// PolicyChanged asks Options.Policies again for every tenant. Only the tenants whose policy is different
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

// Update brings the spec of a tenant up to date. The provider adds and removes the tenants that it finds.
// Update adds and removes the departed ones, whose slices must still follow their VMs.
func (f *Fleet) Update(infraID tenant.ID) {
	owned := f.Gate.Of(infraID.Namespace)
	if owned == nil {
		return
	}
	f.updating.Lock()
	defer f.updating.Unlock()
	found, t := f.Directory.Lookup(infraID), f.Tenant(infraID)
	if t != nil && !t.Departed() {
		if found != nil && found.ID == t.ID {
			f.setSpec(t, tenantspec.New(found, f.Policies))
		}
		return
	}
	var spec *tenantspec.Spec
	if found == nil {
		spec = f.departedSpec(infraID)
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

// departedSpec reads a tenant's spec from its twins. It prefers a twin with this installation's mark, since
// only those are released.
func (f *Fleet) departedSpec(infraID tenant.ID) *tenantspec.Spec {
	var unmarked *tenantspec.Spec
	for _, twin := range f.Infra.Held(infraID) {
		if twin.Labels[names.InstanceLabel] == f.Instance {
			if spec := tenantspec.Departed(twin, infraID, f.Policies, f.Namespaces); spec != nil {
				return spec
			}
		} else if unmarked == nil {
			unmarked = tenantspec.Departed(twin, infraID, f.Policies, f.Namespaces)
		}
	}
	return unmarked
}

func (f *Fleet) add(ctx context.Context, spec *tenantspec.Spec, control provider.Control) *Tenant {
	t := newTenant(ctx, f, spec, control)
	f.mu.Lock()
	if earlier := f.tenants[t.InfraID]; earlier != nil {
		earlier.stop()
	}
	f.tenants[t.InfraID] = t
	f.index(t, spec)
	f.mu.Unlock()
	context.AfterFunc(t.ctx, func() { f.remove(t) })
	f.Resync(t)
	return t
}

func (f *Fleet) remove(t *Tenant) {
	f.mu.Lock()
	if f.tenants[t.InfraID] == t {
		delete(f.tenants, t.InfraID)
	}
	delete(f.waiting, t)
	f.unindex(t, t.Spec())
	f.mu.Unlock()
	t.Contests.Stop()
	f.wakeNeighbours(t)
	f.Update(t.InfraID) // it may have departed
}

func (f *Fleet) setSpec(t *Tenant, spec *tenantspec.Spec) {
	f.mu.Lock()
	before := t.spec.Swap(spec)
	f.unindex(t, before)
	f.index(t, spec)
	f.mu.Unlock()

	withNewEntry := *before
	withNewEntry.Entry = spec.Entry
	if reflect.DeepEqual(&withNewEntry, spec) {
		return
	}
	if spec.Takeover == names.HandBack {
		t.Health.Clear() // no controller runs for the tenant any more
	}
	f.Resync(t)
	switch {
	case t.Departed():
	case remote.SettingsOf(before.Policy).Equal(remote.SettingsOf(spec.Policy)):
		t.control.Wake()
	default:
		t.control.Reconnect()
	}
}

// index adds a tenant to byVMLabel, and unindex removes it. Both need the lock.
func (f *Fleet) index(t *Tenant, spec *tenantspec.Spec) {
	if !t.ended() {
		label := indexedLabel(spec)
		f.byVMLabel[label] = append(f.byVMLabel[label], t)
	}
}

func (f *Fleet) unindex(t *Tenant, spec *tenantspec.Spec) {
	label := indexedLabel(spec)
	f.byVMLabel[label] = slices.DeleteFunc(f.byVMLabel[label], func(other *Tenant) bool { return other == t })
	if len(f.byVMLabel[label]) == 0 {
		delete(f.byVMLabel, label)
	}
}

// indexedLabel picks one of a tenant's VM labels. Any will do, since its VMs have them all.
func indexedLabel(spec *tenantspec.Spec) vmLabel {
	labels := spec.Policy.VMs.Labels
	key := slices.Min(slices.Collect(maps.Keys(labels)))
	return vmLabel{spec.InfraID.Namespace, key, labels[key]}
}
