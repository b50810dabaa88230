// Package servicestatus decides what a tenant's Service is told: its address, its conditions and its Events.
package servicestatus

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/text"
)

// Status is what a tenant Service is told. Nothing in it speaks of another tenant.
type Status struct {
	// Ready has the reason Served, or says why the Service has no address.
	Ready desired.Cause
	// Degraded is what else is wrong, if anything.
	Degraded desired.Cause
	Ingress  []corev1.LoadBalancerIngress
	// Skipped counts the endpoints that are left out against the tenant's wish.
	Skipped map[names.Reason]int
	// EmptySince is when the Service's address was first seen to lead nowhere, or zero if it leads
	// somewhere. It comes back in the next View.
	EmptySince time.Time
	// Outranked is a refusal or a note that would be Degraded's reason but for NoEndpoints.
	Outranked desired.Cause
	// Details is not told to the tenant.
	Details Details
	// Provenance says that the Service got a kept address back, or why not. Ready's message has it too.
	Provenance desired.Cause
	// Withheld names the annotations that policy does not pass on. Ready's message has it too.
	Withheld desired.Cause
}

// emptyPatience is how long an address may lead nowhere before its Service is told, so that a
// rollout does not flap the condition.
const emptyPatience = 4 * time.Second

// Recheck returns how soon after now the verdict changes by time alone, or zero if it does not.
func (v Status) Recheck(now time.Time) time.Duration {
	if v.EmptySince.IsZero() || v.Degraded.Reason == names.NoEndpoints {
		return 0
	}
	return max(time.Millisecond, v.EmptySince.Add(emptyPatience).Sub(now))
}

// Compute sums up a view whose Service is known. failure is a write that did not succeed, if any.
func Compute(v desired.View, twin twinplan.Plan, endpoints sliceplan.Plan, failure desired.Cause) Status {
	verdict := Status{Details: detailsOf(v, endpoints)}
	if v.HasTwin() {
		verdict.Ingress = v.Twin.Status.LoadBalancer.Ingress
	}
	problems := slices.DeleteFunc([]desired.Cause{twin.Refusal, failure}, func(f desired.Cause) bool { return !f.Exists() })
	switch {
	case len(verdict.Ingress) > 0 && len(twin.Withheld) > 0:
		verdict.Withheld = desired.Causef(names.AnnotationsWithheld,
			"annotations that the operator has not allowed are not passed on: %s", text.List(twin.Withheld, 5))
		verdict.Ready = desired.Causef(names.Served, "the load balancer has its address")
		verdict.Ready.Message += "; " + verdict.Withheld.Message
	case len(verdict.Ingress) > 0:
		verdict.Ready = desired.Causef(names.Served, "the load balancer has its address")
	case len(problems) > 0:
		verdict.Ready, problems = problems[0], problems[1:]
	default:
		verdict.Ready = whyPending(v)
	}
	if v.HasTwin() {
		if verdict.Provenance = twinplan.Provenance(v.Twin); verdict.Provenance.Exists() {
			verdict.Ready.Message += "; " + verdict.Provenance.Message
		}
	}
	problems = append(problems, twin.Notes...)

	firstOfTwin := cmp.Or(problems...)
	problems = append(problems, verdict.sumUp(endpoints)...)
	if empty := NoEndpoints(v, endpoints); empty.Exists() && len(verdict.Ingress) > 0 {
		verdict.EmptySince = cmp.Or(v.EmptySince, v.Now)
		before := meta.FindStatusCondition(v.Service.Conditions, names.DegradedCondition)
		if told := before != nil && before.Reason == string(names.NoEndpoints); told || v.Now.Sub(verdict.EmptySince) >= emptyPatience {
			problems, verdict.Outranked = slices.Insert(problems, 0, empty), firstOfTwin
		}
	}
	if len(problems) > 0 {
		messages := make([]string, len(problems))
		for i, problem := range problems {
			messages[i] = problem.Message
		}
		verdict.Degraded = desired.Cause{Reason: problems[0].Reason, Message: strings.Join(messages, ". Also, ")}
	}
	return verdict
}

// sumUp counts the endpoints that get no traffic, and words what the tenant should know of them.
func (v *Status) sumUp(endpoints sliceplan.Plan) (problems []desired.Cause) {
	var skipped, kept []string
	for _, family := range endpoints.Families {
		for i, skip := range slices.Concat(family.Skips, family.Notes) {
			switch {
			case skip.Routine():
			case i >= len(family.Skips) && skip.Reason != names.VMPaused:
				kept = append(kept, skip.Message)
			default:
				if v.Skipped == nil {
					v.Skipped = map[names.Reason]int{}
				}
				v.Skipped[skip.Reason]++
				skipped = append(skipped, skip.Message)
			}
		}
	}
	if slices.ContainsFunc(endpoints.Families, func(f sliceplan.FamilyPlan) bool { return f.PolicyNotApplied }) {
		problems = append(problems, desired.FormerEndpoints())
	}
	list := func(messages []string) string {
		return text.List(slices.Compact(slices.Sorted(slices.Values(messages))), 3)
	}
	if len(skipped) > 0 {
		problems = append(problems, desired.Causef(names.EndpointsSkipped, "some pods get no traffic: %s", list(skipped)))
	}
	if len(kept) > 0 {
		problems = append(problems, desired.Causef(names.EndpointsKept, "some endpoints stay as last written: %s", list(kept)))
	}
	return problems
}

// NoEndpoints says why the twin's address would lead nowhere, if it would. The view's Service must be known.
func NoEndpoints(v desired.View, endpoints sliceplan.Plan) desired.Cause {
	readyPod := slices.ContainsFunc(v.Pods, func(pods *model.Pods) bool {
		return slices.ContainsFunc(pods.Placements, func(p model.Placement) bool { return p.Health == model.Ready })
	})
	readyEndpoint := slices.ContainsFunc(endpoints.Families, func(f sliceplan.FamilyPlan) bool { return slices.ContainsFunc(f.Endpoints, sliceplan.Endpoint.Ready) }) ||
		slices.ContainsFunc(v.Written, func(slice *discoveryv1.EndpointSlice) bool {
			planned := slices.Contains(endpoints.Editable, slice) || slices.Contains(endpoints.Obsolete, slice)
			return !planned && slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return model.HealthOf(e.Conditions) == model.Ready })
		})
	switch {
	case readyEndpoint && (readyPod || v.Service.Balancer.Local):
		return desired.Cause{}
	case !readyPod:
		return desired.Causef(names.NoEndpoints, "the load balancer leads nowhere: the Service has no ready pod")
	case v.HasTwin() && len(v.Twin.Spec.Selector) > 0:
		return desired.Causef(names.NoEndpoints, "the load balancer leads nowhere: it sends to the cluster's worker VMs, and none is ready; without workers, use externalTrafficPolicy Local")
	default:
		return desired.Causef(names.NoEndpoints, "the load balancer leads nowhere: no VM is ready to take its traffic")
	}
}
