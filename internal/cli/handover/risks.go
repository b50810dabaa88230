package handover

import (
	"maps"
	"slices"
	"strings"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kvfleet/kvfleet/internal/cli/explain"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/servicestatus"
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
	step.judgePolicy(v, o.Twin)
	if v.Twin == nil && o.Twin.Twin != nil && twinplan.Provenance(o.Twin.Twin).Exists() {
		step.Notes = append(step.Notes, twinplan.Provenance(o.Twin.Twin))
	}
	if v.Twin != nil {
		c.judgeTwin(&step, v, o.After)
		step.judgeEndpoints(o, len(v.Written)+len(v.Twin.Spec.Selector) > 0)
	}
	return step
}

// judgePolicy counts what the policy refuses as a risk only if kvfleet has not already refused it.
func (s *Step) judgePolicy(v desired.View, plan twinplan.Plan) {
	findings := &s.Risks
	if v.Twin != nil && v.Twin.Labels[names.InstanceLabel] != "" || v.Twin == nil && len(v.Service.Conditions) > 0 {
		findings = &s.Notes
	}
	if plan.Refusal.Exists() {
		*findings = append(*findings, plan.Refusal)
	}
	if len(plan.Withheld) > 0 {
		*findings = append(*findings, desired.Causef(names.AnnotationsWithheld,
			"the policy does not let through %s: a twin keeps those it has, but edits and new twins go without; see services.allowedAnnotations", text.List(plan.Withheld, 5)))
	}
}

func (c Candidate) judgeTwin(s *Step, before, after desired.View) {
	old, want := &before.Twin.Spec, &after.Twin.Spec
	if len(want.LoadBalancerSourceRanges) > 0 && !slices.Equal(old.LoadBalancerSourceRanges, want.LoadBalancerSourceRanges) {
		s.risk(names.SourceRangesEnforced, "clients outside %s are let in today, and would be shut out", text.List(want.LoadBalancerSourceRanges, 5))
	}
	if old.ExternalTrafficPolicy != want.ExternalTrafficPolicy {
		s.risk(names.TrafficPolicyChanges, "the twin goes from %s to %s, which changes the nodes that take traffic and the client IP that pods see", old.ExternalTrafficPolicy, want.ExternalTrafficPolicy)
	}
	if len(want.Selector) > 0 && !maps.Equal(old.Selector, want.Selector) && !c.hasVM(want.Selector) {
		s.risk(names.NoEndpoints, "the selector %s matches none of the tenant's VMs; see vms.workerLabels", labels.Set(want.Selector))
	}
	if !c.Twins || before.Twin.Labels[names.InstanceLabel] != "" {
		return
	}
	extra := maps.Clone(before.Twin.Labels)
	maps.DeleteFunc(extra, func(key, _ string) bool {
		_, forced := c.Policy.Services.Labels[key]
		return forced || key == names.ClusterLabel || key == names.ServiceNameLabel || key == names.ServiceNamespaceLabel
	})
	if len(extra) > 0 {
		s.Notes = append(s.Notes, desired.Causef(names.LabelsNotForced, "the twin keeps %s, but new twins would lack it; see services.labels", labels.Set(extra)))
	}
}

func (s *Step) judgeEndpoints(o diff.Outcome, hadEndpoints bool) {
	v, plan := o.After, o.Endpoints
	var managers []string
	for _, slice := range v.Written {
		if len(slice.Endpoints) > 0 && !slices.Contains(plan.Editable, slice) && !slices.Contains(plan.Obsolete, slice) {
			managers = append(managers, diff.Manager(slice))
		}
	}
	managers = slices.Compact(slices.Sorted(slices.Values(managers)))
	switch backends := v.Backends(); {
	case backends == policy.External && hadEndpoints && !slices.ContainsFunc(v.Written, byThirdParty):
		s.risk(names.SlicesUnkept, "the policy leaves the slices to another controller, and none has written any: they would go stale; see endpoints.local, endpoints.cluster and selectorless")
	case plan.Ports == nil: // kvfleet does not fill this twin
		return
	case len(managers) > 0:
		s.risk(names.ForeignSlices, "the slices of %s stay, and also get traffic", strings.Join(managers, ", "))
	}
	for _, family := range plan.Families {
		if len(family.Endpoints) == 0 && takesTraffic(v.Written, discoveryv1.AddressType(family.Family)) && len(family.Skips) > 0 {
			s.risk(names.NoEndpoints, "the twin would lose all its %s endpoints", family.Family)
		}
	}
	// A Service that has no pod loses nothing. Without its conditions, the verdict does not repeat NoEndpoints.
	service := *v.Service
	v.Service, service.Conditions = &service, nil
	if verdict := servicestatus.Compute(v, twinplan.Plan{}, plan, desired.Cause{}); verdict.Degraded.Exists() {
		s.Risks = append(s.Risks, verdict.Degraded)
	}
}

func byThirdParty(slice *discoveryv1.EndpointSlice) bool {
	return !slices.Contains([]string{names.SliceManager, names.KCCMSliceManager, names.SelectorManager, names.MirrorManager}, diff.Manager(slice))
}

func takesTraffic(written []*discoveryv1.EndpointSlice, family discoveryv1.AddressType) bool {
	return slices.ContainsFunc(written, func(slice *discoveryv1.EndpointSlice) bool {
		return slice.AddressType == family && slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return model.HealthOf(e.Conditions) == model.Ready })
	})
}
