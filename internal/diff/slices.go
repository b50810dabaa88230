// Package diff turns a plan and what is written into the fewest writes that close the gap.
package diff

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/names"
)

// MaxEndpoints is the most that one slice holds.
const MaxEndpoints = 100

// Verb is the kind of a write.
type Verb string

// The writes that a slice may need.
const (
	Create Verb = "create"
	Update Verb = "update"
	Delete Verb = "delete"
)

// Change is one write. Its slice shares memory with the cache and must not be changed.
type Change struct {
	Verb  Verb
	Slice *discoveryv1.EndpointSlice
	// Empties says that the update prepares the slice for its deletion.
	Empties bool
}

// IsFinal reports whether the change is an update of one of kvfleet's slices that needs no further round.
func (c Change) IsFinal() bool {
	ownUpdate := c.Verb == Update && c.Slice.Labels[discoveryv1.LabelManagedBy] == names.SliceManager
	return ownUpdate && !c.Empties && c.Slice.Annotations[names.PendingWritesAnnotation] == ""
}

// Before returns the written slice that the change is to, or nil if there is none.
func (c Change) Before(written []*discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
	for _, slice := range written {
		if slice.Name == c.Slice.Name {
			return slice
		}
	}
	return nil
}

// Slices returns the next writes that carry out plan. They must be made in order, and none after one that
// failed: endpoints are added before others are taken away, so the twin is never left without.
//
// It writes each slice at most once. Moving endpoints between slices and deleting a slice take several rounds
// (see order.go), so call it again after the writes, until it returns no change.
func Slices(v desired.View, plan sliceplan.Plan) []Change {
	var drafts []*draft
	for _, family := range plan.Families {
		drafts = append(drafts, distribute(v, plan.Editable, family)...)
	}
	slices.SortStableFunc(drafts, func(a, b *draft) int { return cmp.Compare(b.gained, a.gained) })

	var kept []revision
	var removed []*discoveryv1.EndpointSlice
	for _, d := range drafts {
		if d.surplus {
			removed = append(removed, d.written)
		} else {
			kept = append(kept, revision{written: d.written, next: d.render(v), changed: d.changed})
		}
	}
	for _, slice := range plan.Successors {
		kept = append(kept, revision{written: slice, next: new(*slice)})
	}
	for _, slice := range plan.Returned {
		kept = append(kept, revision{written: slice, next: returnToSelector(slice)})
	}
	for _, slice := range plan.Editable {
		isOfFamily := func(f sliceplan.FamilyPlan) bool { return f.Family == corev1.IPFamily(slice.AddressType) }
		if !slices.ContainsFunc(plan.Families, isOfFamily) {
			removed = append(removed, slice)
		}
	}
	return inSafeOrder(kept, append(removed, plan.Obsolete...))
}
