package settings

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/text"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

// maxErrorLength bounds the error in a condition's message.
const maxErrorLength = 1000

// review says which spec of one TenantPolicy is in force, and why.
type review struct {
	*tenantPolicy
	// inForce is the current spec, or previous if the current one is invalid.
	inForce *policy.Object
	// previous is the spec that was last accepted, or nil.
	previous *policy.Object
	// invalid is set if the current spec is invalid, by itself or once it is merged.
	invalid bool
	// accepted is the condition Accepted.
	accepted metav1.Condition
}

// reviewEach reviews each TenantPolicy by itself, and sorts them by name. before is nil if no earlier
// settings are known.
func reviewEach(policies []*tenantPolicy, before *policy.Settings) []*review {
	known := map[string]*policy.Object{}
	if before != nil {
		for i, object := range before.Objects {
			known[object.Name] = &before.Objects[i]
		}
	}
	var reviews []*review
	for _, p := range policies {
		r := &review{tenantPolicy: p, inForce: &p.Object, previous: p.lastAccepted(known[p.Name])}
		r.accepted = metav1.Condition{
			Type:               v1alpha1.ConditionAccepted,
			Status:             metav1.ConditionTrue,
			Reason:             v1alpha1.ReasonInForce,
			ObservedGeneration: p.Generation,
		}
		if p.specErr != nil {
			r.invalidate(p.specErr)
		}
		reviews = append(reviews, r)
	}
	slices.SortFunc(reviews, func(a, b *review) int { return cmp.Compare(a.Name, b.Name) })
	return reviews
}

// invalidate leaves the last accepted spec in force.
func (r *review) invalidate(cause error) {
	r.invalid, r.inForce = true, r.previous
	var instead string
	switch {
	case r.previous == nil:
		instead = "nothing of it is in force"
	case r.previous.Generation == 0:
		instead = "the spec of an earlier object of this name stays in force"
	default:
		instead = fmt.Sprintf("the spec of generation %d stays in force", r.previous.Generation)
	}
	r.setNotAccepted(v1alpha1.ReasonInvalid, text.Plain(cause.Error(), maxErrorLength)+"; "+instead)
}

func (r *review) isAccepted() bool { return r.accepted.Status == metav1.ConditionTrue }

func (r *review) setNotAccepted(reason, message string) {
	r.accepted.Status, r.accepted.Reason, r.accepted.Message = metav1.ConditionFalse, reason, message
}

func specsInForce(reviews []*review) (specs []policy.Object) {
	for _, r := range reviews {
		if r.inForce != nil {
			specs = append(specs, *r.inForce)
		}
	}
	return specs
}

func invalidSpecProblems(reviews []*review) (problems []Problem) {
	for _, r := range reviews {
		if r.invalid {
			problems = append(problems, Problem{TenantPolicyInvalid, r.Source() + ": " + r.accepted.Message})
		}
	}
	return problems
}
