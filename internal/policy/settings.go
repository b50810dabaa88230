package policy

import (
	"fmt"
	"slices"

	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Settings holds everything that policies are made from. It is copied and never changed, so it is safe
// for concurrent use. Its JSON is published, so fields may be added but not changed.
type Settings struct {
	Cloud            `json:"cloudConfig,omitzero"`
	File             File     `json:"config,omitzero"`
	AllowAnnotations []string `json:"allowAnnotations,omitempty"`
	// Objects are the TenantPolicies, sorted by name.
	Objects []Object `json:"tenantPolicies,omitempty"`
	// KeptVMNamespaces maps a tenant to the vms.namespace that it keeps because it has twins there.
	KeptVMNamespaces map[string]string `json:"keptVMNamespaces,omitempty"`
}

// Policy returns the policy of one tenant. It can fail although every source is valid: a template may give
// an invalid value for this tenant, and valid layers may add up to an invalid policy.
func (s *Settings) Policy(id tenant.ID) (*Policy, error) {
	m, err := s.merge(id)
	if err != nil {
		return nil, err
	}
	return m.resolve(id)
}

// VMNamespace returns a tenant's vms.namespace and its source, even if its policy is not valid.
func (s *Settings) VMNamespace(id tenant.ID) (namespace, source string) {
	for _, l := range slices.Backward(s.layers(id, s.matching(id))) {
		if template := l.policy.VMs.Namespace; template != nil {
			namespace, _ = (&renderer{id: id}).render(*template, isNamespace)
			return namespace, l.source
		}
	}
	return "", "" // not reached, since the built-in layer sets it
}

// DiscoveredTenant returns the name of the tenant that a Secret announces by its name alone.
func (s *Settings) DiscoveredTenant(secretNamespace, secretName string) (name string, ok bool) {
	discovery := s.File.Discovery
	if discovery.SecretName == "" || discovery.SecretName != secretName {
		return "", false
	}
	r := renderer{id: tenant.ID{Namespace: secretNamespace, Name: secretName}}
	name, err := r.render(discovery.TenantName, isTenantName)
	if err != nil {
		return "", false
	}
	return name, true
}

func (s *Settings) merge(id tenant.ID) (*merged, error) {
	matching := s.matching(id)
	if len(matching) > maxMatches {
		return nil, fmt.Errorf("%d overrides and TenantPolicies match it, more than the limit of %d",
			len(matching), maxMatches)
	}
	return merge(s.layers(id, matching)...), nil
}

// layers returns all that applies to a tenant, given its matching overrides. A later layer wins.
func (s *Settings) layers(id tenant.ID, matching []layer) []layer {
	layers := []layer{
		builtIn,
		{policy: &s.Defaults, source: "--cloud-config"},
		{policy: &s.File.Defaults, source: "defaults", key: "defaults", positions: s.File.positions},
	}
	if len(s.AllowAnnotations) > 0 {
		layers = append(layers, s.allowAnnotationLayer())
	}
	layers = append(layers, matching...)
	if namespace, kept := s.KeptVMNamespaces[id.String()]; kept {
		policy := &v1alpha1.Policy{VMs: v1alpha1.VMs{Namespace: &namespace}}
		layers = append(layers, layer{policy: policy, source: "kept while it has twins"})
	}
	return layers
}

// allowAnnotationLayer adds the globs of --allow-annotation to those of the file's defaults.
func (s *Settings) allowAnnotationLayer() layer {
	inFile := s.File.Defaults.Services.AllowedAnnotations
	joined := layer{policy: &v1alpha1.Policy{}, source: "--allow-annotation"}
	joined.policy.Services.AllowedAnnotations = slices.Concat(inFile, s.AllowAnnotations)
	if len(inFile) > 0 {
		joined.source = "defaults and --allow-annotation"
	}
	return joined
}

// matching returns the file's overrides that match a tenant, and then the TenantPolicies that do. In both
// groups, those that match by namespace come before those that name the tenant.
func (s *Settings) matching(id tenant.ID) []layer {
	var layers, byTenant []layer
	add := func(o *v1alpha1.Override, l layer) {
		l.policy = &o.Policy
		if o.Tenant != nil {
			byTenant = append(byTenant, l)
		} else {
			layers = append(layers, l)
		}
	}
	for i := range s.File.Overrides {
		if o := &s.File.Overrides[i]; Matches(o, id) {
			add(o, layer{source: overrideKey(i), key: overrideKey(i) + ".policy", positions: s.File.positions})
		}
	}
	layers, byTenant = append(layers, byTenant...), nil
	for i := range s.Objects {
		if object := &s.Objects[i]; Matches(&object.Spec, id) {
			add(&object.Spec, layer{source: object.Source()})
		}
	}
	return append(layers, byTenant...)
}
