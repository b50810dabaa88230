package settings

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/text"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

// maxMessage bounds what is repeated of an error.
const maxMessage = 1000

// object is a TenantPolicy as it was read.
type object struct {
	// Object has the current spec, which counts only if invalid is nil.
	policy.Object
	invalid error
	version string
	// status has no AcceptedSpec unless that is valid.
	status v1alpha1.TenantPolicyStatus
}

// +kubebuilder:rbac:groups=kvfleet.io,namespace=kvfleet-system,resources=tenantpolicies,verbs=list;watch

func watchObjects(c client.WithWatch, namespace string, into *store.Store[object], optional func(error) bool) reflector.Group {
	source := reflector.Resource{Name: "tenantpolicies", Client: c, Lists: []client.ObjectList{kube.UnstructuredList(kube.TenantPolicyKind)}, Optional: optional}
	return reflector.NewGroup(source, []string{namespace}, into, readObject)
}

func readObject(u *unstructured.Unstructured) *object {
	o := &object{Object: policy.Object{Name: u.GetName(), UID: u.GetUID(), Generation: u.GetGeneration()}, version: u.GetResourceVersion()}
	o.Spec, o.invalid = readSpec(u, "spec")
	// A status that does not decode is written again.
	if status, _, err := unstructured.NestedMap(u.Object, "status"); err == nil {
		delete(status, "acceptedSpec")
		_ = runtime.DefaultUnstructuredConverter.FromUnstructured(status, &o.status)
	}
	if accepted, err := readSpec(u, "status", "acceptedSpec"); err == nil {
		o.status.AcceptedSpec = &accepted
	}
	return o
}

func readSpec(u *unstructured.Unstructured, path ...string) (v1alpha1.Override, error) {
	spec, _, _ := unstructured.NestedFieldNoCopy(u.Object, path...) // ParseSpec refuses one that is absent
	data, err := json.Marshal(spec)
	if err != nil {
		return v1alpha1.Override{}, err
	}
	return policy.ParseSpec(data)
}

// verdict is what is in force of one object, and why.
type verdict struct {
	*object
	// inForce and accepted, the last spec that was in force, are nil if the object has never been valid.
	inForce, accepted *policy.Object
	condition         metav1.Condition
}

// judge returns a verdict for each object by itself, sorted by name. before may be nil.
func judge(objects []*object, before *policy.Settings) (verdicts []verdict) {
	known := map[string]*policy.Object{}
	if before != nil {
		for i, o := range before.Objects {
			known[o.Name] = &before.Objects[i]
		}
	}
	slices.SortFunc(objects, func(a, b *object) int { return cmp.Compare(a.Name, b.Name) })
	for _, o := range objects {
		v := verdict{object: o, inForce: &o.Object, accepted: o.lastAccepted(known[o.Name])}
		v.condition = metav1.Condition{Type: v1alpha1.ConditionAccepted, ObservedGeneration: o.Generation, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonInForce}
		if o.invalid != nil {
			v.invalidate(o.invalid)
		}
		verdicts = append(verdicts, v)
	}
	return verdicts
}

// lastAccepted returns the spec in the object's status or the one known to this replica, whichever is
// newer, since either may be behind. It returns nil if there is neither.
func (o *object) lastAccepted(known *policy.Object) *policy.Object {
	if known != nil && known.UID != o.UID {
		// A restored object counts its generations anew, and this spec comes before them all.
		known = &policy.Object{Name: o.Name, UID: o.UID, Spec: known.Spec}
	}
	if stored := o.status; stored.AcceptedSpec != nil && (known == nil || stored.AcceptedGeneration > known.Generation) {
		return &policy.Object{Name: o.Name, UID: o.UID, Generation: stored.AcceptedGeneration, Spec: *stored.AcceptedSpec}
	}
	return known
}

func specsInForce(verdicts []verdict) (specs []policy.Object) {
	for _, v := range verdicts {
		if v.inForce != nil {
			specs = append(specs, *v.inForce)
		}
	}
	return specs
}

// invalidate leaves the last accepted spec in force.
func (v *verdict) invalidate(cause error) {
	own := *v.object // the table's is shared
	own.invalid = cause
	v.object, v.inForce = &own, v.accepted
	instead := "nothing of it is in force"
	if v.inForce != nil && v.inForce.Generation == 0 {
		instead = "the spec of an earlier object of this name stays in force"
	} else if v.inForce != nil {
		instead = fmt.Sprintf("the spec of generation %d stays in force", v.inForce.Generation)
	}
	v.refuse(v1alpha1.ReasonInvalid, fmt.Sprintf("%s; %s", text.Plain(cause.Error(), maxMessage), instead))
}

func (v *verdict) refuse(reason, message string) {
	v.condition.Status, v.condition.Reason, v.condition.Message = metav1.ConditionFalse, reason, message
}

func invalid(verdicts []verdict) (problems []Problem) {
	for _, v := range verdicts {
		if v.invalid != nil {
			problems = append(problems, Problem{TenantPolicyInvalid, v.Source() + ": " + v.condition.Message})
		}
	}
	return problems
}
