// Package loadbalancer serves the tenants' LoadBalancer Services, with three controllers:
//
//   - twin writes the infra Service, which may be one that it takes over.
//   - slice writes its EndpointSlices, and reaches the verdict on the tenant's Service.
//   - service writes that verdict and the finalizer to the tenant, and ends the twins it does not want.
//
// They are apart so that a write that hangs in one holds up neither of the others.
package loadbalancer

import (
	"errors"
	"time"

	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"

	"github.com/kvfleet/kvfleet/internal/controllers/address"
	"github.com/kvfleet/kvfleet/internal/controllers/vm"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
)

// OpenShift refuses slices with Pod addresses from a writer that lacks this right.
// +kubebuilder:rbac:groups=discovery.k8s.io,resources=endpointslices/restricted,verbs=create

// Setup adds the controllers that the installation runs. grace is the wait before a release that no
// finalizer asked for. It returns the slice controller.
func Setup(mgr mcmanager.Manager, fleet *engine.Fleet, vms *vm.Reconciler, grace time.Duration) (*engine.Controller, error) {
	var twins, services *engine.Controller
	if fleet.Twins {
		// All else in a first start follows from its twins, so pacing those paces the whole.
		twins = fleet.NewController(engine.ControllerOptions{Name: "twin", LogKey: "twin", Workers: 16, PerTenant: 4, BacklogAtOnce: 64})
		services = fleet.NewController(engine.ControllerOptions{Name: "service", LogKey: "service", Workers: 32, PerTenant: 2})
	}
	// While the infra cluster is slow, as in a drain, changes had better wait in the queue than at the API
	// server: here those of one twin merge into one write.
	slices := fleet.NewController(engine.ControllerOptions{Name: "slice", LogKey: "twin", Workers: 32, PerTenant: 4, LivePatience: 250 * time.Millisecond})
	sliceReconciler := &sliceReconciler{fleet: fleet, slices: slices, services: services}
	vms.Notify(sliceReconciler.vmChanged)
	if err := slices.Complete(mgr, sliceReconciler); err != nil || !fleet.Twins {
		return slices, err
	}
	twinReconciler := &twinReconciler{fleet: fleet, twins: twins, slices: slices, services: services}
	vms.Notify(twinReconciler.vmChanged)
	return slices, errors.Join(
		twins.Complete(mgr, twinReconciler),
		services.Complete(mgr, &serviceReconciler{fleet: fleet, services: services, grace: grace, offer: twinReconciler.offer}),
		address.Setup(mgr, fleet, twinReconciler.offer),
	)
}
