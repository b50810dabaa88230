package loadbalancer

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/controllers/address"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
)

const (
	// inheritRecheck is how often a Service looks again at a twin that it cannot take over yet.
	inheritRecheck = time.Second
	// roomRecheck is how soon a Service looks whether the twins in its way have left the cache.
	roomRecheck = 50 * time.Millisecond
	// proofLife is for how long a live read stands as proof that a Service is gone.
	proofLife = 30 * time.Second
)

// delay says why the plan must wait, if it must. The earlier release knows a twin only by its name, and
// would replace and then release one that has another.
func (r *twinReconciler) delay(w *engine.Work, view desired.View, plan twinplan.Plan) desired.Cause {
	renames := (view.Twin == nil || plan.Inherits != nil) && plan.Twin != nil && plan.Twin.Name != view.Service.Twin
	switch {
	case renames && r.fleet.Gate.Upgrading():
		return desired.Causef(names.AwaitingUpgrade, "an address is kept for the Service, and it gets its load balancer once the operator's upgrade of kvfleet is complete")
	case plan.Inherits != nil && !names.IsParked(plan.Inherits) && !r.provenGone(w, plan.Inherits):
		return desired.Causef(names.AddressPending, "waiting for the address of the earlier Service, until that is known to be gone")
	}
	return desired.Cause{}
}

// provenGone reports whether a live read has shown that the twin's Service is gone. If not, it asks the
// service controller for one: a tenant that hangs must not hold this controller's workers.
func (r *twinReconciler) provenGone(w *engine.Work, twin *corev1.Service) bool {
	reads, asked := &w.Tenant.Addresses().LiveReads, engine.LiveRead{FirstName: names.FirstName(twin)}
	switch read, _ := reads.Get(twin.UID); {
	case read == asked:
	case read.FirstName == asked.FirstName && time.Since(read.Proven) < proofLife:
		return true
	default:
		reads.Set(twin.UID, asked)
		origin, _ := names.OriginOf(twin)
		r.services.Add(w.Tenant, origin.Service)
	}
	return false
}

// proveGone makes the live read that provenGone has asked for, if it has. cached is the Service that
// now has the name, or nil.
func (r *serviceReconciler) proveGone(ctx context.Context, w *engine.Work, twin *corev1.Service, cached *model.Service) (again time.Duration, err error) {
	read, asked := w.Tenant.Addresses().LiveReads.Get(twin.UID)
	if !asked || !read.Proven.IsZero() || read.FirstName != names.FirstName(twin) || desired.BelongsTo(twin, cached) {
		return 0, nil
	}
	live, err := readLive(ctx, w)
	if err != nil || desired.BelongsTo(twin, live) {
		return time.Second, err // the cache is behind
	}
	read.Proven = time.Now()
	w.Tenant.Addresses().LiveReads.Set(twin.UID, read)
	r.offer(w, twin)
	return 0, nil
}

// offer queues the Services that claim a twin which has no Service.
func (r *twinReconciler) offer(w *engine.Work, twin *corev1.Service) {
	for _, service := range twinplan.ServicesClaiming(w.Snapshot.Tenant, twin) {
		r.twins.Add(w.Tenant, store.Key{Name: w.Snapshot.TwinName(service)})
	}
}

// clearWay releases the parked twins that are in the plan's way, or ends the twin that the Service has
// outgrown. The plan itself is made again once the cache shows that.
func clearWay(ctx context.Context, w *engine.Work, view desired.View, plan twinplan.Plan) (err error) {
	for _, ending := range plan.EndFirst {
		err = errors.Join(err, address.End(ctx, w, ending))
	}
	return err
}

// inherited carries on under the name of the twin that was just taken over.
func (r *twinReconciler) inherited(ctx context.Context, w *engine.Work, twin *corev1.Service) {
	w.Tenant.Addresses().LiveReads.Forget(twin.UID)
	w.Tenant.Addresses().Damaged.Forget(twin.UID)
	w.Tenant.Orphans.Forget(twin.Name)
	w.Tenant.Twins.Forget(w.Key.Name)
	r.twins.AddSince(w.Tenant, store.Key{Name: twin.Name}, w.Changed)
	address.Record(ctx, w, names.AddressReturned, twin, "it was kept from "+twin.Annotations[names.InheritedAnnotation])
}

// addNamesakes queues the Services whose note on a shared address name comes or goes with a change of this
// one. With more than two, no other's does.
func (r *twinReconciler) addNamesakes(t *engine.Tenant, conn *remote.Connection, service *model.Service) {
	for _, claim := range service.StatedClaims() {
		if claim.Kind == model.ByAddressName && conn.CountServicesWith(claim) <= 2 {
			for _, other := range conn.ServicesWith(claim) {
				r.twins.Add(t, t.TwinKey(other))
			}
		}
	}
}
