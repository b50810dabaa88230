package settings

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// refuseConflicts invalidates each new spec that takes a valid policy from a tenant once it is merged.
// Accepted, it would replace the only good spec that outlasts a restart.
func refuseConflicts(settings policy.Settings, verdicts []verdict, known []tenant.ID) {
	merged := func() *policy.Settings {
		s := settings
		s.Objects = specsInForce(verdicts)
		return &s
	}
	// New specs that are valid together all pass. The others are taken out, and put back one by one.
	all := merged()
	fails := func(id tenant.ID) bool { _, err := all.Policy(id); return err != nil }
	var suspects []*verdict
	for i := range verdicts {
		v := &verdicts[i]
		isNew := v.invalid == nil && (v.accepted == nil || !reflect.DeepEqual(v.accepted.Spec, v.Spec))
		if isNew && slices.ContainsFunc(triedOn(&v.Spec, known), fails) {
			v.inForce, suspects = v.accepted, append(suspects, v)
		}
	}
	for _, v := range suspects {
		without := merged()
		v.inForce = &v.Object
		with := merged()
		for _, id := range triedOn(&v.Spec, known) {
			_, before := without.Policy(id)
			if _, err := with.Policy(id); err != nil && before == nil {
				v.invalidate(fmt.Errorf("it gives a tenant %s an invalid policy: %w", id, err))
				break
			}
		}
	}
}

// triedOn returns the tenants that a spec matches. An example comes first, since no tenant is known at the start.
func triedOn(spec *v1alpha1.Override, known []tenant.ID) []tenant.ID {
	ids := append([]tenant.ID{policy.Example(spec)}, known...)
	return slices.DeleteFunc(ids, func(id tenant.ID) bool { return !policy.Matches(spec, id) })
}
