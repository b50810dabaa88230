// Package slice writes the EndpointSlices of each twin. Its key is the twin's name.
//
// It reads only caches. While a tenant is down, standing by, gone or has an invalid policy, the view has no
// Service, and the slices go on following the VMs that they name.
package slice

import (
	"cmp"
	"context"
	"slices"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/syncmap"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/metrics"
)

// cacheLimit is the multiple of limits.cacheBytes at which a tenant's slices stop growing.
const cacheLimit = 1.75

type reconciler struct {
	// ownUpdates has a slice while it is being put in the cache, if its update was the only change of a plan.
	// That is the usual case, and planning again would only find that nothing is left to do.
	ownUpdates syncmap.Map[*discoveryv1.EndpointSlice, struct{}]
}

// OpenShift refuses slices with Pod addresses from a writer that lacks the first of these rights.
// +kubebuilder:rbac:groups=discovery.k8s.io,resources=endpointslices/restricted,verbs=create
// +kubebuilder:rbac:groups=discovery.k8s.io,resources=endpointslices,verbs=create;update;delete
// +kubebuilder:rbac:groups="",resources=services/finalizers,verbs=update

func (r *reconciler) reconcile(ctx context.Context, w *controller.Work, twin string) (time.Duration, error) {
	view := w.Listers.View(twin)
	if wait := waitForDeletions(w, view); wait > 0 {
		return wait, nil
	}
	if w.Tenant.Spec().Invalid != "" {
		view = sliceplan.UnderStoredSettings(view)
	}
	plan := sliceplan.Compute(view)
	changes := diff.Slices(view, plan)

	var cacheFull error
	if !fitsCache(w, view, changes) { // follow the VMs last written, as for a tenant that is down
		withoutService := view
		withoutService.Service = nil
		plan, cacheFull = sliceplan.Compute(withoutService), controller.ErrCacheFull
		changes = diff.Slices(withoutService, plan)
	}

	if !w.ToInfra.DryRun {
		w.Tenant.Health.Set(twin, plan.Probes)
	}
	err := cmp.Or(r.apply(ctx, w, view, plan, changes), cacheFull)
	if cause, settled := w.FailureCause(err); settled {
		w.Tenant.SliceFailures.Set(twin, view.Service, cause)
	}
	return plan.Recheck, err
}

// waitForDeletions returns how long to wait for the watch, if the view still has a slice that was deleted.
func waitForDeletions(w *controller.Work, view desired.View) (wait time.Duration) {
	for _, slice := range view.Written {
		wait = max(wait, w.Listers.Infra.Slices.Entry(client.ObjectKeyFromObject(slice)).Behind())
	}
	return wait
}

// fitsCache is false if the changes add endpoints to a cache that is full. A pod's move adds none.
func fitsCache(w *controller.Work, view desired.View, changes []diff.Change) bool {
	if len(changes) == 0 || !w.CacheExceeds(cacheLimit) {
		return true
	}
	added := 0
	for _, change := range changes {
		sameName := func(s *discoveryv1.EndpointSlice) bool { return s.Name == change.Slice.Name }
		if i := slices.IndexFunc(view.Written, sameName); i >= 0 {
			added -= len(view.Written[i].Endpoints)
		}
		if change.Verb != diff.Delete {
			added += len(change.Slice.Endpoints)
		}
	}
	return added <= 0
}

// apply makes the changes in their order, and stops at the first that fails. Each write queues the twin again,
// so changes that need several rounds go on by themselves.
func (r *reconciler) apply(
	ctx context.Context, w *controller.Work, view desired.View, plan sliceplan.Plan, changes []diff.Change,
) error {
	for _, change := range changes {
		ctx := w.Describe(ctx, func() []diff.Difference { return change.Differences(view.Written) })
		slice := new(*change.Slice) // the answer replaces the copy, and leaves what it shares with the cache
		name, state := change.State(plan)
		err := w.Write(string(view.Twin.UID)+name, state, func() error { return send(ctx, w, change.Verb, slice) })
		if err != nil {
			return err
		}
		if change.Verb != diff.Delete && !w.ToInfra.DryRun {
			r.assume(w, slice, len(changes) == 1 && change.IsFinal())
		}
	}
	if len(changes) > 0 && !w.Changed.IsZero() {
		metrics.Propagation.Observe(time.Since(w.Changed).Seconds())
	}
	return nil
}

func send(ctx context.Context, w *controller.Work, verb diff.Verb, slice *discoveryv1.EndpointSlice) error {
	switch verb {
	case diff.Create:
		return w.ToInfra.Create(ctx, slice)
	case diff.Delete:
		return remove(ctx, w, slice)
	default:
		// One empty entry ends the tracking of field managers, which is much of the API server's work on a slice.
		slice.ManagedFields = []metav1.ManagedFieldsEntry{{}}
		return w.ToInfra.Update(ctx, slice)
	}
}

func (r *reconciler) assume(w *controller.Work, slice *discoveryv1.EndpointSlice, nothingLeft bool) {
	if nothingLeft {
		r.ownUpdates.Set(slice, struct{}{})
		defer r.ownUpdates.Delete(slice)
	}
	w.Listers.Infra.AssumeSlice(slice)
}

func remove(ctx context.Context, w *controller.Work, slice *discoveryv1.EndpointSlice) error {
	err := w.ToInfra.DeleteUnchanged(ctx, slice)
	if err == nil && !w.ToInfra.DryRun {
		w.Listers.Infra.Slices.MarkStale(client.ObjectKeyFromObject(slice), slice.ResourceVersion)
	}
	return err
}
