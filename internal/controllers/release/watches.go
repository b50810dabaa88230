package release

import (
	"time"

	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/controllers/triggers"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/queue"
)

// Setup adds the controller. grace is the wait before a release that no finalizer asked for.
func Setup(f *fleet.Fleet, on *triggers.Triggers, grace time.Duration) {
	services := controller.New(controller.Options{
		Queue:  queue.Options{Name: "release", Workers: 16, PerTenant: 2},
		LogKey: "service", MaxObjects: controller.MaxServices,
	}, reconciler{grace: grace}.reconcile)
	on.OnService(services.Add)
	f.OnResync(func(t *fleet.Tenant) {
		if t.Conn() == nil {
			return
		}
		for _, twin := range f.Infra.Twins(t.InfraID) {
			origin, _ := names.OriginOf(twin)
			services.AddBacklog(t, origin.Service)
		}
		for service := range fleet.StateOf[orphans](t).byService.All { // their twins may have gone meanwhile
			services.AddBacklog(t, service)
		}
	})
}
