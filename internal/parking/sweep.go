// Package parking parks and releases twins, and leaves a record of who had which address. It has no queue: the
// controllers that decide on those writes call it.
package parking

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/events"
)

// maxEndings is how many twins one reconcile ends, so that the tenant's write budget can pace a long sweep.
const maxEndings = 50

// Sweep does what is due among the parked twins of a tenant that is engaged or gone. It returns how soon
// more is due, or zero. Each of its writes changes a parked twin, which queues the tenant again.
func Sweep(ctx context.Context, w *controller.Work, now time.Time) (recheck time.Duration, err error) {
	twins := slices.DeleteFunc(w.Listers.Infra.Parked(w.Tenant.InfraID), func(twin *corev1.Service) bool {
		return !w.Listers.Parks(twin) || alreadyDeleted(w, twin)
	})
	sweep := twinplan.Sweep(w.Listers.Tenant, twins, now)
	for _, ending := range sweep.Endings[:min(len(sweep.Endings), maxEndings)] {
		err = errors.Join(err, End(ctx, w, ending))
	}
	for _, twin := range twins {
		reportDamage(ctx, w, twin)
	}
	return sweep.Recheck, err
}

func reportDamage(ctx context.Context, w *controller.Work, twin *corev1.Service) {
	const key = "damage"
	damage := twinplan.Damage(twin)
	if !damage.Exists() {
		w.InfraEvents.Forget(Reference(twin), key)
		return
	}
	isNew := w.InfraEvents.Record(events.Event{
		About: Reference(twin), Type: corev1.EventTypeWarning, Reason: damage.Reason, Message: damage.Message, Key: key,
	})
	if isNew {
		log := logr.FromContextOrDiscard(ctx)
		log.Info("Parked twin is damaged", "twin", klog.KObj(twin), "message", damage.Message)
	}
}
