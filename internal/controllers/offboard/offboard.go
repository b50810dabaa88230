// Package offboard releases or parks the twins of a tenant that is gone. It needs no answer from the tenant,
// and has one key for each departed tenant.
package offboard

import (
	"context"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/parking"
)

const (
	// proofRecheck is how often a departure is checked again that the live reads did not confirm.
	proofRecheck = 30 * time.Second
	// maxEndings is how many twins are ended after one round of live reads. That keeps the reads recent, and
	// lets the tenant's write budget pace the rest.
	maxEndings = 50
)

type reconciler struct {
	fleet *fleet.Fleet
	grace time.Duration
}

// reconcile ends a tenant's twins once its Cluster or Secret is gone, none of its VMs remains, and the grace
// has passed. Each of its writes changes a twin, which queues the tenant again.
func (r *reconciler) reconcile(ctx context.Context, w *controller.Work, _ struct{}) (recheck time.Duration, err error) {
	twins := markedTwins(w)
	if len(twins) == 0 {
		w.Tenant.Departure.Store(nil)
		r.fleet.Update(w.Tenant.InfraID) // the twins of a tenant with the same name may be left
		return 0, nil
	}
	var departure fleet.Departure
	if before := w.Tenant.Departure.Load(); before != nil {
		departure = *before
	}
	now, lastReason := time.Now(), departure.Why.Reason
	pending := slices.DeleteFunc(slices.Clone(twins), alreadyOffboarded)
	if len(pending) == 0 { // the grace had passed before they were parked, so a restart adds none
		departure.WithoutVMsSince = now.Add(-r.grace)
		departure.Why = desired.Causef(names.AddressesParked,
			"its addresses are parked for a cluster of the same name; see `kvfleet addresses`")
	}
	due := true
	if len(pending) > 0 || len(twinplan.Sweep(w.Listers.Tenant, twins, now).Endings) > 0 {
		due, recheck, err = r.decide(ctx, w, &departure)
	}
	w.Tenant.Departure.Store(&departure)
	if why := departure.Why; why.Reason != lastReason {
		logr.FromContextOrDiscard(ctx).Info("Tenant has departed", "reason", why.Reason, "message", why.Message)
	}

	if !due {
		return recheck, err
	}
	if len(pending) == 0 {
		return parking.Sweep(ctx, w, now)
	}
	for _, twin := range pending[:min(len(pending), maxEndings)] {
		if err := parking.End(ctx, w, twinplan.Offboard(w.Listers.Tenant, twin, now)); err != nil {
			return 0, err
		}
	}
	return 0, nil
}

// markedTwins returns the tenant's twins, served or parked, that have this installation's mark.
func markedTwins(w *controller.Work) []*corev1.Service {
	return slices.DeleteFunc(w.Listers.Infra.Held(w.Tenant.InfraID), func(twin *corev1.Service) bool {
		marked := twin.Labels[names.InstanceLabel] == w.Listers.Instance
		tenants := w.Listers.Keeps(twin) || w.Listers.Parks(twin)
		return !marked || !tenants || twin.DeletionTimestamp != nil
	})
}

func alreadyOffboarded(twin *corev1.Service) bool {
	outlivesTenant := names.IsReserved(twin) || twin.Annotations[names.OffboardedAnnotation] != ""
	return names.IsParked(twin) && outlivesTenant
}

// decide reports whether the release is due. If not, it says why in departure, and when to check again.
func (r *reconciler) decide(
	ctx context.Context, w *controller.Work, departure *fleet.Departure,
) (due bool, recheck time.Duration, err error) {
	l, namespace := w.Listers, w.Tenant.Namespace()
	if l.HasMachine(l.Policy.VMs.Labels) {
		*departure = fleet.Departure{Why: desired.Causef(names.VMsRemain,
			"its Cluster or Secret is gone, but its load balancers stay as long as it has VMs")}
		return false, 0, nil
	}
	if departure.WithoutVMsSince.IsZero() {
		departure.WithoutVMsSince = time.Now()
	}
	// The clock is read once. A second reading could be past the end, and the tenant would never be checked again.
	end := departure.WithoutVMsSince.Add(r.grace)
	if left := time.Until(end); left > 0 {
		departure.Why = desired.Causef(names.InGrace,
			"its load balancers are released or parked at %s", end.UTC().Format(time.RFC3339))
		return false, left + time.Millisecond, nil
	}

	gone, err := r.fleet.Directory.Gone(ctx, w.Tenant.ID, l.FoundBy)
	var machines []*model.VM
	if gone {
		machines, err = infra.LiveMachines(ctx, r.fleet.Client, namespace, "")
	}
	switch {
	case err != nil:
		departure.Why = desired.Causef(names.DepartureNotProven, "%v", err)
		return false, 0, err
	case !gone || slices.ContainsFunc(machines, func(vm *model.VM) bool { return l.Owns(vm.Key, vm.Labels) }):
		departure.Why = desired.Causef(names.DepartureNotProven,
			"a live read still finds its Cluster, its Secret or a VM")
		return false, proofRecheck, nil
	default:
		return true, 0, nil
	}
}
