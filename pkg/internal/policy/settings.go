package policy

import (
	"fmt"

	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Sources names where settings come from. Each is optional.
type Sources struct {
	// File and CloudConfig are the paths given to --config and --cloud-config.
	File, CloudConfig string
	// AllowAnnotations are globs that join the file's defaults.services.allowedAnnotations.
	AllowAnnotations []string
}

// Settings holds checked settings. It never changes, so it is safe for concurrent use.
type Settings struct {
	// Kubeconfig is the path of the infra cluster's kubeconfig, unless empty.
	Kubeconfig string
	// Namespace is the only namespace to serve, unless empty.
	Namespace string
	// LoadBalancersDisabled and NodesDisabled are the parts that the cloud config turns off.
	LoadBalancersDisabled, NodesDisabled bool

	cloud layer
	file  file
}

// Load reads and checks the sources. An error is one line, with the file, line, key and cause.
func Load(sources Sources) (*Settings, error) {
	config := &Settings{}
	if sources.CloudConfig != "" {
		if err := config.readCloudConfig(sources.CloudConfig); err != nil {
			return nil, err
		}
	}
	if sources.File != "" {
		if err := decodeFile(sources.File, &config.file); err != nil {
			return nil, err
		}
	}
	services := &config.file.Defaults.Services
	for _, pattern := range sources.AllowAnnotations {
		parsed, err := ParseGlob(pattern)
		if err != nil {
			return nil, fmt.Errorf("--allow-annotation: %w", err)
		}
		services.AllowedAnnotations = append(services.AllowedAnnotations, glob(parsed))
	}
	return config, nil
}

// Policy returns the policy of one tenant. It fails if a template gives an invalid value for it.
func (c *Settings) Policy(id tenant.ID) (*Policy, error) {
	var merged layer
	merged.overlay(&c.cloud)
	merged.overlay(&c.file.Defaults)
	for _, o := range c.file.Overrides {
		if o.Namespace != nil && Glob(*o.Namespace).Match(id.Namespace) {
			merged.overlay(&o.Policy)
		}
	}
	for _, o := range c.file.Overrides {
		if o.Tenant != nil && tenant.ID(*o.Tenant) == id {
			merged.overlay(&o.Policy)
		}
	}
	return merged.resolve(id)
}

// DiscoveredTenant returns the name of the tenant that a Secret announces by its name alone.
func (c *Settings) DiscoveredTenant(secretNamespace, secretName string) (name string, ok bool) {
	d := c.file.Discovery
	if d.SecretName == "" || string(d.SecretName) != secretName {
		return "", false
	}
	name, err := d.TenantName.render(tenant.ID{Namespace: secretNamespace, Name: secretName})
	return name, err == nil
}
