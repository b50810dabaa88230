// Package vm finds the tenant Nodes that may run in a VM that has changed, and tells the other
// controllers. A tenant can make that a long list, so it is worked out in the tenant's own turn, and
// not on the watch that all tenants share.
package vm

import (
	"context"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
)

// Reconciler is the vm controller. A request has the VM's name, and its hostname for a namespace, since
// that is no longer in the cache once the VMI is gone.
type Reconciler struct {
	fleet       *engine.Fleet
	vms         *engine.Controller
	subscribers []func(*engine.Work, []string)
}

// Setup adds the controller to the manager.
func Setup(mgr mcmanager.Manager, fleet *engine.Fleet) (*Reconciler, error) {
	r := &Reconciler{fleet: fleet, vms: fleet.NewController(engine.ControllerOptions{Name: "vm", Workers: 4, PerTenant: 1})}
	return r, r.vms.Complete(mgr, r)
}

// Notify has changed called with the names of the Nodes. It must be called before the manager starts.
func (r *Reconciler) Notify(changed func(w *engine.Work, nodes []string)) {
	r.subscribers = append(r.subscribers, changed)
}

// Reconcile implements engine.Reconciler.
func (r *Reconciler) Reconcile(_ context.Context, w *engine.Work) (reconcile.Result, error) {
	if w.Conn == nil {
		return reconcile.Result{}, nil
	}
	nodes := sets.New(w.Key.Name, w.Key.Namespace).Delete("")
	found := w.Conn.NodesNaming(w.Key.Name)
	if vmi := w.Snapshot.Inventory.VMI(w.Key.Name); vmi != nil && vmi.FirmwareUUID != "" {
		found = append(found, w.Conn.NodesNaming(vmi.FirmwareUUID)...)
	}
	for _, node := range found {
		nodes.Insert(node.Name)
	}
	for _, changed := range r.subscribers {
		changed(w, nodes.UnsortedList())
	}
	return reconcile.Result{}, nil
}

func (r *Reconciler) add(vm store.Key, labels map[string]string, hostname string) {
	for _, t := range r.fleet.Owners(vm.Namespace, labels) {
		r.vms.Add(t, store.Key{Namespace: hostname, Name: vm.Name})
	}
}
