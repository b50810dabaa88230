// Package policy parses the operator's settings, and merges them into one policy for each tenant.
// Nothing in a policy comes from the tenant's own objects.
//
// A new key is a field in pkg/apis/v1alpha1, a field here, a line in resolve.go and a row in
// docs/configuration.md. Its default, unless empty, goes into defaults.go.
package policy

import (
	"net/netip"
	"time"
)

// Policy is everything the operator has decided about one tenant, with every default, override and
// template resolved.
type Policy struct {
	Kubeconfig Kubeconfig
	VMs        VMs
	Services   Services
	Endpoints  Endpoints
	Nodes      Nodes
	Limits     Limits
	// Takeover opts the tenant in to being taken over from cloud-provider-kubevirt.
	Takeover bool
}

// Kubeconfig says where the tenant's kubeconfig is, and which servers it may name.
type Kubeconfig struct {
	// SecretName and SecretKey replace the provider's own, unless empty.
	SecretName, SecretKey string
	// Server replaces the kubeconfig's server URL, unless empty. The certificate is still checked
	// against the name that the kubeconfig gives.
	Server string
	// AllowedCIDRs narrows the addresses that may be dialled. Empty allows all but link-local ones.
	AllowedCIDRs []netip.Prefix
}

// VMs says which VirtualMachineInstances are the tenant's, and which of their addresses count.
type VMs struct {
	// Namespace holds the VMs and the twins.
	Namespace string
	// Labels select the tenant's VMs. There is always at least one.
	Labels map[string]string
	// WorkerLabels are added to Labels in the selector of a twin that has one.
	WorkerLabels map[string]string
	// Network names the entry of spec.networks to take addresses from. Empty picks one.
	Network string
	// CIDRs bound the addresses that a VM may report. Empty allows all.
	CIDRs []netip.Prefix
}

// Services says which of the tenant's Services get a twin, and what is set on it.
type Services struct {
	// Enabled allows new twins. Existing twins are served either way.
	Enabled bool
	// Classless allows new twins for Services that name no loadBalancerClass.
	Classless bool
	// Classes holds the complete settings of each additional loadBalancerClass. Read it through ForClass.
	Classes map[string]*Services
	// TenantClass is a loadBalancerClass that is served besides Services with none.
	TenantClass string
	// InfraClass is the loadBalancerClass of new twins.
	InfraClass string
	// AllowedAnnotations match the annotation keys that are copied.
	AllowedAnnotations []Glob
	// Annotations and Labels are forced on every twin.
	Annotations, Labels map[string]string
	// AllowedAddresses and AllowedPools list what a tenant may request.
	AllowedAddresses []netip.Prefix
	AllowedPools     []string
	// SourceRangesEnforced says that a balancer in front of the infra cluster enforces source ranges.
	SourceRangesEnforced bool
	// MaxLoadBalancers caps the tenant's twins, and MaxNodePorts the infra node ports that they take.
	MaxLoadBalancers, MaxNodePorts int
	// AllocateNodePorts sets allocateLoadBalancerNodePorts on twins, unless nil.
	AllocateNodePorts *bool
	// ForceClusterPolicy gives Local twins the policy Cluster, over the same filtered endpoints.
	ForceClusterPolicy bool
	// RetainFor is how long a twin is parked after its Service ends, and RetainAfterOffboarding
	// after its tenant does. Zero releases it instead.
	RetainFor, RetainAfterOffboarding time.Duration
	// MaxRetained caps the tenant's parked twins.
	MaxRetained int
}

// ForClass returns the settings for a Service's loadBalancerClass, and whether that class is served.
// The class is empty for a Service that names none. A class that is not in Classes gets the tenant's
// own settings. ForClass ignores Enabled.
func (s *Services) ForClass(class string) (settings *Services, served bool) {
	if class == "" {
		return s, s.Classless
	}
	if settings, found := s.Classes[class]; found {
		return settings, true
	}
	return s, class == s.TenantClass
}

// Backends says how a twin gets its endpoints.
type Backends string

const (
	// BySelector leaves the endpoints to Kubernetes, which selects the workers' launcher Pods.
	BySelector Backends = "Selector"
	// ByPods lists the VMs that hold a pod of the Service.
	ByPods Backends = "Pods"
	// ByNodes lists the VMs of all ready Nodes.
	ByNodes Backends = "Nodes"
	// External leaves a selectorless twin for another controller to fill.
	External Backends = "External"
)

// Endpoints gives the Backends for each externalTrafficPolicy of a tenant Service.
type Endpoints struct {
	// Local is ByPods or External.
	Local Backends
	// Cluster is BySelector, ByNodes or External.
	Cluster Backends
	// WarmUp is how long a new endpoint waits before it is ready, where no health check can tell.
	WarmUp time.Duration
	// AvoidMigrating holds a VM back from the start of its migration until its guest resumes.
	// If it is nil, only a VM whose address changes in a migration is held back.
	AvoidMigrating *bool
	// HealthChecks asks kube-proxy in each guest, and holds back a VM that stops answering.
	HealthChecks bool
	// EndpointsObject keeps a core Endpoints object in step with a twin's slices.
	EndpointsObject bool
}

// Nodes says what is written on the tenant's Nodes.
type Nodes struct {
	// Enabled allows any write to the tenant's Nodes.
	Enabled bool
	// ZoneAndRegion copies the infra node's zone and region when a Node is initialised.
	ZoneAndRegion bool
	// HostLabels and VMILabels are label keys kept in step with the infra node and the VMI.
	HostLabels, VMILabels []string
}

// Limits bound what one tenant can cost.
type Limits struct {
	// Services, EndpointSlices and Nodes bound the number of those objects in the tenant.
	Services, EndpointSlices, Nodes int
	// CacheBytes bounds the cache of the tenant's objects. ResponseBytes bounds one response of its server.
	CacheBytes, ResponseBytes int64
	// WritesPerSecond and WriteBurst pace the writes made for the tenant.
	WritesPerSecond, WriteBurst int
}
