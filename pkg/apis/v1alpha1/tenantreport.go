package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ConditionReady is true while a tenant is served and nothing is wrong with it or with its Services.
const ConditionReady = "Ready"

// TenantReport says how kvfleet is serving one tenant. It has the tenant's name, and is in the namespace
// of the tenant's VMs. kvfleet writes it only when something changes, so it stays as it is while no
// replica runs; `kvfleet status` also checks that the replica is alive.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=State,type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name=Services,type=integer,JSONPath=`.status.services.total`
// +kubebuilder:printcolumn:name=Dark,type=integer,JSONPath=`.status.services.dark`
// +kubebuilder:printcolumn:name=VMs,type=integer,JSONPath=`.status.vms.total`
// +kubebuilder:printcolumn:name=Checked,type=integer,JSONPath=`.status.vms.checked`
// +kubebuilder:printcolumn:name=Replica,type=string,JSONPath=`.status.replica`
// +kubebuilder:printcolumn:name=Tenant,type=string,priority=1,JSONPath=`.status.tenant`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type TenantReport struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Status TenantReportStatus `json:"status,omitzero"`
}

// TenantReportStatus is the content of a TenantReport.
type TenantReportStatus struct {
	// Conditions holds Ready.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Tenant is NAMESPACE/NAME, with the namespace of the tenant's Cluster or Secret.
	Tenant string `json:"tenant,omitempty"`
	// Replica is the replica of kvfleet that wrote the report.
	Replica string `json:"replica,omitempty"`
	// State is engaged, connecting, unreachable, refused, standby, handedback or departed.
	// Only an engaged tenant is fully served.
	State string `json:"state,omitempty"`
	// Reason is why the tenant is in this state, or what is wrong with an engaged one.
	Reason string `json:"reason,omitempty"`
	// Message says the same for people.
	Message string `json:"message,omitempty"`
	// Deleting is true while the tenant's Cluster or Secret is being deleted.
	Deleting bool `json:"deleting,omitempty"`
	// Connected is true while kvfleet watches the tenant's API server.
	Connected bool `json:"connected,omitempty"`
	// LastSyncTime is when the last connection ended. It is absent while the tenant is connected.
	LastSyncTime *metav1.Time `json:"lastSyncTime,omitempty"`
	// Throttled is true if the tenant has lately caused more writes than its limit allows.
	Throttled bool `json:"throttled,omitempty"`
	// Services counts the tenant's load balancers.
	Services ServiceCounts `json:"services"`
	// VMs counts the tenant's running VMs.
	VMs VMCounts `json:"vms"`
	// Details is about single Services. It is absent unless the tenant is engaged.
	Details *ServiceDetails `json:"details,omitempty"`
	// Namesakes are the tenants that are refused because they have this tenant's name and VM namespace.
	// +listType=set
	Namesakes []string `json:"namesakes,omitempty"`
	// LastEvent identifies the last Event on the tenant's Cluster or Secret, so that no replica repeats it.
	LastEvent string `json:"lastEvent,omitempty"`
}

// ServiceCounts counts a tenant's Services of type LoadBalancer.
type ServiceCounts struct {
	// Total is the sum of served, pending and refused.
	Total int32 `json:"total"`
	// Served Services have an address.
	Served int32 `json:"served"`
	// Pending Services are waiting for an address.
	Pending int32 `json:"pending"`
	// Refused Services get no address until they or the policy change.
	Refused int32 `json:"refused"`
	// Dark Services are served ones whose address leads to no ready endpoint or pod.
	Dark int32 `json:"dark"`
}

// VMCounts counts a tenant's running VMs.
type VMCounts struct {
	// Total counts all of them.
	Total int32 `json:"total"`
	// Checked VMs have answered a health check, so kvfleet notices if they fall silent.
	Checked int32 `json:"checked"`
	// Held counts, by reason, the VMs that are kept from new connections.
	Held map[string]int32 `json:"held,omitempty"`
}

// ServiceDetails lists the Services that have a problem, or a VM that is left out of their endpoints.
type ServiceDetails struct {
	// Services has those with a problem first.
	// +listType=atomic
	Services []ServiceReport `json:"services,omitempty"`
	// Omitted counts the Services that did not fit.
	Omitted int32 `json:"omitted,omitempty"`
}

// ServiceReport is about one of the tenant's Services.
type ServiceReport struct {
	// Name is NAMESPACE/NAME in the tenant.
	Name string `json:"name"`
	// Twin is the name of its Service in the infra cluster, whether or not that exists.
	Twin string `json:"twin,omitempty"`
	// Problems are those in the Service's conditions.
	// +listType=atomic
	Problems []Cause `json:"problems,omitempty"`
	// LeftOut are the Nodes and VMs that get none of its traffic.
	// +listType=atomic
	LeftOut []LeftOut `json:"leftOut,omitempty"`
	// Omitted counts the entries of leftOut that did not fit.
	Omitted int32 `json:"omitted,omitempty"`
}

// Cause says why something is as it is.
type Cause struct {
	// Reason is a stable word for programs.
	Reason string `json:"reason"`
	// Message is for people.
	Message string `json:"message,omitempty"`
}

// LeftOut is a Node or a VM that is not an endpoint of a Service.
type LeftOut struct {
	// Node is the tenant's Node, if one is known.
	Node string `json:"node,omitempty"`
	// VM is the VirtualMachineInstance, if one is known.
	VM    string `json:"vm,omitempty"`
	Cause `json:",inline"`
}

// TenantReportList is a list of TenantReports.
//
// +kubebuilder:object:root=true
type TenantReportList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []TenantReport `json:"items"`
}
