package settings

import (
	"encoding/json"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

// tenantPolicy is what is cached of a TenantPolicy.
type tenantPolicy struct {
	// Object has the current spec. It must not be used if specErr is set.
	policy.Object
	specErr         error
	resourceVersion string
	// status has no AcceptedSpec if the stored one is not valid.
	status v1alpha1.TenantPolicyStatus
}

// +kubebuilder:rbac:groups=kvfleet.io,namespace=kvfleet-system,resources=tenantpolicies,verbs=list;watch

func watchTenantPolicies(c client.WithWatch, namespace string, into *store.Store[tenantPolicy]) reflector.Group {
	resource := reflector.Resource{
		Name:     "tenantpolicies",
		Client:   c,
		Lists:    []client.ObjectList{kube.UnstructuredList(kube.TenantPolicyKind)},
		Optional: apierrors.IsNotFound,
	}
	return reflector.NewGroup(resource, []string{namespace}, into, readTenantPolicy)
}

// readTenantPolicy takes an unstructured object, since decoding into the Go type would drop unknown keys.
func readTenantPolicy(object *unstructured.Unstructured) *tenantPolicy {
	p := &tenantPolicy{resourceVersion: object.GetResourceVersion()}
	p.Name, p.UID, p.Generation = object.GetName(), object.GetUID(), object.GetGeneration()
	p.specErr = policy.CheckObjectKeys(slices.Sorted(maps.Keys(object.Object)))
	if p.specErr == nil {
		p.Spec, p.specErr = readSpec(object, "spec")
	}
	if status, _, err := unstructured.NestedMap(object.Object, "status"); err == nil {
		delete(status, "acceptedSpec")
		// A status that does not decode is simply written again.
		_ = runtime.DefaultUnstructuredConverter.FromUnstructured(status, &p.status)
	}
	if accepted, err := readSpec(object, "status", "acceptedSpec"); err == nil {
		p.status.AcceptedSpec = &accepted
	}
	return p
}

func readSpec(object *unstructured.Unstructured, path ...string) (v1alpha1.Override, error) {
	spec, _, _ := unstructured.NestedFieldNoCopy(object.Object, path...) // ParseSpec refuses a missing one
	data, err := json.Marshal(spec)
	if err != nil {
		return v1alpha1.Override{}, err
	}
	return policy.ParseSpec(data)
}

// lastAccepted returns the spec in the object's status or the one that this replica knows, whichever is
// newer, since either may be out of date. It returns nil if there is neither.
func (p *tenantPolicy) lastAccepted(known *policy.Object) *policy.Object {
	if known != nil && known.UID != p.UID {
		// The object was restored or created again. Generation 0 makes the known spec older than any of its own.
		known = &policy.Object{Name: p.Name, UID: p.UID, Spec: known.Spec}
	}
	if p.status.AcceptedSpec == nil {
		return known
	}
	if known != nil && known.Generation >= p.status.AcceptedGeneration {
		return known
	}
	return &policy.Object{
		Name: p.Name, UID: p.UID, Generation: p.status.AcceptedGeneration, Spec: *p.status.AcceptedSpec,
	}
}
