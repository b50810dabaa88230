// Package offboard releases or parks the twins of a tenant that is gone. It needs no answer from the tenant.
package offboard

import (
	"context"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"

	"github.com/kvfleet/kvfleet/internal/controllers/address"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

const (
	// proofRecheck is how often a departure is looked into that the live reads did not confirm.
	proofRecheck = 30 * time.Second
	// releasesPerProof keeps the live reads recent, and lets the tenant's budget pace the rest.
	releasesPerProof = 50
)

// reconciler has one request for each departed tenant.
type reconciler struct {
	fleet      *engine.Fleet
	departures *engine.Controller
	grace      time.Duration
}

// Setup adds the controller to the manager. grace is the wait after a tenant's last VM has gone.
func Setup(mgr mcmanager.Manager, fleet *engine.Fleet, grace time.Duration) error {
	r := &reconciler{fleet: fleet, grace: grace, departures: fleet.NewController(engine.ControllerOptions{Name: "offboard", Workers: 2, PerTenant: 1})}
	return r.departures.Complete(mgr, r)
}

// Reconcile ends a tenant's twins once its Cluster or Secret is gone, none of its VMs remains, and
// the grace has passed.
func (r *reconciler) Reconcile(ctx context.Context, w *engine.Work) (reconcile.Result, error) {
	if !w.Tenant.Departed() {
		return reconcile.Result{}, nil
	}
	twins := slices.DeleteFunc(w.Snapshot.Infra.Held(w.Tenant.InfraID), func(twin *corev1.Service) bool {
		return twin.Labels[names.InstanceLabel] != r.fleet.Instance || twin.DeletionTimestamp != nil || !w.Snapshot.Keeps(twin) && !w.Snapshot.Parks(twin)
	})
	if len(twins) == 0 {
		w.Tenant.Departure.Store(nil)
		r.fleet.Update(w.Tenant.InfraID) // twins of a namesake may be left
		return reconcile.Result{}, nil
	}

	var departure engine.Departure
	if before := w.Tenant.Departure.Load(); before != nil {
		departure = *before
	}
	now, told := time.Now(), departure.Why.Reason
	pending := slices.DeleteFunc(slices.Clone(twins), func(twin *corev1.Service) bool {
		return names.IsParked(twin) && (names.IsReserved(twin) || twin.Annotations[names.OffboardedAnnotation] != "")
	})
	var err error
	due, wait := true, time.Duration(0)
	if len(pending) == 0 { // the grace was served before they were parked, so a restart adds none
		departure = engine.Departure{Empty: now.Add(-r.grace), Why: desired.Causef(names.AddressesParked, "its addresses are parked for a cluster of the same name; see `kvfleet addresses`")}
	}
	if len(pending) > 0 || len(twinplan.Sweep(w.Snapshot.Tenant, twins, now).Endings) > 0 {
		due, wait, err = r.decide(ctx, w, &departure)
	}
	if w.Tenant.Departure.Store(&departure); departure.Why.Reason != told {
		logr.FromContextOrDiscard(ctx).Info("Tenant has departed", "reason", departure.Why.Reason, "message", departure.Why.Message)
	}
	if !due {
		return reconcile.Result{RequeueAfter: wait}, err
	}
	if len(pending) == 0 {
		wait, err = address.Sweep(ctx, w, now)
		return reconcile.Result{RequeueAfter: wait}, err
	}
	for _, twin := range pending[:min(len(pending), releasesPerProof)] {
		if err := address.End(ctx, w, twinplan.Offboard(w.Snapshot.Tenant, twin, now)); err != nil {
			return reconcile.Result{}, err
		}
	}
	return reconcile.Result{}, nil // each write queues the tenant again
}

// decide reports whether the release is due. If not, it says in departure why, and when to look again.
func (r *reconciler) decide(ctx context.Context, w *engine.Work, departure *engine.Departure) (due bool, wait time.Duration, err error) {
	snapshot, namespace := w.Snapshot, w.Tenant.InfraID.Namespace
	owns := func(vm *model.VM) bool { return snapshot.Owns(vm.Key, vm.Labels) }
	ownsInstance := func(vmi *model.VMI) bool { return snapshot.Owns(vmi.Key, vmi.Labels) }
	if slices.ContainsFunc(snapshot.Infra.VMsIn(namespace), owns) || slices.ContainsFunc(snapshot.Infra.VMIsIn(namespace), ownsInstance) {
		*departure = engine.Departure{Why: desired.Causef(names.VMsRemain, "its Cluster or Secret is gone, but its load balancers stay as long as it has VMs")}
		return false, 0, nil
	}
	if departure.Empty.IsZero() {
		departure.Empty = time.Now()
	}
	if end := departure.Empty.Add(r.grace); time.Now().Before(end) {
		departure.Why = desired.Causef(names.InGrace, "its load balancers are released or parked at %s", end.UTC().Format(time.RFC3339))
		return false, time.Until(end) + time.Millisecond, nil
	}

	gone, err := r.fleet.Directory.Gone(ctx, w.Tenant.ID, snapshot.FoundBy)
	var machines []*model.VM
	if gone {
		machines, err = infra.LiveMachines(ctx, r.fleet.Client, namespace, "")
	}
	switch {
	case err != nil:
		departure.Why = desired.Causef(names.DepartureNotProven, "%v", err)
		return false, 0, err
	case !gone || slices.ContainsFunc(machines, owns):
		departure.Why = desired.Causef(names.DepartureNotProven, "a live read still finds its Cluster, its Secret or a VM")
		return false, proofRecheck, nil
	default:
		return true, 0, nil
	}
}
