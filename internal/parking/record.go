package parking

import (
	"fmt"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/events"
	"github.com/kvfleet/kvfleet/internal/names"
)

// logMessages are constant, so that an operator can search for them.
var logMessages = map[names.Reason]string{
	names.AddressAssigned: "Address assigned",
	names.AddressReserved: "Address reserved",
	names.AddressParked:   "Address parked",
	names.AddressReturned: "Address returned",
	names.AddressReleased: "Address released",
}

// Record leaves one log line about the twin's addresses and one Event on the twin.
// why may be empty.
func Record(w *controller.Work, what names.Reason, twin *corev1.Service, why string) {
	record(w, corev1.EventTypeNormal, what, twin, why)
}

func record(w *controller.Work, eventType string, what names.Reason, twin *corev1.Service, why string) {
	if w.ToInfra.DryRun || len(twin.Status.LoadBalancer.Ingress) == 0 {
		return
	}
	Log(w.Tenant.Logger(), what, twin, why)
	w.InfraEvents.Record(events.Event{
		About: Reference(twin), Type: eventType, Reason: what, Message: Describe(what, twin, why),
	})
}

// Log is Record without the Event.
func Log(log logr.Logger, what names.Reason, twin *corev1.Service, why string) {
	if len(twin.Status.LoadBalancer.Ingress) == 0 {
		return
	}
	origin, _ := names.OriginOf(twin)
	log = log.WithValues("address", addressesOf(twin), "service", origin.Service.String())
	log = log.WithValues("twin", twin.Namespace+"/"+twin.Name)
	if until := twin.Annotations[names.ParkedUntilAnnotation]; until != "" && what == names.AddressParked {
		log = log.WithValues("until", until)
	}
	if why != "" {
		log = log.WithValues("why", why)
	}
	log.Info(logMessages[what])
}

// Describe words the Event for what has happened to the twin's addresses. why may be empty.
func Describe(what names.Reason, twin *corev1.Service, why string) string {
	origin, _ := names.OriginOf(twin)
	id, _ := names.TenantOf(twin) // its labels and annotations have been checked by now
	message := fmt.Sprintf("%s: %s, for the Service %s of the tenant %s",
		logMessages[what], addressesOf(twin), origin.Service, id)
	if until := twin.Annotations[names.ParkedUntilAnnotation]; until != "" && what == names.AddressParked {
		message += ", until " + until
	}
	if why != "" {
		message += ", since " + why
	}
	return message
}

// Reference is the object of an Event on the twin.
func Reference(twin *corev1.Service) corev1.ObjectReference {
	return corev1.ObjectReference{
		APIVersion: "v1", Kind: "Service", Namespace: twin.Namespace, Name: twin.Name, UID: twin.UID,
	}
}

func addressesOf(twin *corev1.Service) string {
	return strings.Join(desired.Addresses(twin.Status.LoadBalancer.Ingress), ",")
}
