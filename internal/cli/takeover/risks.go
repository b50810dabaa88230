package takeover

import (
	"maps"
	"slices"
	"strings"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kvfleet/kvfleet/internal/cli/explain"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/text"
)

func (c Candidate) serviceStep(v desired.View, o diff.Outcome) Step {
	step := Step{Subject: "Service " + v.Service.Key.String(), Changes: o.Differences}
	step.Notes = append(step.Notes, o.Twin.Notes...)
	if v.Twin != nil && !v.HasTwin() {
		step.Risks = []desired.Cause{explain.Conflict(v)}
		return step
	}
	step.checkPolicy(v, o.Twin)
	if v.Twin == nil && o.Twin.Twin != nil && twinplan.Provenance(o.Twin.Twin).Exists() {
		step.Notes = append(step.Notes, twinplan.Provenance(o.Twin.Twin))
	}
	if v.Twin != nil {
		c.checkTwin(&step, v, o.After)
		step.checkEndpoints(o, len(v.Written)+len(v.Twin.Spec.Selector) > 0)
	}
	return step
}

// checkPolicy counts what the policy refuses as a risk only if kvfleet has not already refused it.
func (s *Step) checkPolicy(v desired.View, plan twinplan.Plan) {
	causes := &s.Risks
	adopted := v.Twin != nil && v.Twin.Labels[names.InstanceLabel] != ""
	alreadyRefused := v.Twin == nil && len(v.Service.Conditions) > 0
	if adopted || alreadyRefused {
		causes = &s.Notes
	}
	if plan.Refusal.Exists() {
		*causes = append(*causes, plan.Refusal)
	}
	if len(plan.Withheld) > 0 {
		*causes = append(*causes, desired.Causef(names.AnnotationsWithheld,
			"the policy does not let through %s: a twin keeps those it has, "+
				"but edits and new twins go without; see services.allowedAnnotations", text.List(plan.Withheld, 5)))
	}
}

func (c Candidate) checkTwin(s *Step, before, after desired.View) {
	old, want := &before.Twin.Spec, &after.Twin.Spec
	ranges := want.LoadBalancerSourceRanges
	if len(ranges) > 0 && !slices.Equal(old.LoadBalancerSourceRanges, ranges) {
		s.risk(names.SourceRangesEnforced, "clients outside %s are let in today, and would be shut out",
			text.List(ranges, 5))
	}
	if old.ExternalTrafficPolicy != want.ExternalTrafficPolicy {
		s.risk(names.TrafficPolicyChanges, "the twin goes from %s to %s, which changes the nodes that take "+
			"traffic and the client IP that pods see", old.ExternalTrafficPolicy, want.ExternalTrafficPolicy)
	}
	if len(want.Selector) > 0 && !maps.Equal(old.Selector, want.Selector) && !c.hasVM(want.Selector) {
		s.risk(names.NoEndpoints, "the selector %s matches none of the tenant's VMs; see vms.workerLabels",
			labels.Set(want.Selector))
	}
	if !c.Twins || before.Twin.Labels[names.InstanceLabel] != "" {
		return
	}
	extra := maps.Clone(before.Twin.Labels)
	maps.DeleteFunc(extra, func(key, _ string) bool {
		_, forced := c.Policy.Services.Labels[key]
		identifying := []string{names.ClusterLabel, names.ServiceNameLabel, names.ServiceNamespaceLabel}
		return forced || slices.Contains(identifying, key)
	})
	if len(extra) > 0 {
		s.Notes = append(s.Notes, desired.Causef(names.LabelsNotForced,
			"the twin keeps %s, but new twins would lack it; see services.labels", labels.Set(extra)))
	}
}

func (s *Step) checkEndpoints(o diff.Outcome, hadEndpoints bool) {
	v, plan := o.After, o.Endpoints
	var managers []string
	for _, slice := range v.Written {
		planned := slices.Contains(plan.Editable, slice) || slices.Contains(plan.Obsolete, slice)
		if len(slice.Endpoints) > 0 && !planned {
			managers = append(managers, diff.Manager(slice))
		}
	}
	managers = slices.Compact(slices.Sorted(slices.Values(managers)))
	switch backends := v.Backends(); {
	case backends == policy.External && hadEndpoints && !slices.ContainsFunc(v.Written, byThirdParty):
		s.risk(names.SlicesUnkept, "the policy leaves the slices to another controller, and none has written "+
			"any: they would go stale; see endpoints.local, endpoints.cluster and selectorless")
	case backends != policy.ByPods && backends != policy.ByNodes, len(plan.Families) == 0:
		return // kvfleet does not fill this twin
	case len(managers) > 0:
		s.risk(names.ForeignSlices, "the slices of %s stay, and also get traffic", strings.Join(managers, ", "))
	}
	for _, family := range plan.Families {
		hadTraffic := takesTraffic(v.Written, discoveryv1.AddressType(family.Family))
		if hadTraffic && len(family.Endpoints) == 0 && len(family.Skips) > 0 {
			s.risk(names.NoEndpoints, "the twin would lose all its %s endpoints", family.Family)
		}
	}
	// A Service that has no pod loses nothing, so the reason NoEndpoints is no risk here.
	if degraded := explain.StatusWithoutHistory(v, twinplan.Plan{}, plan).Degraded; degraded.Exists() {
		s.Risks = append(s.Risks, degraded)
	}
}

func byThirdParty(slice *discoveryv1.EndpointSlice) bool {
	known := []string{names.SliceManager, names.KCCMSliceManager, names.SelectorManager, names.MirrorManager}
	return !slices.Contains(known, diff.Manager(slice))
}

func takesTraffic(written []*discoveryv1.EndpointSlice, family discoveryv1.AddressType) bool {
	isReady := func(e discoveryv1.Endpoint) bool { return model.HealthOf(e.Conditions) == model.Ready }
	return slices.ContainsFunc(written, func(slice *discoveryv1.EndpointSlice) bool {
		return slice.AddressType == family && slices.ContainsFunc(slice.Endpoints, isReady)
	})
}
