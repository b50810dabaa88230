package live

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/internal/feed"
	"github.com/kvfleet/kvfleet/pkg/internal/kube"
	"github.com/kvfleet/kvfleet/pkg/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
	"github.com/kvfleet/kvfleet/pkg/internal/text"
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

func watchObjects(c client.WithWatch, namespace string, into *table.Table[object], optional func(error) bool) feed.Feeds {
	source := feed.Source{Name: "tenantpolicies", Client: c, Lists: []client.ObjectList{kube.UnstructuredList(kube.TenantPolicyKind)}, Optional: optional}
	return feed.New(source, []string{namespace}, into, readObject)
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
	// inForce is nil if the object has never been valid.
	inForce   *policy.Object
	condition metav1.Condition
}

// judge returns a verdict for each object and the specs in force, both by name. Of an invalid object,
// the newer of the specs in its status and in before stays in force, since either may be behind.
func judge(objects []*object, before *policy.Settings) (verdicts []verdict, inForce []policy.Object) {
	known := map[types.UID]*policy.Object{}
	if before != nil {
		for i, o := range before.Objects {
			known[o.UID] = &before.Objects[i]
		}
	}
	slices.SortFunc(objects, func(a, b *object) int { return cmp.Compare(a.Name, b.Name) })
	for _, o := range objects {
		v := verdict{object: o, inForce: &o.Object}
		v.condition = metav1.Condition{Type: v1alpha1.ConditionAccepted, ObservedGeneration: o.Generation, Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonInForce}
		if o.invalid != nil {
			v.inForce = known[o.UID]
			if stored := o.status; stored.AcceptedSpec != nil && (v.inForce == nil || stored.AcceptedGeneration > v.inForce.Generation) {
				v.inForce = &policy.Object{Name: o.Name, UID: o.UID, Generation: stored.AcceptedGeneration, Spec: *stored.AcceptedSpec}
			}
			instead := "nothing of it is in force"
			if v.inForce != nil {
				instead = fmt.Sprintf("the spec of generation %d stays in force", v.inForce.Generation)
			}
			v.refuse(v1alpha1.ReasonInvalid, fmt.Sprintf("%s; %s", text.Plain(o.invalid.Error(), maxMessage), instead))
		}
		if verdicts = append(verdicts, v); v.inForce != nil {
			inForce = append(inForce, *v.inForce)
		}
	}
	return verdicts, inForce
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
