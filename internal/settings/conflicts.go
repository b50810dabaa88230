package settings

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// refuseConflicts invalidates each new spec that makes a tenant's policy invalid once it is merged with the
// other settings. If such a spec were accepted, it would replace the good spec in the object's status.
func refuseConflicts(settings policy.Settings, reviews []*review, known []tenant.ID) {
	merged := func() *policy.Settings {
		withSpecs := settings
		withSpecs.Objects = specsInForce(reviews)
		return &withSpecs
	}

	// Withdraw each new spec that matches a tenant whose policy is now invalid.
	all := merged()
	isInvalid := func(id tenant.ID) bool {
		_, err := all.Policy(id)
		return err != nil
	}
	var withdrawn []*review
	for _, r := range reviews {
		if r.hasNewSpec() && slices.ContainsFunc(tenantsToTry(&r.Spec, known), isInvalid) {
			r.inForce = r.previous
			withdrawn = append(withdrawn, r)
		}
	}

	// Put them back one at a time, to find those that are the cause.
	for _, r := range withdrawn {
		without := merged()
		r.inForce = &r.Object
		with := merged()
		for _, id := range tenantsToTry(&r.Spec, known) {
			_, errWithout := without.Policy(id)
			_, errWith := with.Policy(id)
			if errWith != nil && errWithout == nil {
				r.invalidate(fmt.Errorf("it gives a tenant %s an invalid policy: %w", id, errWith))
				break
			}
		}
	}
}

// hasNewSpec reports whether the current spec is valid by itself, and has not been accepted before.
func (r *review) hasNewSpec() bool {
	if r.invalid {
		return false
	}
	return r.previous == nil || !reflect.DeepEqual(r.previous.Spec, r.Spec)
}

// tenantsToTry returns the known tenants that a spec matches, after an example tenant. A replica that has
// just started knows no tenant yet.
func tenantsToTry(spec *v1alpha1.Override, known []tenant.ID) []tenant.ID {
	ids := append([]tenant.ID{policy.Example(spec)}, known...)
	return slices.DeleteFunc(ids, func(id tenant.ID) bool { return !policy.Matches(spec, id) })
}
