// Package v1alpha1 holds kvfleet's configuration: the file given to --config, and the TenantPolicy
// resource. The CRD and the file's JSON schema are generated from these types.
//
// +groupName=kvfleet.io
// +kubebuilder:object:generate=true
// +kubebuilder:validation:Optional
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the apiVersion of the config file and of a TenantPolicy.
var GroupVersion = schema.GroupVersion{Group: "kvfleet.io", Version: "v1alpha1"}

// AddToScheme registers TenantPolicy.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &TenantPolicy{}, &TenantPolicyList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
