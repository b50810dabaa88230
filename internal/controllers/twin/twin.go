// Package twin writes the infra Service of each tenant Service. It creates one, edits it in place, or takes
// over one that has no Service any more. Its key is the twin's name.
package twin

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

	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/parking"
)

const (
	// conflictRecheck is how often a Service checks whether its twin's name is free. The object that has the
	// name may be no twin, and then no watch links it to the tenant.
	conflictRecheck = 10 * time.Second
	// inheritRecheck is how often a Service checks on a twin whose earlier Service is not yet gone.
	inheritRecheck = time.Second
	// releaseRecheck is how soon a Service checks whether the twins that were in its way have left the cache.
	releaseRecheck = 50 * time.Millisecond
	// quotaCatchUpRetries is how often a write is retried after a parked twin's release, before another twin is
	// released. That gives the ResourceQuota about six seconds to catch up.
	quotaCatchUpRetries = 8
	// cacheLimit is the multiple of limits.cacheBytes at which twins stop growing. It is lower than that of
	// slices, which leaves room for the endpoints of the twins that are served.
	cacheLimit = 1.5
)

type reconciler struct {
	twins *controller.Controller[string]
}

// +kubebuilder:rbac:groups="",resources=services,verbs=get;create;patch

func (r *reconciler) reconcile(ctx context.Context, w *controller.Work, name string) (time.Duration, error) {
	if w.Conn == nil {
		return 0, nil
	}
	view, plan := fleet.StateOf[quota](w.Tenant).plan(w.Listers, name)

	if plan.Inherits != nil && !names.IsParked(plan.Inherits) {
		if gone, err := serviceIsGone(ctx, w, plan.Inherits); !gone {
			r.settleQuota(w, name, view, twinplan.Plan{}, nil)
			return inheritRecheck, err
		}
	}
	if len(plan.EndFirst) > 0 {
		r.settleQuota(w, name, view, twinplan.Plan{}, nil)
		err := endTwins(ctx, w, plan.EndFirst)
		recordFailure(w, name, view, plan, err)
		if err != nil || w.ToInfra.DryRun {
			return 0, err
		}
		return releaseRecheck, nil
	}

	written, err := write(ctx, w, view, plan)
	if inTheWay := parkedTwinsCausing(w, err); len(inTheWay) > 0 {
		r.settleQuota(w, name, view, plan, err)
		return 0, errors.Join(err, endTwins(ctx, w, inTheWay))
	}
	recordFailure(w, name, view, plan, err)
	r.settleQuota(w, name, view, plan, err)
	if written != nil && plan.Inherits != nil {
		why := "it was kept from " + written.Annotations[names.InheritedAnnotation]
		parking.Record(w, names.AddressReturned, written, why)
	}
	if plan.Refusal.Reason == names.NameConflict {
		return conflictRecheck, err
	}
	return plan.Recheck, err
}

func (r *reconciler) settleQuota(w *controller.Work, name string, view desired.View, plan twinplan.Plan, err error) {
	for _, waiting := range fleet.StateOf[quota](w.Tenant).settle(name, plan, freesNodePorts(view, plan), err) {
		r.twins.AddBacklog(w.Tenant, waiting)
	}
}

// serviceIsGone reports whether the Service that a twin is labelled for is gone. The cache alone is no proof,
// since it may be behind.
func serviceIsGone(ctx context.Context, w *controller.Work, twin *corev1.Service) (bool, error) {
	origin, _ := names.OriginOf(twin)
	if desired.BelongsTo(twin, w.Conn.Services.Get(origin.Service)) {
		return false, nil
	}
	live, err := w.ReadService(ctx, origin.Service)
	return err == nil && !desired.BelongsTo(twin, live), err
}

// parkedTwinsCausing returns the tenant's parked twins whose release would end a refusal by the infra cluster.
func parkedTwinsCausing(w *controller.Work, err error) []twinplan.Ending {
	refusal, isRefusal := errors.AsType[*apierrors.StatusError](err)
	// A ResourceQuota shows a release only after a moment, so the first retries say nothing new.
	if !isRefusal || w.Failures%quotaCatchUpRetries != 0 {
		return nil
	}
	return twinplan.MakeRoomInInfra(w.Listers.Tenant, refusal.ErrStatus.Message)
}

func endTwins(ctx context.Context, w *controller.Work, endings []twinplan.Ending) (err error) {
	for _, ending := range endings {
		err = errors.Join(err, parking.End(ctx, w, ending))
	}
	return err
}

// write returns the twin as it is after the write, or nil if none was made.
func write(ctx context.Context, w *controller.Work, view desired.View, plan twinplan.Plan) (*corev1.Service, error) {
	have, want := cmp.Or(plan.Inherits, view.Twin), plan.Twin
	if want == nil || equality.Semantic.DeepEqual(have, want) {
		return nil, nil
	}
	if !fitsCache(w, view.Twin, want) {
		return nil, controller.ErrCacheFull
	}
	ctx = w.Describe(ctx, func() []diff.Difference { return diff.OfTwin(view.Twin, want) })
	twin := want.DeepCopy() // want shares parts with the caches, and the answer is decoded into the copy
	var err error
	if have == nil {
		err = w.Write(twin.Name, nil, func() error { return create(ctx, w, twin) })
	} else {
		if len(have.Spec.Selector) > 0 && len(want.Spec.Selector) == 0 {
			stopMirroring(ctx, w, view.EndpointsObject)
		}
		err = w.PatchTwin(ctx, have, twin)
	}
	if err != nil || w.ToInfra.DryRun {
		return nil, err
	}
	return twin, nil
}

// fitsCache reports whether the write adds nothing to a cache that is full. have is nil for a new twin.
func fitsCache(w *controller.Work, have, want *corev1.Service) bool {
	grows := have == nil || infra.WeighTwin(want) > infra.WeighTwin(have)
	return !grows || !w.CacheExceeds(cacheLimit)
}

// create can be retried without leaking an address, because the twin's name follows from the Service's UID.
// If the infra cluster lacks the primary family of a PreferDualStack Service, the twin gets the other one.
func create(ctx context.Context, w *controller.Work, twin *corev1.Service) error {
	prefers := ptr.Deref(twin.Spec.IPFamilyPolicy, "") == corev1.IPFamilyPolicyPreferDualStack
	err := w.ToInfra.Create(ctx, twin)
	if prefers && apierrors.IsInvalid(err) && strings.Contains(err.Error(), "spec.ipFamilies") {
		twin.Spec.IPFamilies = nil
		err = w.ToInfra.Create(ctx, twin)
	}
	if err == nil && !w.ToInfra.DryRun {
		w.Listers.Infra.AssumeService(twin)
	}
	return err
}

// recordFailure stores why the twin was not written, for the service controller. That includes a refusal for the
// quota, which counts writes in flight and so cannot be computed from the caches.
func recordFailure(w *controller.Work, name string, view desired.View, plan twinplan.Plan, err error) {
	cause, settled := w.FailureCause(err)
	if !settled {
		return
	}
	if !cause.Exists() && plan.OverQuota() {
		cause = plan.Refusal
	}
	w.Tenant.TwinFailures.Set(name, view.Service, cause)
}
