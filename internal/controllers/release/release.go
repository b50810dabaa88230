// Package release parks or releases the twins that their Services no longer want. Its key is the namespace
// and name of the Service that the twins are labelled for, which need not exist.
package release

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/cache/syncmap"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/parking"
)

// staleRecheck is how soon a twin is checked again whose Service a live read has found, against the cache.
const staleRecheck = time.Second

type reconciler struct {
	grace time.Duration
}

// orphans has a tenant's twins whose Service is simply not there. An API server that is being restored looks
// the same, so these twins get a grace.
type orphans struct {
	byService syncmap.Map[store.Key, graceStarts]
}

// graceStarts has the Tenant.ConnectedFor at which each grace began, so that only time connected counts.
type graceStarts map[orphanID]time.Duration

// orphanID changes when another Service inherits the twin.
type orphanID struct {
	twin      types.UID
	firstName string
}

func (r reconciler) reconcile(
	ctx context.Context, w *controller.Work, key store.Key,
) (recheck time.Duration, err error) {
	if w.Conn == nil {
		return 0, nil
	}
	service := w.Conn.Services.Get(key)
	if w.Listers.NeedsReleasingCondition(service) {
		return 0, nil
	}
	graces := &fleet.StateOf[orphans](w.Tenant).byService
	earlier, _ := graces.Get(key)
	starts, now := graceStarts{}, w.Tenant.ConnectedFor()

	for _, twin := range w.Listers.Infra.TwinsOf(w.Tenant.InfraID, key) {
		if !w.Listers.Keeps(twin) || twin.DeletionTimestamp != nil {
			continue
		}
		w.Tenant.HasHadVMs() // so that this is still known after the tenant's last twin has gone
		if w.Listers.Redundant(twin) {
			err = errors.Join(err, parking.End(ctx, w, twinplan.End(w.Listers.Tenant, twin, service, time.Now())))
			continue
		}
		if w.Listers.Serves(twin, service) {
			continue
		}
		if !desired.BelongsTo(twin, service) {
			id := orphanID{twin: twin.UID, firstName: names.FirstName(twin)}
			start, started := earlier[id]
			if !started {
				start = now
			}
			starts[id] = start
			if left := start + r.grace - now; left > 0 {
				recheck = controller.Sooner(recheck, left)
				continue
			}
		}
		wait, endErr := endAfterLiveRead(ctx, w, key, twin, service)
		recheck, err = controller.Sooner(recheck, wait), errors.Join(err, endErr)
	}

	if len(starts) > 0 {
		graces.Set(key, starts)
	} else {
		graces.Delete(key)
	}
	return recheck, err
}

// endAfterLiveRead ends a twin if the tenant's API server confirms that no Service wants it. cached is the
// Service that the cache has under the key, or nil.
func endAfterLiveRead(
	ctx context.Context, w *controller.Work, key store.Key, twin *corev1.Service, cached *model.Service,
) (recheck time.Duration, err error) {
	live, err := w.ReadService(ctx, key)
	if err != nil {
		return 0, err
	}
	if w.Listers.Serves(twin, live) {
		return staleRecheck, nil
	}
	return 0, parking.End(ctx, w, twinplan.End(w.Listers.Tenant, twin, cmp.Or(live, cached), time.Now()))
}
