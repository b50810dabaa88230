package servicestatus

import (
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/text"
)

// endpointProblems counts the endpoints that get no traffic, and words what the tenant should know of them.
func (s *Status) endpointProblems(v desired.View, endpoints sliceplan.Plan) (problems []desired.Cause) {
	var skipped, kept []string
	var closed, notApplied desired.Cause
	for _, family := range endpoints.Families {
		for i, skip := range slices.Concat(family.Skips, family.Notes) {
			losesTraffic := i < len(family.Skips) || skip.Held() || skip.Reason == names.PortNotForwarded
			switch {
			case skip.Routine():
			case losesTraffic:
				s.countSkip(skip.Reason)
				skipped = append(skipped, skip.Message)
			default:
				kept = append(kept, skip.Message)
			}
		}
		if family.NodePortsClosed.Exists() {
			closed = family.NodePortsClosed
		}
		if family.PolicyNotApplied {
			notApplied = desired.FormerEndpoints()
		}
	}
	heading := "some pods get no traffic"
	if !v.Service.Balancer.Local {
		heading = "traffic does not enter through some VMs" // the others pass it on to every pod
	}
	return existing(
		closed,
		notApplied,
		listing(names.EndpointsSkipped, heading, skipped),
		listing(names.EndpointsKept, "some endpoints stay as last written", kept),
	)
}

func (s *Status) countSkip(reason names.Reason) {
	if s.Skipped == nil {
		s.Skipped = map[names.Reason]int{}
	}
	s.Skipped[reason]++
}

// listing returns the zero Cause if there are no messages.
func listing(reason names.Reason, heading string, messages []string) desired.Cause {
	if len(messages) == 0 {
		return desired.Cause{}
	}
	slices.Sort(messages)
	return desired.Causef(reason, "%s: %s", heading, text.List(slices.Compact(messages), 3))
}

// NoEndpoints says why the twin's address would lead nowhere, if it would. The view's Service must be known.
func NoEndpoints(v desired.View, endpoints sliceplan.Plan) desired.Cause {
	readyPod := hasReadyPod(v)
	switch {
	case hasReadyEndpoint(v, endpoints) && (readyPod || v.Service.Balancer.Local):
		return desired.Cause{}
	case !readyPod:
		return desired.Causef(names.NoEndpoints, "the load balancer leads nowhere: the Service has no ready pod")
	case v.HasTwin() && len(v.Twin.Spec.Selector) > 0:
		return desired.Causef(names.NoEndpoints, "the load balancer leads nowhere: it sends to the cluster's worker "+
			"VMs, and none is ready; without workers, use externalTrafficPolicy Local")
	default:
		return desired.Causef(names.NoEndpoints, "the load balancer leads nowhere: no VM is ready to take its traffic")
	}
}

func hasReadyPod(v desired.View) bool {
	return slices.ContainsFunc(v.Pods, func(pods *model.Pods) bool {
		return slices.ContainsFunc(pods.Placements, func(p model.Placement) bool { return p.Health == model.Ready })
	})
}

// hasReadyEndpoint looks at the plan, and at the written slices that the plan leaves to another manager.
func hasReadyEndpoint(v desired.View, endpoints sliceplan.Plan) bool {
	for _, family := range endpoints.Families {
		if slices.ContainsFunc(family.Endpoints, sliceplan.Endpoint.Ready) {
			return true
		}
	}
	isReady := func(e discoveryv1.Endpoint) bool { return model.HealthOf(e.Conditions) == model.Ready }
	return slices.ContainsFunc(v.Written, func(slice *discoveryv1.EndpointSlice) bool {
		planned := slices.Contains(endpoints.Editable, slice) || slices.Contains(endpoints.Obsolete, slice)
		return !planned && slices.ContainsFunc(slice.Endpoints, isReady)
	})
}
