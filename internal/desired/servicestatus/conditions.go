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

// Apply returns those parts as they should be, and the findings that are news to the Service.
func (v Status) Apply(service *model.Service) (status corev1.ServiceStatus, news []desired.Cause) {
	status = Current(service)
	// Behind a conflict there may be a working load balancer, such as one with another cluster name.
	if v.Ready.Reason != names.NameConflict && !slices.EqualFunc(status.LoadBalancer.Ingress, v.Ingress, desired.SameIngress) {
		status.LoadBalancer.Ingress = v.Ingress
	}
	set := func(kind string, holds metav1.ConditionStatus, f desired.Cause) {
		before := meta.FindStatusCondition(service.Conditions, kind)
		if f.Reason == names.AddressPending && before != nil && before.Reason == string(names.AllocationFailed) {
			return // the allocator's Event has expired, but its reason stands
		}
		// NoEndpoints comes and goes in front of the other findings, which are told once all the same.
		told := func(f desired.Cause) bool {
			return before != nil && (before.Reason == string(f.Reason) || before.Reason == string(names.NoEndpoints) && strings.Contains(before.Message, f.Message))
		}
		if f.Reason != names.Served && f.Reason != names.AddressPending && !told(f) {
			news = append(news, f)
		}
		if f.Reason == names.NoEndpoints && v.Outranked.Exists() && !told(v.Outranked) {
			news = append(news, v.Outranked)
		}
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{
			Type: kind, Status: holds, Reason: string(f.Reason), Message: f.Message, ObservedGeneration: service.Generation,
		})
	}
	if v.Ready.Reason == names.Served {
		set(names.ReadyCondition, metav1.ConditionTrue, v.Ready)
	} else {
		set(names.ReadyCondition, metav1.ConditionFalse, v.Ready)
	}
	tells := func(conditions []metav1.Condition) bool {
		ready := meta.FindStatusCondition(conditions, names.ReadyCondition)
		return ready != nil && strings.Contains(ready.Message, v.Provenance.Message)
	}
	if v.Provenance.Exists() && !tells(service.Conditions) && tells(status.Conditions) {
		news = append(news, v.Provenance)
	}
	if v.Degraded.Exists() {
		set(names.DegradedCondition, metav1.ConditionTrue, v.Degraded)
	} else {
		meta.RemoveStatusCondition(&status.Conditions, names.DegradedCondition)
	}
	return status, news
}
