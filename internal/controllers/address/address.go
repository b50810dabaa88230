// Package address looks after twins that have no Service: it parks them, lets them expire, releases them,
// and keeps the record of who had which address. Package loadbalancer takes them over.
package address

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"

	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/metrics"
)

// endingsPerTurn lets the tenant's budget pace a long sweep.
const endingsPerTurn = 50

// reconciler has one request for each tenant with parked twins. Those of a departed tenant are left to
// package offboard, which has the proof that it is gone.
type reconciler struct {
	fleet  *engine.Fleet
	sweeps *engine.Controller
	offer  func(*engine.Work, *corev1.Service)
	log    logr.Logger
}

// Setup adds the controller to the manager. offer wakes the Services that claim a twin.
func Setup(mgr mcmanager.Manager, fleet *engine.Fleet, offer func(*engine.Work, *corev1.Service)) error {
	r := &reconciler{fleet: fleet, offer: offer, log: mgr.GetLogger()}
	r.sweeps = fleet.NewController(engine.ControllerOptions{Name: "address", Workers: 8, PerTenant: 1})
	return errors.Join(r.sweeps.Complete(mgr, r), metrics.Registry.Register(collector{fleet}))
}

// Reconcile waits for the tenant to be synced, since one of its Services may claim a twin whose time is up.
func (r *reconciler) Reconcile(ctx context.Context, w *engine.Work) (reconcile.Result, error) {
	if w.Conn == nil {
		return reconcile.Result{}, nil
	}
	for _, twin := range parked(w) {
		r.offer(w, twin)
	}
	recheck, err := Sweep(ctx, w, time.Now())
	return reconcile.Result{RequeueAfter: recheck}, err
}

// Sweep does what is due among the parked twins of a tenant that is synced or gone. It returns how soon
// more is due, or zero. Each of its writes queues the tenant again.
func Sweep(ctx context.Context, w *engine.Work, now time.Time) (recheck time.Duration, err error) {
	twins := parked(w)
	sweep := twinplan.Sweep(w.Snapshot.Tenant, twins, now)
	for _, ending := range sweep.Endings[:min(len(sweep.Endings), endingsPerTurn)] {
		err = errors.Join(err, End(ctx, w, ending))
	}
	for _, twin := range twins {
		err = errors.Join(err, reportDamage(ctx, w, twin))
	}
	return sweep.Recheck, err
}

func parked(w *engine.Work) []*corev1.Service {
	return slices.DeleteFunc(w.Snapshot.Infra.Parked(w.Tenant.InfraID), func(twin *corev1.Service) bool {
		return !w.Snapshot.Parks(twin) || beingReleased(w.Tenant, twin)
	})
}

func reportDamage(ctx context.Context, w *engine.Work, twin *corev1.Service) error {
	damage, told := twinplan.Damage(twin), &w.Tenant.Addresses().Damaged
	if !damage.Exists() {
		told.Forget(twin.UID)
		return nil
	}
	if before, _ := told.Get(twin.UID); before == damage.Message {
		return nil
	}
	if err := w.ToInfra.Event(ctx, Reference(twin), corev1.EventTypeWarning, damage.Reason, damage.Message); err != nil {
		return err
	}
	told.Set(twin.UID, damage.Message)
	logr.FromContextOrDiscard(ctx).Info("Parked twin is damaged", "twin", klog.KObj(twin), "message", damage.Message)
	return nil
}
