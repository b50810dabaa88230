package policy

import (
	"errors"
	"strings"

	"github.com/kvfleet/kvfleet/internal/policy/yamldoc"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

// cloudFile is the schema of --cloud-config, which is the file of cloud-provider-kubevirt (KCCM).
type cloudFile struct {
	Kubeconfig   string            `yaml:"kubeconfig"`
	Namespace    string            `yaml:"namespace"`
	InfraLabels  map[string]string `yaml:"infraLabels"`
	LoadBalancer cloudLoadBalancer `yaml:"loadBalancer"`
	InstancesV2  cloudInstances    `yaml:"instancesV2"`
}

type cloudLoadBalancer struct {
	Enabled             bool `yaml:"enabled"`
	Selectorless        bool `yaml:"selectorless"`
	EnableEPSController bool `yaml:"enableEPSController"`
	// These two are accepted so that an existing file loads. They have no effect.
	CreationPollInterval int `yaml:"creationPollInterval"`
	CreationPollTimeout  int `yaml:"creationPollTimeout"`
}

type cloudInstances struct {
	Enabled              bool  `yaml:"enabled"`
	ZoneAndRegionEnabled *bool `yaml:"zoneAndRegionEnabled"`
}

// Cloud is what the cloud config says.
type Cloud struct {
	// Kubeconfig is the path of the infra cluster's kubeconfig, or empty. It is never published or
	// shown, since someone may have pasted a credential in its place.
	Kubeconfig string `json:"-"`
	// Namespace is the only namespace to serve. Empty serves all.
	Namespace             string `json:"namespace,omitempty"`
	LoadBalancersDisabled bool   `json:"loadBalancersDisabled,omitempty"`
	NodesDisabled         bool   `json:"nodesDisabled,omitempty"`
	// Defaults apply before the config file.
	Defaults v1alpha1.Policy `json:"defaults,omitzero"`
}

// ParseCloud reads and checks a cloud config.
func ParseCloud(name string, data []byte) (Cloud, error) {
	document, err := yamldoc.ParseOne(name, data)
	if err != nil {
		return Cloud{}, err
	}
	file := cloudFile{LoadBalancer: cloudLoadBalancer{Enabled: true}, InstancesV2: cloudInstances{Enabled: true}}
	positions, err := yamldoc.Decode(document, yamldoc.Direct, &file)
	if err != nil {
		return Cloud{}, err
	}

	r := resolver{errorAt: positions.ErrorAt}
	if strings.ContainsAny(strings.TrimSpace(file.Kubeconfig), "\n{") {
		r.fail("kubeconfig", errors.New("want the path of a file; an inline kubeconfig is refused"))
	}
	r.text("namespace", &file.Namespace, orEmpty(isNamespace))
	r.fail("infraLabels", atMost(maxMapEntries, len(file.InfraLabels)))
	labels := map[string]*string{}
	for name, value := range sorted(file.InfraLabels) {
		key := yamldoc.Join("infraLabels", name)
		r.fail(key, isForcedKey(name))
		labels[name] = new(r.text(key, &value, isLabelValue))
	}
	if r.err != nil {
		return Cloud{}, r.err
	}

	cloud := Cloud{
		Kubeconfig:            file.Kubeconfig,
		Namespace:             file.Namespace,
		LoadBalancersDisabled: !file.LoadBalancer.Enabled,
		NodesDisabled:         !file.InstancesV2.Enabled,
	}
	cloud.Defaults.Services.Labels = labels
	cloud.Defaults.Endpoints = file.LoadBalancer.endpoints()
	cloud.Defaults.Nodes.ZoneAndRegion = file.InstancesV2.ZoneAndRegionEnabled
	return cloud, nil
}

// endpoints leaves the slices to another controller only where KCCM did.
func (lb cloudLoadBalancer) endpoints() v1alpha1.Endpoints {
	switch {
	case lb.Selectorless && lb.EnableEPSController:
		// KCCM's slice controller filled every twin, and it stops together with KCCM.
		return v1alpha1.Endpoints{Local: new(string(ByPods)), Cluster: new(string(ByNodes))}
	case lb.Selectorless:
		return v1alpha1.Endpoints{Local: new(string(External)), Cluster: new(string(External))}
	default:
		// Twins had a selector, or slices from KCCM. The built-in policy replaces both.
		return v1alpha1.Endpoints{}
	}
}
