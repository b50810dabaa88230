package v1alpha1

import "encoding/json"

// Policy is a part of a tenant's policy. A key that is absent or null inherits, and one that is set
// replaces the inherited value whole, unless it says that it merges. A template is a Go template over
// the tenant's .Name and .Namespace.
type Policy struct {
	Kubeconfig Kubeconfig `json:"kubeconfig,omitzero" yaml:"kubeconfig"`
	VMs        VMs        `json:"vms,omitzero" yaml:"vms"`
	Services   Services   `json:"services,omitzero" yaml:"services"`
	Endpoints  Endpoints  `json:"endpoints,omitzero" yaml:"endpoints"`
	Nodes      Nodes      `json:"nodes,omitzero" yaml:"nodes"`
	Limits     Limits     `json:"limits,omitzero" yaml:"limits"`
	// Takeover takes the tenant over once cloud-provider-kubevirt has stopped.
	Takeover *bool `json:"takeover,omitzero" yaml:"takeover"`
}

// Kubeconfig says where the tenant's kubeconfig is, and which servers it may name.
type Kubeconfig struct {
	// SecretName is a template for the Secret in the tenant's namespace. Empty uses the provider's default.
	SecretName *string `json:"secretName,omitzero" yaml:"secretName"`
	// SecretKey is the key in that Secret. Empty uses the provider's default.
	// +kubebuilder:validation:Pattern=`^[-._a-zA-Z0-9]*$`
	SecretKey *string `json:"secretKey,omitzero" yaml:"secretKey"`
	// Server is a template for the https URL to dial. Empty uses the kubeconfig's server.
	Server *string `json:"server,omitzero" yaml:"server"`
	// AllowedCIDRs are the addresses that the tenant's API server may have. Empty allows all.
	// +kubebuilder:validation:items:Pattern=`^[0-9a-fA-F:.]+/[0-9]{1,3}$`
	AllowedCIDRs []string `json:"allowedCIDRs,omitzero" yaml:"allowedCIDRs"`
}

// VMs says which VirtualMachineInstances are the tenant's, and which of their addresses count.
type VMs struct {
	// Namespace is a template for the infra namespace of the VMs and the twins. A new one is refused
	// while the tenant has twins.
	// +kubebuilder:validation:MinLength=1
	Namespace *string `json:"namespace,omitzero" yaml:"namespace"`
	// Labels are on every VMI of the tenant. The values are templates.
	// +kubebuilder:validation:MinProperties=1
	// +kubebuilder:validation:MaxProperties=200
	Labels map[string]string `json:"labels,omitzero" yaml:"labels"`
	// WorkerLabels are added to the labels in a twin's selector. The values are templates.
	// +kubebuilder:validation:MaxProperties=200
	WorkerLabels map[string]string `json:"workerLabels,omitzero" yaml:"workerLabels"`
	// Network is the entry of the VMI's spec.networks that gives its address. Empty picks one.
	Network *string `json:"network,omitzero" yaml:"network"`
	// CIDRs bound the addresses that a VM may report. Empty allows all.
	// +kubebuilder:validation:items:Pattern=`^[0-9a-fA-F:.]+/[0-9]{1,3}$`
	CIDRs []string `json:"cidrs,omitzero" yaml:"cidrs"`
}

// Services says which of the tenant's Services get a twin in the infra cluster, and what is set on it.
type Services struct {
	// Enabled allows new twins. Existing twins are served either way.
	Enabled *bool `json:"enabled,omitzero" yaml:"enabled"`
	// Classless allows new twins for Services that name no loadBalancerClass.
	Classless *bool `json:"classless,omitzero" yaml:"classless"`
	// TenantClass is a loadBalancerClass to serve with the tenant's own settings.
	TenantClass *string `json:"tenantClass,omitzero" yaml:"tenantClass"`

	Class `json:",inline" yaml:",inline"`

	// MaxLoadBalancers is the most twins that the tenant may have.
	// +kubebuilder:validation:Minimum=0
	MaxLoadBalancers *int `json:"maxLoadBalancers,omitzero" yaml:"maxLoadBalancers"`
	// MaxNodePorts is the most node ports that the tenant's twins may take in the infra cluster.
	// +kubebuilder:validation:Minimum=0
	MaxNodePorts *int `json:"maxNodePorts,omitzero" yaml:"maxNodePorts"`
	// AllocateLoadBalancerNodePorts is set on twins.
	AllocateLoadBalancerNodePorts *bool `json:"allocateLoadBalancerNodePorts,omitzero" yaml:"allocateLoadBalancerNodePorts"`
	// ForceClusterPolicy gives Local twins the policy Cluster, over the same endpoints.
	ForceClusterPolicy *bool `json:"forceClusterPolicy,omitzero" yaml:"forceClusterPolicy"`
	// Classes lists additional loadBalancerClasses to serve, each with settings that apply over the tenant's.
	// It merges by key, and null removes a class.
	// +kubebuilder:validation:MaxProperties=200
	Classes map[string]*Class `json:"classes,omitzero" yaml:"classes"`
	// RetainFor is how long a twin keeps its address after its Service ends.
	RetainFor *Duration `json:"retainFor,omitzero" yaml:"retainFor"`
	// RetainAfterOffboarding is how long a twin keeps its address after its tenant departs.
	RetainAfterOffboarding *Duration `json:"retainAfterOffboarding,omitzero" yaml:"retainAfterOffboarding"`
	// MaxRetained is the most parked twins that the tenant may have. It defaults to maxLoadBalancers.
	// +kubebuilder:validation:Minimum=0
	MaxRetained *int `json:"maxRetained,omitzero" yaml:"maxRetained"`
}

// Class holds the settings that may differ by a Service's loadBalancerClass.
type Class struct {
	// InfraClass is a template for the loadBalancerClass of new twins.
	InfraClass *string `json:"infraClass,omitzero" yaml:"infraClass"`
	// AllowedAnnotations are globs of the annotation keys to copy to the twin.
	// +kubebuilder:validation:items:MinLength=1
	AllowedAnnotations []string `json:"allowedAnnotations,omitzero" yaml:"allowedAnnotations"`
	// Annotations are forced on twins. The values are templates. It merges by key, and null removes one.
	// +kubebuilder:validation:MaxProperties=200
	Annotations map[string]*string `json:"annotations,omitzero" yaml:"annotations"`
	// Labels are forced on twins. The values are templates. It merges by key, and null removes one.
	// +kubebuilder:validation:MaxProperties=200
	Labels map[string]*string `json:"labels,omitzero" yaml:"labels"`
	// AllowedAddresses are the addresses or CIDRs that a Service may request.
	// +kubebuilder:validation:items:Pattern=`^[0-9a-fA-F:.]+(/[0-9]{1,3})?$`
	AllowedAddresses []string `json:"allowedAddresses,omitzero" yaml:"allowedAddresses"`
	// AllowedPools are templates for the pools that a Service may request.
	// +kubebuilder:validation:items:MinLength=1
	AllowedPools []string `json:"allowedPools,omitzero" yaml:"allowedPools"`
	// SourceRangesEnforced says that a balancer in front of the infra cluster enforces a twin's
	// loadBalancerSourceRanges. It matters only on OVN-Kubernetes, which does not enforce them.
	SourceRangesEnforced *bool `json:"sourceRangesEnforced,omitzero" yaml:"sourceRangesEnforced"`
}

// Endpoints says how a twin gets its endpoints, and when a VM is held back.
type Endpoints struct {
	// Local is for Services with externalTrafficPolicy Local.
	// +kubebuilder:validation:Enum=Pods;External
	Local *string `json:"local,omitzero" yaml:"local"`
	// Cluster is for Services with externalTrafficPolicy Cluster.
	// +kubebuilder:validation:Enum=Selector;Nodes;External
	Cluster *string `json:"cluster,omitzero" yaml:"cluster"`
	// WarmUp is how long a new endpoint waits before it is ready, where no health check can tell.
	WarmUp *Duration `json:"warmUp,omitzero" yaml:"warmUp"`
	// AvoidMigrating holds a VM back from the start of its migration until its guest resumes.
	// If it is not set, only a VM whose address changes in a migration is held back.
	AvoidMigrating *bool `json:"avoidMigrating,omitzero" yaml:"avoidMigrating"`
	// HealthChecks asks kube-proxy in each guest, and holds back a VM that stops answering.
	HealthChecks *bool `json:"healthChecks,omitzero" yaml:"healthChecks"`
	// EndpointsObject keeps a core Endpoints object in step with the slices, for data planes that read only that.
	EndpointsObject *bool `json:"endpointsObject,omitzero" yaml:"endpointsObject"`
}

// Nodes says what is written on the tenant's Nodes.
type Nodes struct {
	// Enabled allows kvfleet to write to the tenant's Nodes.
	Enabled *bool `json:"enabled,omitzero" yaml:"enabled"`
	// ZoneAndRegion copies the infra node's zone and region when a Node is initialised.
	ZoneAndRegion *bool `json:"zoneAndRegion,omitzero" yaml:"zoneAndRegion"`
	// HostLabels are label keys of the infra node to keep in step on the Node.
	HostLabels []string `json:"hostLabels,omitzero" yaml:"hostLabels"`
	// VMILabels are label keys of the VMI to keep in step on the Node.
	VMILabels []string `json:"vmiLabels,omitzero" yaml:"vmiLabels"`
}

// Limits bound what one tenant can cost.
type Limits struct {
	// Services is the most Services in the tenant.
	// +kubebuilder:validation:Minimum=1
	Services *int `json:"services,omitzero" yaml:"services"`
	// EndpointSlices is the most EndpointSlices in the tenant.
	// +kubebuilder:validation:Minimum=1
	EndpointSlices *int `json:"endpointSlices,omitzero" yaml:"endpointSlices"`
	// Nodes is the most Nodes in the tenant.
	// +kubebuilder:validation:Minimum=1
	Nodes *int `json:"nodes,omitzero" yaml:"nodes"`
	// CacheBytes is the most memory for what kvfleet keeps of the tenant's objects.
	CacheBytes *Size `json:"cacheBytes,omitzero" yaml:"cacheBytes"`
	// ResponseBytes is the size of the largest response from the tenant's API server.
	ResponseBytes *Size `json:"responseBytes,omitzero" yaml:"responseBytes"`
	// WritesPerSecond is the steady rate of writes made for the tenant.
	// +kubebuilder:validation:Minimum=1
	WritesPerSecond *int `json:"writesPerSecond,omitzero" yaml:"writesPerSecond"`
	// WriteBurst is the number of writes that are allowed at once, before writesPerSecond applies.
	// +kubebuilder:validation:Minimum=1
	WriteBurst *int `json:"writeBurst,omitzero" yaml:"writeBurst"`
}

// Duration is a Go duration, such as 90s or 24h.
//
// +kubebuilder:validation:Pattern=`^(0|([0-9]*\.?[0-9]+(ns|us|µs|ms|s|m|h))+)$`
type Duration string

// Size is a number of bytes from 1Ki to 1Ti, such as 4096 or 64Mi.
//
// +kubebuilder:validation:XIntOrString
// +kubebuilder:validation:Type=""
type Size string

// UnmarshalJSON also takes a number, as a Kubernetes quantity does.
func (s *Size) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, new(int64)) == nil {
		*s = Size(data)
		return nil
	}
	return json.Unmarshal(data, (*string)(s))
}
