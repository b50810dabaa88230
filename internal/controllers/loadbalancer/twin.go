package loadbalancer

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/servicestatus"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/names"
)

// conflictRecheck is how often a Service looks whether its twin's name is free. What holds the name
// may be no twin, and then no watch ties it to the tenant.
const conflictRecheck = 10 * time.Second

// twinReconciler writes the infra Service that a request names.
type twinReconciler struct {
	fleet                   *engine.Fleet
	twins, slices, services *engine.Controller
}

// +kubebuilder:rbac:groups="",resources=services,verbs=get;create;patch

func (r *twinReconciler) Reconcile(ctx context.Context, w *engine.Work) (result reconcile.Result, err error) {
	if w.Conn == nil {
		return result, nil
	}
	view, plan := r.decide(w)
	if why := r.delay(w, view, plan); why.Exists() {
		plan, result.RequeueAfter = twinplan.Plan{Refusal: why}, inheritRecheck
	}
	if len(plan.EndFirst) > 0 {
		w.Tenant.Quota.Waiting.Forget(w.Key.Name) // it comes back by itself
		if err = clearWay(ctx, w, view, plan); err != nil {
			r.report(w, view, plan, err)
		}
		if err == nil && !w.ToInfra.DryRun {
			result.RequeueAfter = roomRecheck
		}
		return result, err
	}
	err = r.write(ctx, w, view, plan)
	r.settleQuota(w, plan, err)
	if plan.Inherits != nil && err == nil && !w.ToInfra.DryRun {
		r.inherited(ctx, w, plan.Twin)
		return result, nil
	}
	r.report(w, view, plan, err)
	if plan.Refusal.Reason == names.NameConflict {
		result.RequeueAfter = conflictRecheck
	}
	if plan.AwaitsVMs() {
		w.Tenant.AwaitsVMs.Store(true)
		if !twinplan.Compute(view).AwaitsVMs() { // one has come before the flag was set
			r.twins.Add(w.Tenant, w.Key)
		}
	}
	return result, err
}

// decide counts the twins that are being created too, and books the new one among them.
func (r *twinReconciler) decide(w *engine.Work) (desired.View, twinplan.Plan) {
	name, quota := w.Key.Name, &w.Tenant.Quota
	if view := w.Snapshot.View(name); view.Twin != nil || view.Service == nil {
		return view, twinplan.Compute(view)
	}
	quota.Lock()
	defer quota.Unlock()
	quota.Waiting.Set(name, struct{}{}) // before counting, so that no release in between is missed
	creating := 0
	for other := range quota.Creating.All {
		if other != name && w.Snapshot.Twin(other) == nil {
			creating++
		}
	}
	view := w.Snapshot.View(name)
	view.TwinCount += creating
	plan := twinplan.Compute(view)
	if plan.Twin != nil && plan.Inherits == nil && len(plan.EndFirst) == 0 {
		quota.Creating.Set(name, struct{}{})
	}
	return view, plan
}

// settleQuota wakes one Service that waits for room, unless this one found none. If there is room, that
// one wakes the next, so a release costs the same however many wait.
func (r *twinReconciler) settleQuota(w *engine.Work, plan twinplan.Plan, err error) {
	quota := &w.Tenant.Quota
	if _, heldBack := errors.AsType[*engine.Contested](err); heldBack || errors.Is(err, errNoRoom) || !kube.MayHaveLanded(err) {
		quota.Creating.Forget(w.Key.Name)
	}
	if plan.Refusal.Reason == names.TooManyLoadBalancers {
		return
	}
	quota.Waiting.Forget(w.Key.Name)
	for name := range quota.Waiting.All {
		r.twins.AddBacklog(w.Tenant, store.Key{Name: name})
		break
	}
}

func (r *twinReconciler) write(ctx context.Context, w *engine.Work, view desired.View, plan twinplan.Plan) (err error) {
	have, want := cmp.Or(plan.Inherits, view.Twin), plan.Twin
	if want == nil || equality.Semantic.DeepEqual(have, want) {
		return nil
	}
	ctx = w.Describe(ctx, func() []diff.Difference { return diff.OfTwin(view.Twin, want) })
	if !twinFits(w, view.Twin, want) {
		return errNoRoom
	}
	twin := want.DeepCopy() // want shares parts with the caches, and the answer is decoded into the copy
	if have == nil {
		err = w.Write(twin.Name, nil, func() error { return create(ctx, w, twin) })
	} else {
		err = w.PatchTwin(ctx, have, twin)
	}
	if err == nil && !w.ToInfra.DryRun {
		w.Snapshot.Infra.AssumeService(twin)
		r.services.AddSince(w.Tenant, view.Service.Key, w.Changed) // the Service may have gone meanwhile
	}
	return err
}

// create lets PreferDualStack make do with an infra cluster that lacks the primary family. The name
// follows from the Service's UID, so a create that is retried cannot leak an address.
func create(ctx context.Context, w *engine.Work, twin *corev1.Service) error {
	prefers := ptr.Deref(twin.Spec.IPFamilyPolicy, "") == corev1.IPFamilyPolicyPreferDualStack
	err := w.ToInfra.Create(ctx, twin)
	if prefers && apierrors.IsInvalid(err) && strings.Contains(err.Error(), "spec.ipFamilies") {
		twin.Spec.IPFamilies = nil
		err = w.ToInfra.Create(ctx, twin)
	}
	return err
}

// report hands the outcome to the slice controller.
func (r *twinReconciler) report(w *engine.Work, view desired.View, plan twinplan.Plan, err error) {
	if view.Service == nil {
		w.Tenant.Twins.Forget(w.Key.Name)
	} else if failure, settled := failureOf(w, err); settled {
		plan.Twin = nil
		w.Tenant.Twins.Set(w.Key.Name, engine.TwinOutcome{Service: view.Service.UID, Plan: plan, Failure: failure})
	}
	r.slices.AddSince(w.Tenant, w.Key, w.Changed)
}

// failureOf words the outcome of an infra write for the tenant. It is not settled while the failure may
// still pass, as even Forbidden does: an API server says so for a moment after it starts.
func failureOf(w *engine.Work, err error) (failure desired.Cause, settled bool) {
	if err == nil {
		return failure, true
	}
	if _, contested := errors.AsType[*engine.Contested](err); contested {
		return desired.Causef(names.Contested, "something in the infra cluster keeps undoing changes to the load balancer, so they are repeated only once a minute"), true
	}
	if errors.Is(err, errNoRoom) {
		return desired.Causef(names.LimitExceeded, "%v", err), true
	}
	failure = servicestatus.Failure(err)
	return failure, failure.Reason != names.InfraError || !kube.Raced(err) && w.Persistent()
}
