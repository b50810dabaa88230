// Package service writes the status of each tenant Service, and records its Events. It computes the status
// from the caches with the pure core, as `kvfleet explain` does. Its key is the Service's namespace and name.
package service

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/servicestatus"
	"github.com/kvfleet/kvfleet/internal/events"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/parking"
)

// foreignEventKey deduplicates the Event of a Service that gets no condition.
const foreignEventKey = "foreign"

func reconcile(ctx context.Context, w *controller.Work, key store.Key) (time.Duration, error) {
	if w.Conn == nil {
		return 0, nil
	}
	entry := w.Conn.Services.Entry(key)
	service := entry.Value
	if service == nil || !w.Listers.WantsTwin(service) {
		w.Tenant.Services.Delete(key)
		if service == nil || !w.Listers.Twins {
			return 0, nil
		}
		return withdraw(ctx, w, entry)
	}

	last, _ := w.Tenant.Services.Get(key)
	current := compute(w, service, last)
	w.Tenant.Services.Set(key, current.ServiceStatus)
	if !w.Listers.Twins { // the controller that makes the twins writes the status
		return current.recheck, nil
	}
	if current.foreign {
		reportForeign(w, service, current.Ready)
		return current.recheck, nil
	}
	if wait := max(entry.Behind(), current.writeDelay(service)); wait > 0 {
		return controller.Sooner(current.recheck, wait), nil
	}
	return current.recheck, publish(ctx, w, entry, current.Status)
}

// publish writes the status, and then records an Event for each thing in it that is new.
func publish(ctx context.Context, w *controller.Work, entry store.Entry[model.Service], s servicestatus.Status) error {
	service := entry.Value
	w.SparesBudget = s.Ready.Reason != names.Served && s.Ready.Reason != names.AddressPending
	want, news := s.Apply(service)
	if err := patchStatus(ctx, w, entry, want); err != nil {
		w.ReportContest(controller.ServiceReference(service), err)
		return err
	}
	for _, cause := range news {
		w.TenantEvents.Record(eventFor(service, cause))
	}

	// An assignment is recorded here, so that an address which came while kvfleet was down is recorded too.
	// The twin controller records an address that was returned.
	before, after := desired.Addresses(service.Balancer.Ingress), desired.Addresses(want.LoadBalancer.Ingress)
	returned := len(before) == 0 && s.Provenance.Reason == names.AddressReturned
	if len(after) > 0 && !slices.Equal(before, after) && !returned {
		if twin := w.Listers.TwinOf(service); twin != nil {
			parking.Record(w, names.AddressAssigned, twin, "")
		}
	}
	return nil
}

// reportForeign is for a Service that is someone else's to serve. It gets one Event, and nothing else.
func reportForeign(w *controller.Work, service *model.Service, why desired.Cause) {
	if why.Reason == names.NoVMs && len(service.Balancer.Ingress) > 0 {
		return // it is served by the infra cluster that has its VMs
	}
	event := eventFor(service, why)
	event.Key = foreignEventKey
	w.TenantEvents.Record(event)
}

func eventFor(service *model.Service, cause desired.Cause) events.Event {
	return events.Event{
		About: controller.ServiceReference(service), Type: servicestatus.EventType(cause.Reason),
		Reason: cause.Reason, Message: cause.Message,
	}
}

// withdraw is for a Service that wants no twin. Its conditions show that the finalizer is kvfleet's, so they
// are removed only after the finalizer.
func withdraw(ctx context.Context, w *controller.Work, entry store.Entry[model.Service]) (time.Duration, error) {
	service := entry.Value
	var want corev1.ServiceStatus
	switch {
	case w.Listers.NeedsReleasingCondition(service):
		releasing := desired.Causef(names.Releasing, "the load balancer is being released")
		want, _ = servicestatus.Status{Ready: releasing}.Apply(service)
	case service.Deleting, service.HasFinalizer, !w.Tenant.HasHadVMs(), !w.Listers.Released(service):
		return 0, nil
	default:
		want.LoadBalancer = servicestatus.Current(service).LoadBalancer
	}
	if wait := entry.Behind(); wait > 0 {
		return wait, nil
	}
	return 0, client.IgnoreNotFound(patchStatus(ctx, w, entry, want))
}
