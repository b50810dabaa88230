package infra

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTheLatestEventOfAnAllocatorOnATwinIsRead(t *testing.T) {
	service := twin("a", 1)
	service.UID = "present"
	newEvent := func(message, reason string, at time.Time) *corev1.Event {
		return &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{Namespace: "a", Name: message},
			InvolvedObject: corev1.ObjectReference{Kind: "Service", Namespace: "a", Name: service.Name, UID: "present"},
			Type:           corev1.EventTypeWarning,
			Reason:         reason,
			Message:        message,
			LastTimestamp:  metav1.NewTime(at),
		}
	}
	for _, test := range []struct {
		name string
		edit func(*corev1.Event)
		want string
	}{
		{"a later one of kube-vip", func(*corev1.Event) {}, "kube-vip"},
		{"an earlier one", func(e *corev1.Event) { e.LastTimestamp.Time = time.Unix(1, 0) }, "metallb"},
		{"another reason", func(e *corev1.Event) { e.Reason = "FailedToUpdateEndpoint" }, "metallb"},
		{"an earlier twin of the name", func(e *corev1.Event) { e.InvolvedObject.UID = "earlier" }, "metallb"},
		{"another kind", func(e *corev1.Event) { e.InvolvedObject.Kind = "Pod" }, "metallb"},
		{"recorded in another namespace", func(e *corev1.Event) { e.Namespace = "b" }, "metallb"},
	} {
		withRig(t, func(r *rig) {
			second := newEvent("kube-vip", "SyncLoadBalancerFailed", time.Now().Add(time.Second))
			test.edit(second)
			r.start()
			r.put(newEvent("metallb", "AllocationFailed", time.Now()), second)
			if got := r.AllocationEvent(service); got != test.want {
				r.Errorf("%s: got %q, want %q", test.name, got, test.want)
			}
		})
	}
}
