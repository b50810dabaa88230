package vm

import (
	"context"

	"github.com/kvfleet/kvfleet/pkg/internal/engine"
	"github.com/kvfleet/kvfleet/pkg/internal/infra"
	"github.com/kvfleet/kvfleet/pkg/internal/model"
	"github.com/kvfleet/kvfleet/pkg/internal/remote"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
)

// WatchInfra implements engine.Reconciler.
func (r *Reconciler) WatchInfra(ctx context.Context) {
	cache := r.fleet.Infra
	Watch(ctx, cache, func(vmi *model.VMI) { r.add(vmi.Key, vmi.Labels, vmi.Hostname) })
	cache.VMIs.Subscribe(ctx, func(before, after *model.VMI) {
		// A Node that fitted two VMIs by their firmware UUID may now fit one.
		if before != nil && before.FirmwareUUID != "" && (after == nil || after.FirmwareUUID != before.FirmwareUUID) {
			r.add(table.Key{Namespace: before.Key.Namespace, Name: before.FirmwareUUID}, before.Labels, "")
		}
	})
	cache.VMs.Subscribe(ctx, table.Both(func(vm *model.VM) { r.add(vm.Key, vm.Labels, "") }))
	cache.Hosts.Subscribe(ctx, table.Both(func(host *infra.Host) {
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
// one of its launcher Pods, or with another VMI that reports the same address.
func Watch(ctx context.Context, cache *infra.Cache, changed func(*model.VMI)) {
	withRivals := func(vmi *model.VMI) {
		changed(vmi)
		for _, network := range vmi.Networks {
			for _, address := range network.Addresses {
				for _, rival := range cache.Claimants(network.ID, address.IP) {
					if rival.Key != vmi.Key {
						changed(rival)
					}
				}
			}
		}
	}
	cache.VMIs.Subscribe(ctx, table.Both(withRivals))
	cache.Launchers.Subscribe(ctx, table.Both(func(launcher *model.Launcher) {
		for _, vmi := range cache.VMIsOf(launcher) {
			withRivals(vmi)
		}
	}))
}
