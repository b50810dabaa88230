package handback

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cli/addressbook"
	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/cli/selection"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/text"
)

// restore brings a tenant's twins into KCCM's shape, once the controller has let go of them.
func (h handback) restore(ctx context.Context, t *fleetclient.Tenant) (Result, error) {
	ctx, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	r, err := h.newReader(ctx, t)
	if err != nil {
		return Result{}, err
	}
	// The controller may have parked a twin, or passed one to a new Service, before it stopped.
	own, _, err := r.read(ctx)
	if err != nil {
		return Result{}, err
	}
	result := own.result()
	if result.needsConsent() && !h.options.LoseAddresses {
		return Result{}, errors.New("an address has just been reserved or inherited; " +
			"run handback again to see what it would lose")
	}
	for _, twin := range own.parked { // nothing would release them later
		if err := addressbook.ReleaseTwin(ctx, h.Client, twin, "its tenant is handed back"); err != nil {
			return Result{}, err
		}
	}
	return result, h.reshape(ctx, r)
}

// reshape is level-triggered like the controller, so it also puts right a write that was still under way.
func (h handback) reshape(ctx context.Context, r *reader) error {
	var next round
	for ctx.Err() == nil {
		own, _, err := r.read(ctx)
		if ctx.Err() != nil {
			break
		}
		if err != nil {
			return err
		}
		next = own.nextRound()
		if next.done() {
			return nil
		}
		wrote, err := h.apply(ctx, next)
		if err != nil {
			return err
		}
		// After a write the next round follows at once: some data planes have no endpoints in between.
		if !wrote {
			_ = kube.Sleep(ctx, selection.PollInterval) // the loop checks ctx
		}
	}
	if len(next.waiting) > 0 {
		return fmt.Errorf("the selector of %s finds no ready launcher Pod; check vms.labels and vms.workerLabels",
			text.List(next.waiting, 5))
	}
	return ctx.Err()
}

// apply makes a round's writes, and reports whether any succeeded. A twin whose objects have changed
// meanwhile is left for the next round.
func (h handback) apply(ctx context.Context, next round) (wrote bool, err error) {
	for _, ofTwin := range next.writes {
		for _, w := range ofTwin {
			err := h.write(ctx, w)
			if kube.Raced(err) {
				break
			}
			if err != nil {
				return wrote, err
			}
			wrote = true
		}
	}
	return wrote, nil
}

func (h handback) write(ctx context.Context, w write) (err error) {
	object := w.after
	_, isTwin := object.(*corev1.Service)
	switch {
	case w.after == nil:
		object = w.before
		err = h.Infra.Delete(ctx, object, client.Preconditions{ResourceVersion: new(object.GetResourceVersion())})
	case w.before == nil:
		err = h.Infra.Create(ctx, object)
	case isTwin:
		err = h.Infra.Patch(ctx, object, client.MergeFromWithOptions(w.before, client.MergeFromWithOptimisticLock{}))
	default:
		// before may be what an earlier write of this round has stored.
		object.SetResourceVersion(w.before.GetResourceVersion())
		err = h.Infra.Update(ctx, object)
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", w.what, object.GetName(), err)
	}
	return nil
}
