package servicestatus

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// Current returns the parts of a tenant Service's status that are kvfleet's, as they are.
func Current(service *model.Service) corev1.ServiceStatus {
	status := corev1.ServiceStatus{Conditions: slices.Clone(service.Conditions)}
	if service.Balancer != nil {
		status.LoadBalancer.Ingress = service.Balancer.Ingress
	}
	return status
}

// Apply returns those parts as they should be, and the causes that are new to the Service. Each of those gets an
// Event. The conditions thus record which Events were sent, and a restart repeats none.
func (s Status) Apply(service *model.Service) (status corev1.ServiceStatus, news []desired.Cause) {
	status = Current(service)
	// Behind a conflict there may be a working load balancer, such as one with another cluster name.
	keepIngress := s.Ready.Reason == names.NameConflict
	if !keepIngress && !slices.EqualFunc(status.LoadBalancer.Ingress, s.Ingress, desired.SameIngress) {
		status.LoadBalancer.Ingress = s.Ingress
	}
	set := func(conditionType string, holds bool, cause desired.Cause) {
		condition := metav1.Condition{
			Type: conditionType, Status: metav1.ConditionFalse,
			Reason: string(cause.Reason), Message: cause.Message, ObservedGeneration: service.Generation,
		}
		if holds {
			condition.Status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(&status.Conditions, condition)
	}

	// The allocator's Event expires after an hour, but its reason still stands.
	ready := meta.FindStatusCondition(service.Conditions, names.ReadyCondition)
	allocatorsReasonStands := s.Ready.Reason == names.AddressPending && hasReason(ready, names.AllocationFailed)
	if !allocatorsReasonStands {
		set(names.ReadyCondition, s.Ready.Reason == names.Served, s.Ready)
		news = s.readyNews(ready)
	}
	if s.AddressLost.Exists() && !keepIngress {
		news = append(news, s.AddressLost)
	}

	degraded := meta.FindStatusCondition(service.Conditions, names.DegradedCondition)
	if s.Degraded.Exists() {
		set(names.DegradedCondition, true, s.Degraded)
		return status, append(news, s.degradedNews(degraded)...)
	}
	meta.RemoveStatusCondition(&status.Conditions, names.DegradedCondition)
	if degraded != nil && s.Ready.Reason == names.Served && hasReason(ready, names.Served) {
		news = append(news, desired.Causef(names.Recovered,
			"the load balancer is no longer degraded; the reason was %s", degraded.Reason))
	}
	return status, news
}

// readyNews returns what the Ready condition did not say before. before is nil if there was none.
func (s Status) readyNews(before *metav1.Condition) (news []desired.Cause) {
	if !hasReason(before, s.Ready.Reason) {
		news = append(news, s.Ready)
	}
	for _, part := range []desired.Cause{s.Provenance, s.Withheld} {
		if part.Exists() && !mentions(before, part) {
			news = append(news, part)
		}
	}
	return news
}

// degradedNews is readyNews for the Degraded condition. NoEndpoints comes and goes in front of the other
// causes, each of which gets only one Event all the same.
func (s Status) degradedNews(before *metav1.Condition) (news []desired.Cause) {
	causes := []desired.Cause{s.Degraded}
	if s.Degraded.Reason == names.NoEndpoints && s.Outranked.Exists() {
		causes = append(causes, s.Outranked)
	}
	return slices.DeleteFunc(causes, func(cause desired.Cause) bool {
		wasOutranked := hasReason(before, names.NoEndpoints) && mentions(before, cause)
		return hasReason(before, cause.Reason) || wasOutranked
	})
}

func hasReason(condition *metav1.Condition, reason names.Reason) bool {
	return condition != nil && condition.Reason == string(reason)
}

func mentions(condition *metav1.Condition, cause desired.Cause) bool {
	return condition != nil && strings.Contains(condition.Message, cause.Message)
}

// EventType returns the type of a tenant Service's Event. It is Warning only if someone should act.
func EventType(reason names.Reason) string {
	switch reason {
	case names.Served, names.Recovered, names.AddressReturned, names.AddressPending, names.AnnotationsWithheld,
		names.NoVMs:
		return corev1.EventTypeNormal
	default:
		return corev1.EventTypeWarning
	}
}
