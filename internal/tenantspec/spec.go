// Package tenantspec finds the tenants, and gathers what the operator has said of each.
package tenantspec

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/provider"
	"github.com/kvfleet/kvfleet/pkg/tenant"
	"github.com/kvfleet/kvfleet/providers/clusterapi"
	"github.com/kvfleet/kvfleet/providers/kubeconfig"
)

// Policies gives the operator's settings. Its answers may change; see Fleet.PolicyChanged.
type Policies interface {
	Policy(tenant.ID) (*policy.Policy, error)
	DiscoveredTenant(secretNamespace, secretName string) (name string, ok bool)
}

// NewProvider returns the two providers as one, in which a Cluster wins over a Secret. The settings
// locate each tenant, and one whose VMs are outside vmNamespaces is invalid, unless that is empty.
func NewProvider(options provider.Options, policies Policies, vmNamespaces []string) *provider.Provider {
	options.NameOfSecret = policies.DiscoveredTenant
	options.Locate = func(id tenant.ID, at *provider.Location) {
		rules, err := policies.Policy(id)
		if err != nil {
			at.Invalid = err.Error()
			return
		}
		at.Name.Namespace, at.Server = rules.VMs.Namespace, rules.Kubeconfig.Server
		at.Secret.Name = cmp.Or(rules.Kubeconfig.SecretName, at.Secret.Name)
		at.Key = cmp.Or(rules.Kubeconfig.SecretKey, at.Key)
		if !covers(vmNamespaces, at.Name.Namespace) {
			at.Invalid = fmt.Sprintf("its VMs are in the namespace %s, which --namespaces leaves out",
				at.Name.Namespace)
		}
	}
	return provider.Merge(clusterapi.New(options), kubeconfig.New(options))
}

func covers(namespaces []string, namespace string) bool {
	return len(namespaces) == 0 || slices.Contains(namespaces, namespace)
}

// Spec is what the operator has said of a tenant, in its Cluster or Secret and in its policy. It is
// never changed.
type Spec struct {
	ID tenant.ID
	// InfraID is how infra objects name the tenant: by the namespace of its VMs, and its name. It differs
	// from ID only if the policy puts the VMs elsewhere. Twins, shards, queues and cluster names go by it.
	InfraID tenant.ID
	Policy  *policy.Policy
	// Object is the Cluster or Secret. Of a departed tenant only its kind is known.
	Object corev1.ObjectReference
	// Takeover is the value of the annotation of that name.
	Takeover string
	// Invalid says why the tenant cannot be served. Policy is then the default one.
	Invalid string
	// Entry is nil for a departed tenant: one that has twins, but no Cluster or Secret.
	Entry *provider.DiscoveredTenant
}

// New adds the policy to what a provider has found.
func New(entry *provider.DiscoveredTenant, policies Policies) *Spec {
	spec := &Spec{
		ID: entry.ID, InfraID: entry.Name, Object: entry.Object, Takeover: entry.Annotations[names.TakeoverAnnotation],
		Invalid: entry.Invalid, Entry: entry,
	}
	var err error
	spec.Policy, err = policies.Policy(entry.ID)
	switch {
	case err != nil:
		spec.Invalid = cmp.Or(spec.Invalid, err.Error())
	case spec.Policy.VMs.Namespace != entry.Name.Namespace:
		spec.Invalid = cmp.Or(spec.Invalid, "the namespace of its VMs is being changed")
	}
	if spec.Invalid != "" {
		spec.Policy = policy.Default(entry.ID)
	}
	return spec
}

// Departed reads what a twin remembers of its tenant. It returns nil if this installation would not
// see that tenant's Cluster or Secret, and so cannot miss it.
func Departed(twin *corev1.Service, infraID tenant.ID, policies Policies, namespaces []string) *Spec {
	id, err := names.TenantOf(twin)
	if err != nil || id.Name != infraID.Name || !covers(namespaces, id.Namespace) {
		return nil
	}
	rules, err := policies.Policy(id)
	if err != nil || rules.VMs.Namespace != infraID.Namespace {
		return nil
	}
	foundBy := corev1.ObjectReference{Kind: twin.Annotations[names.FoundByAnnotation]}
	return &Spec{ID: id, InfraID: infraID, Policy: rules, Object: foundBy}
}

// OptedIn reports whether the operator has agreed to a takeover from cloud-provider-kubevirt.
func (s *Spec) OptedIn() bool {
	return s.Takeover == names.OptIn || s.Takeover == "" && s.Policy.Takeover
}
