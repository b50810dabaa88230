package loadbalancer

import (
	"cmp"
	"context"
	"reflect"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/servicestatus"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/metrics"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// sliceReconciler writes the EndpointSlices of the twin that a request names. It reads only caches, and
// works while the tenant is down, paused or gone, when the view has no Service.
type sliceReconciler struct {
	fleet            *engine.Fleet
	slices, services *engine.Controller
}

// +kubebuilder:rbac:groups="",resources=services/finalizers,verbs=update
// +kubebuilder:rbac:groups="",resources=endpoints,verbs=delete
// +kubebuilder:rbac:groups=discovery.k8s.io,resources=endpointslices,verbs=create;update;delete

func (r *sliceReconciler) Reconcile(ctx context.Context, w *engine.Work) (reconcile.Result, error) {
	view := w.Snapshot.View(w.Key.Name)
	plan := sliceplan.Compute(view)
	changes := diff.Slices(view, plan)
	var noRoom error
	if !slicesFit(w, view, changes) { // the VMs last written are still followed, as for a tenant that is down
		unknown := view
		unknown.Service = nil
		plan, noRoom = sliceplan.Compute(unknown), errNoRoom
		changes = diff.Slices(unknown, plan)
	}
	err := cmp.Or(r.write(ctx, w, view, plan, changes), noRoom)
	if view.Twin != nil && view.Parks(view.Twin) { // the finalizer of its last Service waits for the slices
		origin, _ := names.OriginOf(view.Twin)
		r.services.Add(w.Tenant, origin.Service)
	}
	recheck := r.report(ctx, w, view, plan, err)
	return reconcile.Result{RequeueAfter: sooner(plan.Recheck, recheck)}, err
}

func (r *sliceReconciler) write(ctx context.Context, w *engine.Work, view desired.View, plan sliceplan.Plan, changes []diff.Change) error {
	for _, change := range changes {
		if err := writeSlice(ctx, w, view, plan, change); err != nil {
			return err
		}
	}
	if len(changes) > 0 && !w.Changed.IsZero() {
		metrics.Propagation.Observe(time.Since(w.Changed).Seconds())
	}
	if plan.DropEndpointsObject {
		if leftover := w.Snapshot.Infra.Endpoints.Get(client.ObjectKeyFromObject(view.Twin)); leftover != nil {
			return w.ToInfra.Delete(ctx, leftover.DeepCopy())
		}
	}
	return nil
}

func writeSlice(ctx context.Context, w *engine.Work, view desired.View, plan sliceplan.Plan, change diff.Change) error {
	ctx = w.Describe(ctx, func() []diff.Difference { return change.Differences(view.Written) })
	slice := new(*change.Slice) // the answer replaces the copy, and leaves what it shares with the cache
	object := string(view.Twin.UID) + slice.Name
	if change.Verb == diff.Delete {
		remove := w.ToInfra.DeleteUnchanged
		if slice.ResourceVersion == "" { // the cache keeps only a summary of a selector's slice
			remove = w.ToInfra.Delete
		}
		return w.Delete(object, slice.UID, func() error { return remove(ctx, slice) })
	}
	send := w.ToInfra.Create
	if change.Verb == diff.Update {
		// One empty entry ends the tracking of field managers, which is much of the API server's work on a slice.
		send, slice.ManagedFields = w.ToInfra.Update, []metav1.ManagedFieldsEntry{{}}
	}
	// A contested slice holds back the writes behind it, so any change of the plan ends the contest.
	if err := w.Write(object, plan.Digest(), func() error { return send(ctx, slice) }); err != nil {
		return err
	}
	if !w.ToInfra.DryRun {
		w.Snapshot.Infra.AssumeSlice(slice)
	}
	return nil
}

// report hands the verdict to the service controller, once the twin controller has had its turn. It
// returns how soon the verdict changes by time alone, or zero.
func (r *sliceReconciler) report(ctx context.Context, w *engine.Work, view desired.View, plan sliceplan.Plan, err error) (recheck time.Duration) {
	if view.Service == nil {
		return 0
	}
	twin, _ := w.Tenant.Twins.Get(w.Key.Name)
	failure, settled := failureOf(w, err)
	if !settled || view.Twins && twin.Service != view.Service.UID {
		return 0
	}
	for _, service := range w.Snapshot.ServicesWanting(w.Key.Name) {
		before, _ := w.Tenant.Verdicts.Get(service.Key)
		if before.Service != service.UID {
			before = engine.Verdict{}
		}
		verdict := engine.Verdict{Service: service.UID, Reached: before.Reached}
		switch {
		case servedByAnother(w, view.Twin, service):
			verdict.Foreign, verdict.Ready = true, desired.Causef(names.Contested, "another installation of kvfleet serves the Service, so this one leaves it alone")
		case service.Key == view.Service.Key || service.Twin == "":
			view.EmptySince = before.EmptySince
			verdict.Status = servicestatus.Compute(view, twin.Plan, plan, cmp.Or(twin.Failure, failure))
			verdict.Foreign = verdict.Ready.Foreign()
			recheck = sooner(recheck, verdict.Recheck(view.Now))
		default:
			verdict.Ready = twinplan.Conflict(service)
		}
		newDetails := !reflect.DeepEqual(before.Details, verdict.Details)
		if before.Details = verdict.Details; !reflect.DeepEqual(before, verdict) {
			verdict.Reached = view.Now
			w.Tenant.Verdicts.Set(service.Key, verdict)
			pruneVerdict(w.Tenant, w.Conn, service.Key) // the Service may have gone meanwhile
			logr.FromContextOrDiscard(ctx).V(1).Info("Reached a verdict", "service", service.Key.String(), "ready", verdict.Ready, "degraded", verdict.Degraded)
			r.services.Add(w.Tenant, service.Key)
		} else if newDetails { // only the report has to follow
			w.Tenant.Verdicts.Set(service.Key, verdict)
			pruneVerdict(w.Tenant, w.Conn, service.Key)
		}
	}
	return recheck
}

// servedByAnother reports whether twin, which may be nil, is the Service's and has another installation's mark.
func servedByAnother(w *engine.Work, twin *corev1.Service, service *model.Service) bool {
	if twin == nil || !w.Snapshot.MarkedByAnother(twin) {
		return false
	}
	origin, _ := names.OriginOf(twin)
	return origin.Service == service.Key
}
