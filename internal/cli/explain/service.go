package explain

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/servicestatus"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
)

// whyOutOfScope is for a Service that policy offers no load balancer, and that has no address from another.
func whyOutOfScope(service *model.Service) desired.Cause {
	if class := service.Balancer.Class; class != "" {
		return desired.Causef(names.ClassNotServed, "kvfleet does not serve the loadBalancerClass %q for this "+
			"tenant, and nothing else has given the Service an address; "+
			"see services.classes and services.enabled", class)
	}
	return desired.Causef(names.ClassNotServed, "kvfleet does not serve this tenant's Services that have no "+
		"loadBalancerClass, and nothing else has given the Service an address; "+
		"see services.classless, services.tenantClass and services.enabled")
}

// checkController finds out whether anything keeps the twin current.
func (e *Explanation) checkController(s Subject) {
	unmarked := s.Twin != nil && s.Twin.Labels[names.InstanceLabel] == ""
	if unmarked && s.Twins && slices.ContainsFunc(s.Written, s.Manages) {
		e.Unseen = append(e.Unseen, "the controller's flags: it has written the slices but not the twin; "+
			"if it runs with --controllers=endpoints, pass that")
	}
	notServed := func(format string, args ...any) { e.addProblem(desired.Causef(names.NotServed, format, args...)) }
	switch report := s.Report; {
	case s.Twin != nil && !s.Keeps(s.Twin):
		notServed("the load balancer is kept by --instance=%s", s.Twin.Labels[names.InstanceLabel])
	case report == nil && s.ReportsSeen:
		notServed("no replica reports on the tenant; " +
			"check --instance, and the controller's --namespaces and --cluster-selector")
	case report == nil:
	case !report.StateIsCurrent:
		notServed("no live replica reports on the tenant's shard %d", report.Shard)
	case report.State != status.Engaged:
		notServed("the tenant's state is %s", strings.TrimSuffix(string(report.State)+": "+report.Message, ": "))
	}
}

// checkService computes the Service's status as the controller does, and adds what its conditions say.
func (e *Explanation) checkService(s Subject, outcome diff.Outcome) {
	skipHop := VMHop
	for _, family := range outcome.Endpoints.Families {
		for i := range family.Skips {
			family.Skips[i] = s.refine(family.Skips[i])
			if !family.Skips[i].Routine() {
				skipHop = HopOf(family.Skips[i].Reason)
			}
		}
	}
	computed := StatusWithoutHistory(s.View, outcome.Twin, outcome.Endpoints)

	// Only the controller knows of a write that failed, so the condition may say why the address is pending.
	given := s.reasonsGiven()
	knowsBetter := computed.Ready.Reason == names.AddressPending && s.readyReasonIsSpecific()
	reportedByConflict := computed.Ready.Reason == names.NameConflict
	if computed.Ready.Reason != names.Served && !knowsBetter && !reportedByConflict {
		e.addProblem(computed.Ready)
	}
	if computed.Degraded.Reason == names.EndpointsSkipped {
		e.addProblemAt(skipHop, computed.Degraded)
	} else {
		e.addProblem(computed.Degraded)
	}
	// checkPath decides on NoEndpoints, because it knows the hop.
	covered := []names.Reason{names.NoEndpoints, computed.Ready.Reason, computed.Degraded.Reason}
	for _, c := range s.Service.Conditions {
		reason := names.Reason(c.Reason)
		if slices.Contains(given, reason) && !slices.Contains(covered, reason) {
			e.addProblem(desired.Causef(reason, "the Service's condition %s says: %s", c.Type, c.Message))
		}
	}

	if s.Twin != nil {
		const field = "address in the tenant"
		written := diff.Fields{field: strings.Join(desired.Addresses(s.Service.Balancer.Ingress), ", ")}
		wanted := diff.Fields{field: strings.Join(e.Addresses, ", ")}
		e.Differences = append(e.Differences, diff.Compare("Service/"+e.Service, written, wanted)...)
	}
}

// StatusWithoutHistory computes a Service's status as if it had no conditions yet. It never gives the reason
// NoEndpoints, which the controller gives only after a few seconds.
func StatusWithoutHistory(v desired.View, twin twinplan.Plan, endpoints sliceplan.Plan) servicestatus.Status {
	service := *v.Service
	service.Conditions = nil
	v.Service = &service
	return servicestatus.Compute(v, twin, endpoints, desired.Cause{})
}

// reasonsGiven returns the problems that the tenant sees in the Service's conditions, that of Ready first.
func (s Subject) reasonsGiven() (reasons []names.Reason) {
	if published := s.published(); published != nil {
		for _, problem := range published.Problems {
			reasons = append(reasons, problem.Reason)
		}
	}
	if s.Service == nil {
		return reasons
	}
	for _, conditionType := range []string{names.ReadyCondition, names.DegradedCondition} {
		c := meta.FindStatusCondition(s.Service.Conditions, conditionType)
		if c != nil && c.Reason != string(names.Served) {
			reasons = append(reasons, names.Reason(c.Reason))
		}
	}
	return reasons
}

// readyReasonIsSpecific reports whether the condition Ready says why the Service has no address.
func (s Subject) readyReasonIsSpecific() bool {
	ready := meta.FindStatusCondition(s.Service.Conditions, names.ReadyCondition)
	return ready != nil && ready.Reason != string(names.Served) && ready.Reason != string(names.AddressPending)
}

// Conflict says who holds a twin's name, which the operator may know and the tenant may not.
func Conflict(v desired.View) desired.Cause {
	origin, isTwin := names.OriginOf(v.Twin)
	mark := v.Twin.Labels[names.InstanceLabel]
	switch {
	case isTwin && mark != "" && mark != v.Instance:
		return desired.Causef(names.NameConflict, "its twin is kept by --instance=%s", mark)
	case isTwin && origin.Service == v.Service.Key && origin.InfraID != v.InfraID():
		return desired.Causef(names.WrongClusterName, "its twin has the cluster name %q, so kvfleet neither adopts "+
			"nor releases it; if it is this tenant's: kubectl -n %s label --overwrite service %s %s=%s",
			origin.InfraID.Name, v.Twin.Namespace, v.Twin.Name, names.ClusterLabel, v.ID.Name)
	default:
		return twinplan.Conflict(v.Service)
	}
}
