// Package servicestatus decides what a tenant's Service is told: its address, its conditions and its Events.
package servicestatus

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/text"
)

// Status is what a tenant Service is told. Nothing in it speaks of another tenant.
type Status struct {
	// Ready has the reason Served, or says why the Service is not served.
	Ready desired.Cause
	// Degraded is what else is wrong, if anything.
	Degraded desired.Cause
	Ingress  []corev1.LoadBalancerIngress
	// Skipped counts the endpoints that are left out against the tenant's wish.
	Skipped map[names.Reason]int
	// EmptySince is when the Service's address was first seen to lead nowhere, or zero if it leads
	// somewhere. The caller passes it back in the next View.
	EmptySince time.Time
	// Outranked is the refusal or note that would be Degraded's reason if NoEndpoints were not.
	Outranked desired.Cause
	// Details is not told to the tenant.
	Details Details
	// Provenance says that the Service got a kept address back, or why not. Ready's message has it too.
	Provenance desired.Cause
	// Withheld names the annotations that policy does not pass on. Ready's message has it too.
	Withheld desired.Cause
	// AddressLost says that an address which the Service shows is no longer its own. It gets only an Event.
	AddressLost desired.Cause
}

// noEndpointsDelay is how long an address may lead nowhere before its Service is told, so that a
// rollout does not flap the condition.
const noEndpointsDelay = 4 * time.Second

// Recheck returns how soon after now the status changes by time alone, or zero if it does not.
func (s Status) Recheck(now time.Time) time.Duration {
	if s.EmptySince.IsZero() || s.Degraded.Reason == names.NoEndpoints {
		return 0
	}
	return max(time.Millisecond, s.EmptySince.Add(noEndpointsDelay).Sub(now))
}

// Compute returns the status of a view whose Service is known. failure is a write that did not succeed, if any.
func Compute(v desired.View, twin twinplan.Plan, endpoints sliceplan.Plan, failure desired.Cause) Status {
	s := Status{Details: detailsOf(v, endpoints), Ingress: ownIngress(v)}
	s.AddressLost = addressLost(v, s.Ingress)

	problems := existing(addressConflict(v), twin.Refusal, failure)
	switch {
	case len(s.Ingress) > 0:
		s.setServed(v, twin)
		problems = append(problems, existing(missingAddress(v))...)
	case len(problems) > 0:
		s.Ready, problems = problems[0], problems[1:]
	default:
		s.Ready = whyPending(v)
	}
	if v.HasTwin() {
		s.Provenance = twinplan.Provenance(v.Twin)
	}
	for _, addition := range existing(s.Withheld, s.Provenance) {
		s.Ready.Message += "; " + addition.Message
	}

	problems = append(problems, twin.Notes...)
	firstOfTwin := cmp.Or(problems...)
	problems = append(problems, s.endpointProblems(v, endpoints)...)
	empty := NoEndpoints(v, endpoints)
	if empty.Exists() && len(s.Ingress) > 0 {
		s.EmptySince = cmp.Or(v.EmptySince, v.Now)
		degraded := meta.FindStatusCondition(v.Service.Conditions, names.DegradedCondition)
		alreadyTold := hasReason(degraded, names.NoEndpoints)
		if alreadyTold || v.Now.Sub(s.EmptySince) >= noEndpointsDelay {
			problems, s.Outranked = slices.Insert(problems, 0, empty), firstOfTwin
		}
	}
	s.Degraded = joinCauses(problems)
	return s
}

// setServed is for a Service that has an address.
func (s *Status) setServed(v desired.View, twin twinplan.Plan) {
	s.Ready = desired.Causef(names.Served, "the load balancer has its address")
	// A replica that has just taken the tenant over must not withdraw what the last one found.
	ready := meta.FindStatusCondition(v.Service.Conditions, names.ReadyCondition)
	if v.AnnouncedWithoutEndpoint && (v.AnnouncementHasSettled || hasReason(ready, names.HostWithoutEndpoint)) {
		s.Ready = desired.Causef(names.HostWithoutEndpoint, "the infra cluster announces the address from a host that "+
			"has none of the Service's VMs, and drops its traffic there; use externalTrafficPolicy Cluster, or ask "+
			"the operator to upgrade Cilium to 1.20.2 or later")
	}
	if len(twin.Withheld) > 0 {
		s.Withheld = desired.Causef(names.AnnotationsWithheld,
			"annotations that the operator has not allowed are not passed on: %s", text.List(twin.Withheld, 5))
	}
}

func existing(causes ...desired.Cause) []desired.Cause {
	return slices.DeleteFunc(causes, func(cause desired.Cause) bool { return !cause.Exists() })
}

// joinCauses returns one Cause with the reason of the first, and the messages of all.
func joinCauses(causes []desired.Cause) desired.Cause {
	if len(causes) == 0 {
		return desired.Cause{}
	}
	messages := make([]string, len(causes))
	for i, cause := range causes {
		messages[i] = cause.Message
	}
	return desired.Cause{Reason: causes[0].Reason, Message: strings.Join(messages, ". Also, ")}
}
