package settings

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// lastValid remembers which settings last gave each tenant a valid policy. A valid file and valid
// TenantPolicies can add up to an invalid policy for one tenant, which then keeps its earlier one.
type lastValid struct {
	mu      sync.Mutex
	tenants map[tenant.ID]tenantSettings
}

type tenantSettings struct {
	// valid last gave the tenant a valid policy.
	valid *policy.Settings
	// requested was in force when the tenant's policy was last requested.
	requested *policy.Settings
}

// policy returns a tenant's policy under the current settings, or else its last valid one.
func (l *lastValid) policy(current *policy.Settings, id tenant.ID) (*policy.Policy, error) {
	p, err := current.Policy(id)
	l.mu.Lock()
	valid := l.tenants[id].valid
	if err == nil {
		valid = current
	}
	if valid != nil {
		l.tenants[id] = tenantSettings{valid: valid, requested: current}
	}
	l.mu.Unlock()
	if err != nil && valid != nil {
		return valid.Policy(id)
	}
	return p, err
}

// tenantIDs returns the tenants that have had a valid policy, sorted.
func (l *lastValid) tenantIDs() []tenant.ID {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.SortedFunc(maps.Keys(l.tenants), func(a, b tenant.ID) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}

// forgetDeparted drops the tenants whose policy was never requested under the current settings. Every
// existing tenant's policy is requested after each change, so those tenants are gone.
func (l *lastValid) forgetDeparted(current *policy.Settings) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.tenants, func(_ tenant.ID, t tenantSettings) bool { return t.requested != current })
}

// invalidPolicy says why the settings give a tenant no valid policy.
type invalidPolicy struct {
	id  tenant.ID
	err error
}

// invalidUnder returns the tenants that would keep their last valid policy under the given settings.
func (l *lastValid) invalidUnder(settings *policy.Settings) (invalid []invalidPolicy) {
	for _, id := range l.tenantIDs() {
		if _, err := settings.Policy(id); err != nil {
			invalid = append(invalid, invalidPolicy{id, err})
		}
	}
	return invalid
}

// reportInvalidPolicies returns a problem for each such tenant, and sets it on the TenantPolicies that name it.
func reportInvalidPolicies(invalid []invalidPolicy, reviews []*review) (problems []Problem) {
	for _, p := range invalid {
		message := fmt.Sprintf("the tenant %s keeps its last valid policy until kvfleet restarts: %v", p.id, p.err)
		problems = append(problems, Problem{PolicyInvalid, message})
		for _, r := range reviews {
			if r.isAccepted() && r.Spec.Tenant != nil && policy.Matches(&r.Spec, p.id) {
				r.setNotAccepted(v1alpha1.ReasonInvalid, message)
			}
		}
	}
	return problems
}
