package policy

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Sources names where settings come from. Each is optional.
type Sources struct {
	// File and CloudConfig are the paths given to --config and --cloud-config.
	File, CloudConfig string
	// AllowAnnotations are globs that join the file's defaults.services.allowedAnnotations.
	AllowAnnotations []string
}

// Settings holds all that policies are made from. It is copied, never changed, so it is safe for
// concurrent use. Its JSON is published, so fields may be added but not changed.
type Settings struct {
	Cloud            `json:"cloudConfig,omitzero"`
	File             File     `json:"config,omitzero"`
	AllowAnnotations []string `json:"allowAnnotations,omitempty"`
	// Objects are sorted by name.
	Objects []Object `json:"tenantPolicies,omitempty"`
	// KeptVMNamespaces holds, by tenant, the namespace that it keeps because it has twins there.
	KeptVMNamespaces map[string]string `json:"keptVMNamespaces,omitempty"`
}

// Object is the spec of a TenantPolicy that is in force.
type Object struct {
	Name       string            `json:"name"`
	UID        types.UID         `json:"uid"`
	Generation int64             `json:"generation"`
	Spec       v1alpha1.Override `json:"spec"`
}

// Source names the object in a Setting.
func (o Object) Source() string { return "TenantPolicy " + o.Name }

// Load reads and checks the sources.
func Load(sources Sources) (*Settings, error) {
	s := &Settings{AllowAnnotations: sources.AllowAnnotations}
	for _, pattern := range s.AllowAnnotations {
		if _, err := ParseGlob(pattern); err != nil {
			return nil, fmt.Errorf("--allow-annotation: %w", err)
		}
	}
	var err error
	if s.Cloud, err = parsePath(sources.CloudConfig, ParseCloud); err != nil {
		return nil, err
	}
	if s.File, err = parsePath(sources.File, ParseFile); err != nil {
		return nil, err
	}
	return s, nil
}

func parsePath[T any](path string, parse func(string, []byte) (T, error)) (none T, err error) {
	if path == "" {
		return none, nil
	}
	data, err := ReadFile(path)
	if err != nil {
		return none, err
	}
	return parse(path, data)
}

// Policy returns the policy of one tenant. It fails if a template gives an invalid value for it.
func (s *Settings) Policy(id tenant.ID) (*Policy, error) {
	p, err := merge(s.layers(id)...).resolve(id)
	if err != nil {
		return nil, err
	}
	return p, nil
}

// VMNamespace returns a tenant's vms.namespace and its source, even if its policy is not valid.
func (s *Settings) VMNamespace(id tenant.ID) (namespace, source string) {
	m := merge(s.layers(id)...)
	p, _ := m.resolve(id)
	return p.VMs.Namespace, m.origins[VMNamespaceKey].layer.source
}

// layers returns what applies to a tenant, lowest first.
func (s *Settings) layers(id tenant.ID) []layer {
	defaults := layer{policy: &s.File.Defaults, source: "defaults", key: "defaults", written: s.File.written}
	layers := []layer{builtIn, {policy: &s.Defaults, source: "--cloud-config"}, defaults}
	if len(s.AllowAnnotations) > 0 {
		joined, inFile := layer{policy: &v1alpha1.Policy{}, source: "--allow-annotation"}, s.File.Defaults.Services.AllowedAnnotations
		if joined.policy.Services.AllowedAnnotations = slices.Concat(inFile, s.AllowAnnotations); len(inFile) > 0 {
			joined.source = "defaults and --allow-annotation"
		}
		layers = append(layers, joined)
	}
	for _, byTenant := range []bool{false, true} {
		for i := range s.File.Overrides {
			if o := &s.File.Overrides[i]; (o.Tenant != nil) == byTenant && Matches(o, id) {
				layers = append(layers, layer{policy: &o.Policy, source: overrideKey(i), key: overrideKey(i) + ".policy", written: s.File.written})
			}
		}
	}
	for _, byTenant := range []bool{false, true} {
		for i := range s.Objects {
			if o := &s.Objects[i]; (o.Spec.Tenant != nil) == byTenant && Matches(&o.Spec, id) {
				layers = append(layers, layer{policy: &o.Spec.Policy, source: o.Source()})
			}
		}
	}
	if namespace, kept := s.KeptVMNamespaces[id.String()]; kept {
		layers = append(layers, layer{policy: &v1alpha1.Policy{VMs: v1alpha1.VMs{Namespace: &namespace}}, source: "kept while it has twins"})
	}
	return layers
}

// Matches reports whether an override applies to a tenant.
func Matches(o *v1alpha1.Override, id tenant.ID) bool {
	if o.Namespace != nil {
		return Glob{pattern: *o.Namespace}.Match(id.Namespace)
	}
	return o.Tenant != nil && *o.Tenant == id.Namespace+"/"+id.Name
}

// DiscoveredTenant returns the name of the tenant that a Secret announces by its name alone.
func (s *Settings) DiscoveredTenant(secretNamespace, secretName string) (name string, ok bool) {
	d := s.File.Discovery
	if d.SecretName == "" || d.SecretName != secretName {
		return "", false
	}
	name, err := render(d.TenantName, tenant.ID{Namespace: secretNamespace, Name: secretName}, isTenantName)
	if err != nil {
		return "", false
	}
	return name, true
}
