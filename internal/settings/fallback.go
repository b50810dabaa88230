package settings

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// fallbacks remember the settings that last gave each tenant a valid policy. Valid files and objects
// can add up to an invalid one, and a tenant that is refused no longer has its migrations followed.
type fallbacks struct {
	mu      sync.Mutex
	tenants map[tenant.ID]fallback
}

// fallback has the settings under which a tenant's policy was last valid, and those under which it was last asked for.
type fallback struct{ valid, asked *policy.Settings }

func (f *fallbacks) policy(s *policy.Settings, id tenant.ID) (*policy.Policy, error) {
	p, err := s.Policy(id)
	f.mu.Lock()
	valid := f.tenants[id].valid
	if err == nil {
		valid = s
	}
	if valid != nil {
		f.tenants[id] = fallback{valid: valid, asked: s}
	}
	f.mu.Unlock()
	if err != nil && valid != nil {
		return valid.Policy(id)
	}
	return p, err
}

// known returns the tenants that have had a valid policy, sorted.
func (f *fallbacks) known() []tenant.ID {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.SortedFunc(maps.Keys(f.tenants), func(a, b tenant.ID) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}

// failures returns the tenants that will fall back under next. It forgets those that have left: the
// others are asked for after every change.
func (f *fallbacks) failures(last, next *policy.Settings) map[tenant.ID]error {
	f.mu.Lock()
	maps.DeleteFunc(f.tenants, func(_ tenant.ID, t fallback) bool { return t.asked != last })
	ids := slices.Collect(maps.Keys(f.tenants))
	f.mu.Unlock()
	failed := map[tenant.ID]error{}
	for _, id := range ids {
		if _, err := next.Policy(id); err != nil {
			failed[id] = err
		}
	}
	return failed
}

// refuseFailures reports each tenant that falls back, also in the verdicts of the objects that name it.
func refuseFailures(failed map[tenant.ID]error, verdicts []verdict) (problems []Problem) {
	for id, err := range failed {
		message := fmt.Sprintf("the tenant %s keeps its last valid policy until kvfleet restarts: %v", id, err)
		problems = append(problems, Problem{PolicyInvalid, message})
		for i := range verdicts {
			if v := &verdicts[i]; v.condition.Status == metav1.ConditionTrue && v.Spec.Tenant != nil && policy.Matches(&v.Spec, id) {
				v.refuse(v1alpha1.ReasonInvalid, message)
			}
		}
	}
	slices.SortFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Message, b.Message) })
	return problems
}
