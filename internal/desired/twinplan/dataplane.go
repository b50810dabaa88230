package twinplan

import (
	"cmp"

	"github.com/kvfleet/kvfleet/internal/desired"
)

// wouldBeOpenToAll refuses a Service that has no twin yet if nothing would enforce its source ranges. Such a
// Service does not inherit a parked twin either.
func wouldBeOpenToAll(v desired.View) desired.Cause {
	hasTwin := v.Twin != nil && !v.Parks(v.Twin)
	refusal := v.SourceRangesIgnored()
	if hasTwin || !refusal.Exists() {
		return desired.Cause{}
	}
	// A Service that is not kvfleet's to serve must be told that instead.
	return cmp.Or(v.ServedElsewhere(), v.NoVMs(), refusal)
}

// noteDataPlaneLimits tells a served Service what it asks for in vain. It keeps its twin and its traffic.
func (p *Plan) noteDataPlaneLimits(v desired.View) {
	for _, limit := range []desired.Cause{v.SourceRangesIgnored(), v.LocalNotHonored()} {
		if limit.Exists() {
			p.Notes = append(p.Notes, limit)
		}
	}
}
