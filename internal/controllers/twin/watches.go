package twin

import (
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/controllers/triggers"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/queue"
)

// Setup adds the controller.
func Setup(f *fleet.Fleet, on *triggers.Triggers) {
	r := &reconciler{}
	r.twins = controller.New(controller.Options{
		// Thousands of creates at once would take memory, and be ahead of every change at the API server.
		Queue:  queue.Options{Name: "twin", Workers: 16, PerTenant: 4, MaxBacklog: 64},
		LogKey: "twin", MaxObjects: controller.MaxServices,
	}, r.reconcile)
	on.OnTwin(r.twins.Add)
	f.OnResync(r.resync)
}

func (r *reconciler) resync(t *fleet.Tenant) {
	for _, name := range t.Listers().WantedTwinNames() {
		r.twins.AddBacklog(t, name)
	}
	// The Services of these may have gone while the tenant was down.
	for _, name := range append(t.TwinFailures.Twins(), fleet.StateOf[quota](t).names()...) {
		r.twins.AddBacklog(t, name)
	}
}
