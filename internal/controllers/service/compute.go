package service

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/servicestatus"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

const (
	// finalizerDelay is how long a new Service's first status waits for the finalizer. Sent together, one of
	// the two writes would fail with a conflict.
	finalizerDelay = time.Second
	// pendingDelay is how long a status waits that is about to change again. An allocator needs seconds when
	// many twins are made at once.
	pendingDelay = 10 * time.Second
	// conflictRecheck is how often a Service checks whether its twin's name is free.
	conflictRecheck = 10 * time.Second
)

// computed is a Service's status, with what decides whether and when to write it.
type computed struct {
	fleet.ServiceStatus
	// foreign says that the Service is someone else's to serve.
	foreign bool
	// provisional says that the outcome of a write to the infra cluster is about to change the status.
	provisional bool
	// recheck is how soon the status changes by time alone, or zero.
	recheck time.Duration
}

// compute is for a Service that wants a twin. last is the status that was last computed for its key, if any.
func compute(w *controller.Work, service *model.Service, last fleet.ServiceStatus) (c computed) {
	if last.UID != service.UID {
		last = fleet.ServiceStatus{}
	}
	name := w.Listers.TwinName(service)
	view := w.Listers.View(name)
	switch {
	case w.Listers.ServedByAnotherInstallation(view.Twin, service):
		c.foreign = true
		c.Ready = desired.Causef(names.Contested,
			"another installation of kvfleet serves the Service, so this one leaves it alone")
	case view.Service != nil && view.Service.Key != service.Key && service.Twin != "":
		c.Ready = twinplan.Conflict(service) // the tenant has forged one UID for both
	default:
		view.Service, view.EmptySince = service, last.EmptySince
		c = computeFromPlans(w, name, view)
	}
	if c.Ready.Reason == names.NameConflict {
		c.recheck = controller.Sooner(c.recheck, conflictRecheck)
	}
	c.UID, c.Since = service.UID, view.Now
	if c.Ready.Reason == last.Ready.Reason {
		c.Since = last.Since
	}
	return c
}

func computeFromPlans(w *controller.Work, name string, view desired.View) (c computed) {
	twin, endpoints := twinplan.Compute(view), sliceplan.Compute(view)
	twinInStep := twin.Twin != nil && len(twin.EndFirst) == 0 && equality.Semantic.DeepEqual(view.Twin, twin.Twin)

	twinFailure := w.Tenant.TwinFailures.Get(name, view.Service)
	if twinInStep || twinFailure.Reason == twin.Refusal.Reason { // it is over, or the plan says the same
		twinFailure = desired.Cause{}
	}
	failure := cmp.Or(twinFailure, w.Tenant.SliceFailures.Get(name, view.Service))

	c.Status = servicestatus.Compute(view, twin, endpoints, failure)
	c.foreign = c.Ready.Foreign()
	c.recheck = controller.Sooner(controller.Sooner(twin.Recheck, endpoints.Recheck), c.Recheck(view.Now))
	if failure.Exists() {
		return c
	}
	// After a restart no failure is known until the write has been tried again.
	if slices.ContainsFunc(view.Service.Conditions, reportsWriteFailure) {
		twinOutstanding := twin.Twin != nil && !twinInStep
		outstanding := twinOutstanding || len(diff.Slices(view, endpoints)) > 0
		sameAddress := slices.EqualFunc(view.Service.Balancer.Ingress, c.Ingress, desired.SameIngress)
		c.provisional = outstanding && sameAddress
	}
	c.provisional = c.provisional || twin.Inherits != nil
	return c
}

func reportsWriteFailure(condition metav1.Condition) bool {
	switch names.Reason(condition.Reason) {
	case names.InfraError, names.InfraQuotaExceeded, names.InvalidService, names.LimitExceeded, names.Contested:
		return true
	default:
		return false
	}
}

// writeDelay returns how long to wait before the status is written. It is not positive if there is no need.
func (c computed) writeDelay(service *model.Service) time.Duration {
	isFirst := len(service.Conditions) == 0
	onlyPending := c.Ready.Reason == names.AddressPending && !c.Degraded.Exists()
	switch {
	case c.provisional, isFirst && onlyPending:
		return pendingDelay - time.Since(c.Since)
	case isFirst && !service.HasFinalizer:
		return finalizerDelay - time.Since(c.Since)
	default:
		return 0
	}
}
