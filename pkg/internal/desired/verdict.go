package desired

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/text"
)

// Verdict is what a tenant Service is told. Nothing in it speaks of another tenant.
type Verdict struct {
	// Ready has the reason Served, or says why the Service has no address.
	Ready Finding
	// Degraded is what else is wrong, if anything.
	Degraded Finding
	Ingress  []corev1.LoadBalancerIngress
	// Skipped counts the endpoints that are left out against the tenant's wish.
	Skipped map[names.Reason]int
}

// Judge sums up a view whose Service is known. failure is a write that did not succeed, if any.
func Judge(v View, twin TwinPlan, endpoints SlicePlan, failure Finding) Verdict {
	var verdict Verdict
	if v.HasTwin() {
		verdict.Ingress = v.Twin.Status.LoadBalancer.Ingress
	}
	problems := slices.DeleteFunc([]Finding{twin.Refusal, failure}, func(f Finding) bool { return !f.Exists() })
	switch {
	case len(verdict.Ingress) > 0 && len(twin.Withheld) > 0:
		verdict.Ready = Findingf(names.Served, "the load balancer has its address; annotations that the operator has not allowed are not passed on: %s", text.List(twin.Withheld, 5))
	case len(verdict.Ingress) > 0:
		verdict.Ready = Findingf(names.Served, "the load balancer has its address")
	case len(problems) > 0:
		verdict.Ready, problems = problems[0], problems[1:]
	default:
		verdict.Ready = v.whyPending()
	}
	problems = append(problems, twin.Notes...)

	var skipped []string
	counts := map[names.Reason]int{}
	for _, family := range endpoints.Families {
		for _, skip := range family.Skips {
			if !skip.Routine() {
				counts[skip.Reason]++
				skipped = append(skipped, skip.Message)
			}
		}
	}
	if len(skipped) > 0 {
		verdict.Skipped = counts
		slices.Sort(skipped)
		problems = append(problems, Findingf(names.EndpointsSkipped, "some pods get no traffic: %s", text.List(slices.Compact(skipped), 3)))
	}
	if len(problems) > 0 {
		messages := make([]string, len(problems))
		for i, problem := range problems {
			messages[i] = problem.Message
		}
		verdict.Degraded = Finding{Reason: problems[0].Reason, Message: strings.Join(messages, ". Also, ")}
	}
	return verdict
}

// ciliumCondition is the end of the type of the condition in which Cilium's allocator answers.
const ciliumCondition = "IPAMRequestSatisfied"

// objectName matches "namespace/name", with which allocators name the Service that holds an address.
var objectName = regexp.MustCompile(`[a-z0-9][a-z0-9-]*/[a-z][a-z0-9-]*`)

func (v View) whyPending() Finding {
	said := v.AllocationEvent
	if v.HasTwin() {
		for _, c := range v.Twin.Status.Conditions {
			if strings.HasSuffix(c.Type, ciliumCondition) && c.Status == metav1.ConditionFalse {
				said = c.Message
			}
		}
	}
	if said == "" {
		return Findingf(names.AddressPending, "waiting for the infra cluster to assign an address")
	}
	return Findingf(names.AllocationFailed, "the infra cluster's allocator says: %s", objectName.ReplaceAllStringFunc(said, func(name string) string {
		if strings.HasSuffix(name, "/"+v.Service.Twin) {
			return v.Service.Key.String()
		}
		return "another Service"
	}))
}

// Failure words a failed write to the infra cluster for the tenant. The server's own text is passed
// on only where it is about the tenant's fields: a quota's, for one, counts the neighbours' Services.
func Failure(err error) Finding {
	switch {
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota"):
		return Findingf(names.InfraQuotaExceeded, "the infra cluster refused the load balancer: exceeded quota; ask the operator to raise the ResourceQuota")
	case apierrors.IsInvalid(err):
		return Findingf(names.InvalidService, "the infra cluster refused the load balancer: %v", err)
	case apierrors.IsInternalError(err) && strings.Contains(err.Error(), "range is full"):
		return Findingf(names.InfraError, "the infra cluster has run out of node ports or cluster IPs")
	default:
		return Findingf(names.InfraError, "the infra cluster did not accept a change to the load balancer; it is retried, and kvfleet's log has the cause")
	}
}
