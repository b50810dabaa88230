package vm

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/remote"
)

// WatchInfra implements engine.Reconciler.
func (r *Reconciler) WatchInfra(ctx context.Context) {
	cache := r.fleet.Infra
	Watch(ctx, r.fleet, func(vmi *model.VMI) { r.add(vmi.Key, vmi.Labels, vmi.Hostname) })
	cache.VMIs.Subscribe(ctx, func(before, after *model.VMI) {
		// A Node that fitted two VMIs by their firmware UUID may now fit one.
		if before != nil && before.FirmwareUUID != "" && (after == nil || after.FirmwareUUID != before.FirmwareUUID) {
			r.add(store.Key{Namespace: before.Key.Namespace, Name: before.FirmwareUUID}, before.Labels, "")
		}
	})
	cache.VMs.Subscribe(ctx, store.Both(func(vm *model.VM) { r.add(vm.Key, vm.Labels, "") }))
	cache.Hosts.Subscribe(ctx, store.Both(func(host *model.Host) {
		for _, vmi := range cache.VMIsOn(host.Name) {
			for _, t := range r.fleet.Owners(vmi.Key.Namespace, vmi.Labels) {
				if len(t.Spec().Policy.Nodes.HostLabels) > 0 {
					r.add(vmi.Key, vmi.Labels, vmi.Hostname)
				}
			}
		}
	}))
}

// WatchTenant has nothing to watch: each controller follows the tenant's Nodes itself.
func (*Reconciler) WatchTenant(context.Context, *engine.Tenant, *remote.Connection) {}

// Resync has nothing to queue: each controller resyncs itself.
func (*Reconciler) Resync(*engine.Tenant) {}

// Watch calls changed for each VMI whose place or address may have changed: with the VMI itself, with
// one of its launcher Pods, or with another user of the same address.
func Watch(ctx context.Context, fleet *engine.Fleet, changed func(*model.VMI)) {
	cache := fleet.Infra
	cache.SubscribeToAddressDisputes(ctx, changed)
	cache.VMIs.Subscribe(ctx, func(before, after *model.VMI) {
		if before == nil || after == nil || !onlyIdleLabelsDiffer(fleet, before, after) {
			store.Both(changed)(before, after)
		}
	})
	cache.Launchers.Subscribe(ctx, store.Both(func(launcher *model.Launcher) {
		for _, vmi := range cache.VMIsOf(launcher) {
			changed(vmi)
		}
	}))
}

// onlyIdleLabelsDiffer reports whether a tenant's VMI has changed in nothing but labels that no policy
// reads. That decides nothing, and would wake every Service with a pod on the VM.
func onlyIdleLabelsDiffer(fleet *engine.Fleet, before, after *model.VMI) bool {
	relabelled := *before
	if relabelled.Labels = after.Labels; !reflect.DeepEqual(&relabelled, after) {
		return false
	}
	owned := false
	for _, t := range slices.Concat(fleet.Owners(before.Key.Namespace, before.Labels), fleet.Owners(after.Key.Namespace, after.Labels)) {
		snapshot := t.InfraSnapshot()
		read := slices.AppendSeq(slices.Clone(snapshot.Policy.Nodes.VMILabels), maps.Keys(snapshot.WorkerSelector()))
		if !maps.Equal(model.Pick(before.Labels, read), model.Pick(after.Labels, read)) {
			return false
		}
		owned = owned || snapshot.Owns(after.Key, after.Labels)
	}
	return owned // a VM that is kept under earlier settings may depend on any label
}
