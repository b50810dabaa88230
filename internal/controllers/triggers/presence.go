package triggers

import (
	"context"
	"maps"
	"sync"

	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/model"
)

// vmPresence remembers whether a tenant has any VM here, and any worker. Every one of its Services can
// depend on that, so a change of either resyncs the tenant.
type vmPresence struct {
	mu               sync.Mutex
	anyVM, anyWorker bool
}

func (tr *Triggers) watchVMsPresence(ctx context.Context) {
	tr.fleet.OnResync(func(t *fleet.Tenant) { updatePresence(t) })
	tr.fleet.Infra.VMIs.Subscribe(ctx, onNewLabels(tr.fleet, func(vmi *model.VMI) (string, map[string]string) {
		return vmi.Key.Namespace, vmi.Labels
	}))
	tr.fleet.Infra.VMs.Subscribe(ctx, onNewLabels(tr.fleet, func(vm *model.VM) (string, map[string]string) {
		return vm.Key.Namespace, vm.Labels
	}))
}

// onNewLabels returns a subscriber that updates the vmPresence of the tenants of an object that comes, goes or
// is labelled anew.
func onNewLabels[T any](f *fleet.Fleet, read func(*T) (namespace string, labels map[string]string)) func(_, _ *T) {
	return func(before, after *T) {
		var namespace string
		var labelsBefore, labelsAfter map[string]string
		if before != nil {
			namespace, labelsBefore = read(before)
		}
		if after != nil {
			namespace, labelsAfter = read(after)
		}
		if maps.Equal(labelsBefore, labelsAfter) {
			return
		}
		for _, t := range append(f.Owners(namespace, labelsBefore), f.Owners(namespace, labelsAfter)...) {
			if updatePresence(t) {
				f.Resync(t)
			}
		}
	}
}

func updatePresence(t *fleet.Tenant) (changed bool) {
	presence, l := fleet.StateOf[vmPresence](t), t.ListersWith(nil)
	presence.mu.Lock()
	defer presence.mu.Unlock()
	anyVM := l.HasMachine(l.Policy.VMs.Labels)
	anyWorker := anyVM && l.HasMachine(l.WorkerSelector())
	changed = anyVM != presence.anyVM || anyWorker != presence.anyWorker
	presence.anyVM, presence.anyWorker = anyVM, anyWorker
	return changed
}
