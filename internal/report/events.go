package report

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/writer"
	"github.com/kvfleet/kvfleet/pkg/shard"
)

// eventTimeout keeps an Event that hangs from delaying the next ones for long.
const eventTimeout = 2 * time.Second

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
		return event{t.Object, eventType, reason, message, string(reason) + "/" + string(t.Reason)}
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

// eventSender sends Events in the background. It keeps only the newest unsent Event of each tenant,
// and tries each once, since the tenant's report says the same.
type eventSender struct {
	client client.Client
	pacer  *pacer
	// queue holds tenant IDs.
	queue *workqueue.Typed[string]
	// unsent maps a tenant ID to an unsentEvent.
	unsent sync.Map
}

type unsentEvent struct {
	event
	owned *shard.Ownership
}

func (s *eventSender) add(owned *shard.Ownership, tenantID string, e event) {
	s.unsent.Store(tenantID, unsentEvent{e, owned})
	s.queue.Add(tenantID)
}

// run returns when ctx has ended.
func (s *eventSender) run(ctx context.Context) {
	context.AfterFunc(ctx, s.queue.ShutDown)
	for {
		tenantID, stopped := s.queue.Get()
		if stopped {
			return
		}
		s.pacer.do(ctx, func() {
			if next, found := s.unsent.LoadAndDelete(tenantID); found {
				s.send(tenantID, next.(unsentEvent))
			}
		})
		s.queue.Done(tenantID)
	}
}

func (s *eventSender) send(tenantID string, e unsentEvent) {
	ctx, done, admitted := e.owned.Begin()
	if !admitted {
		return
	}
	defer done()
	ctx, cancel := context.WithTimeout(ctx, eventTimeout)
	defer cancel()
	w := &writer.Writer{Client: s.client, Target: kube.Infra}
	if err := w.Event(ctx, e.about, e.eventType, e.reason, e.message); err != nil {
		logr.FromContextOrDiscard(ctx).V(1).Info("Dropped an Event", "tenant", tenantID, "cause", err.Error())
	}
}
