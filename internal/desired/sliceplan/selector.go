package sliceplan

import (
	"slices"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
)

// Kubernetes' EndpointSlice controller remembers each slice that it has written. While one of them has another
// manager, it takes its cache to be stale and writes nothing for that Service. So a slice that kvfleet took over
// must get that controller's label back when the twin has a selector again, and before the slice is deleted.

// selectorTimeout is how long Kubernetes has to write new slices for a selector. It does so if it has restarted
// since it wrote the old ones.
const selectorTimeout = 2 * time.Second

// FromSelector reports whether kvfleet took the slice over from Kubernetes' EndpointSlice controller.
func FromSelector(slice *discoveryv1.EndpointSlice) bool {
	return slice.Annotations[names.FromSelectorAnnotation] != ""
}

// ToSelector plans the slices of a twin that has a selector again, whatever the policy says.
func ToSelector(v desired.View) Plan { return yieldToSelector(v, slicesByManager(v)) }

// yieldToSelector keeps kvfleet's slices up to date until Kubernetes has taken the job back.
func yieldToSelector(v desired.View, written writtenSlices) Plan {
	if len(written.own) > 0 && !v.HasMachine(v.Twin.Spec.Selector) {
		plan := follow(v, written.own)
		for i, family := range plan.Families {
			plan.Families[i].PolicyNotApplied = len(family.Endpoints) > 0
		}
		return plan
	}

	var taken, made []*discoveryv1.EndpointSlice
	for _, slice := range slices.Concat(written.own, written.adoptable) {
		if FromSelector(slice) {
			taken = append(taken, slice)
		} else {
			made = append(made, slice)
		}
	}
	if len(written.selected) > 0 {
		return Plan{Obsolete: slices.Concat(taken, made), Successors: written.selected}
	}
	plan := follow(v, written.own)
	if len(taken) == 0 {
		return plan
	}

	seen, err := time.Parse(time.RFC3339Nano, taken[0].Annotations[names.SelectorSeenAnnotation])
	if err != nil {
		seen = v.Now
	}
	waited := v.Now.Sub(seen).Abs()
	if waited >= selectorTimeout {
		return Plan{Returned: taken}
	}
	for i := range plan.Families {
		plan.Families[i].annotations.selectorSeen = seen.UTC().Format(time.RFC3339Nano)
	}
	plan.Recheck = selectorTimeout - waited
	return plan
}
