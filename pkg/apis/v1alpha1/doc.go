// Package v1alpha1 holds kvfleet's API: the file given to --config, and the TenantPolicy and
// TenantReport resources. The CRDs and the file's JSON schema are generated from these types.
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

// AddToScheme registers TenantPolicy and TenantReport.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &TenantPolicy{}, &TenantPolicyList{}, &TenantReport{}, &TenantReportList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
