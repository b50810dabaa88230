package report

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/events"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/pkg/shard"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// event is an Event on a tenant's Cluster or Secret.
type event struct {
	about     corev1.ObjectReference
	eventType string
	reason    names.Reason
	message   string
	// id differs between Events that say something different. It is empty if there is no Event.
	id string
}

// eventFor returns the Event that describes a tenant's present state.
func eventFor(t status.Tenant) event {
	newEvent := func(eventType string, reason names.Reason, message string) event {
		id := strings.TrimSuffix(string(reason)+"/"+string(t.Reason), "/")
		return event{t.Object, eventType, reason, message, id}
	}
	if t.Deleting { // its API server and its kubeconfig are expected to go away
		return event{}
	}
	switch t.Reason {
	case names.Contested, names.KCCMReturned, names.WatchSilent, names.ServerRestored:
		return newEvent(corev1.EventTypeWarning, t.Reason, t.Message)
	case names.NoVMs: // every new cluster starts like this
		return newEvent(corev1.EventTypeNormal, t.Reason, t.Message)
	}
	engaged := t.State == status.Engaged
	switch {
	case t.State == status.Refused, engaged && t.Reason != "":
		return newEvent(corev1.EventTypeWarning, names.TenantRefused, t.Message)
	case engaged && t.Throttled:
		return newEvent(corev1.EventTypeWarning, names.TenantThrottled, ThrottledMessage)
	case engaged:
		return newEvent(corev1.EventTypeNormal, names.TenantEngaged, "kvfleet serves the tenant")
	case t.State == status.Unreachable:
		return newEvent(corev1.EventTypeWarning, names.TenantLost, t.Message)
	case t.State == status.Standby:
		return newEvent(corev1.EventTypeNormal, names.TenantStandby, t.Message)
	default:
		return event{}
	}
}

// record sends an Event about a tenant of a shard.
func (p *Publisher) record(owned *shard.Ownership, tenantID string, e event) {
	id, _ := tenant.ParseID(tenantID) // it only chooses the Event's queue
	sink := events.Sink{
		Recorder: p.options.Events, Context: owned.Context(), Tenant: id, Shard: owned,
		Client: p.options.Management, Target: kube.Infra,
	}
	sink.Record(events.Event{About: e.about, Type: e.eventType, Reason: e.reason, Message: e.message})
}
