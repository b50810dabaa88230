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
	"github.com/kvfleet/kvfleet/internal/names"
)

// cacheLimit is the multiple of limits.cacheBytes at which a tenant's slices stop growing.
const cacheLimit = 1.75

type reconciler struct {
	// ownUpdates marks a slice while assume stores it, so that the subscriber in Setup does not queue the twin
	// again. Only an update that completes its plan is marked: planning again would find nothing to do.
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
	if wait := waitForNextMigration(w, twin, view, changes); wait > 0 {
		return controller.Sooner(wait, plan.Recheck), nil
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

// fitsCache is false if the changes add endpoints to a cache that is full. A twin that has no endpoint may still
// get one for each IP family, so that a pod's move does not leave it empty for good.
func fitsCache(w *controller.Work, view desired.View, changes []diff.Change) bool {
	if len(changes) == 0 || !w.CacheExceeds(cacheLimit) {
		return true
	}
	added := 0
	for _, change := range changes {
		if before := change.Before(view.Written); before != nil {
			added -= len(before.Endpoints)
		}
		if change.Verb != diff.Delete {
			added += len(change.Slice.Endpoints)
		}
	}
	hasEndpoints := func(slice *discoveryv1.EndpointSlice) bool { return len(slice.Endpoints) > 0 }
	if !slices.ContainsFunc(view.Written, hasEndpoints) {
		return added <= len(view.Twin.Spec.IPFamilies)
	}
	return added <= 0
}

// apply makes the changes in their order, and stops at the first that fails. Each write but a lone final update
// queues the twin again, so changes that need several rounds go on by themselves.
func (r *reconciler) apply(
	ctx context.Context, w *controller.Work, view desired.View, plan sliceplan.Plan, changes []diff.Change,
) error {
	for _, change := range changes {
		ctx := w.Describe(ctx, func() []diff.Difference { return change.Differences(view.Written) })
		slice := new(*change.Slice) // send overwrites this copy with the answer, and the cached slice stays as it is
		send := func() error { return send(ctx, w, change.Verb, slice) }
		if err := unlessContested(w, view, plan, change, send); err != nil {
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

// unlessContested calls send, unless someone keeps undoing that very change. Emptying a slice is counted apart from
// its other writes, since a manager that keeps putting its slice back makes emptying and deleting alternate.
func unlessContested(
	w *controller.Work, view desired.View, plan sliceplan.Plan, change diff.Change, send func() error,
) error {
	object := string(view.Twin.UID) + change.Slice.Name
	emptying := object + "/empty"
	switch {
	case change.Empties:
		return w.Write(emptying, nil, send)
	case change.Verb == diff.Delete:
		return w.Write(object, nil, send)
	}
	w.Tenant.Contests.Forget(emptying) // kvfleet fills the slice itself, which undoes nothing
	// A contested slice blocks the writes after it. The state is the whole plan, so that any change lifts the block.
	state := append(plan.Digest(), change.Slice.Annotations[names.PendingWritesAnnotation]...)
	return w.Write(object, state, send)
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
