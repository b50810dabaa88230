package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ConditionAccepted says whether the spec of a TenantPolicy is in force.
const ConditionAccepted = "Accepted"

// The reasons of ConditionAccepted.
const (
	// ReasonInForce says that the whole spec is in force.
	ReasonInForce = "InForce"
	// ReasonNotRead is the CRD's default, with the status Unknown. It stays on a TenantPolicy that is outside
	// kvfleet's Lease namespace.
	ReasonNotRead = "NotRead"
	// ReasonInvalid leaves status.acceptedSpec in force, if there is one.
	ReasonInvalid = "Invalid"
	// ReasonVMNamespaceInUse leaves all of the spec in force but vms.namespace.
	ReasonVMNamespaceInUse = "VMNamespaceInUse"
)

// ConditionMatched says whether the spec of a TenantPolicy matches a tenant that kvfleet serves. It is
// separate from ConditionAccepted, since a platform may create a TenantPolicy before its tenant.
const ConditionMatched = "Matched"

// The reasons of ConditionMatched.
const (
	ReasonTenantFound = "TenantFound"
	ReasonNoTenant    = "NoTenant"
)

// TenantPolicy is one override of kvfleet's policy. Only those in kvfleet's Lease namespace count.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Tenant,type=string,JSONPath=`.spec.tenant`
// +kubebuilder:printcolumn:name=Namespaces,type=string,JSONPath=`.spec.namespace`
// +kubebuilder:printcolumn:name=Accepted,type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name=Matched,type=string,JSONPath=`.status.conditions[?(@.type=="Matched")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].reason`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Accepted")].message`
// +kubebuilder:printcolumn:name=Matches,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Matched")].message`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type TenantPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	Spec   Override           `json:"spec"`
	Status TenantPolicyStatus `json:"status,omitzero"`
}

// TenantPolicyStatus says what is in force.
type TenantPolicyStatus struct {
	// Conditions holds Accepted and Matched.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// AcceptedSpec is the last valid spec. It stays in force while the spec is invalid.
	AcceptedSpec *Override `json:"acceptedSpec,omitempty"`
	// AcceptedGeneration is the generation of AcceptedSpec.
	AcceptedGeneration int64 `json:"acceptedGeneration,omitempty"`
}

// TenantPolicyList is a list of TenantPolicies.
//
// +kubebuilder:object:root=true
type TenantPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []TenantPolicy `json:"items"`
}
