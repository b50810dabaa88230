package policy

import (
	"errors"
	"strings"

	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

// cloudFile is the schema of --cloud-config, which is cloud-provider-kubevirt's.
type cloudFile struct {
	Kubeconfig   string            `yaml:"kubeconfig"`
	Namespace    string            `yaml:"namespace"`
	InfraLabels  map[string]string `yaml:"infraLabels"`
	LoadBalancer cloudLoadBalancer `yaml:"loadBalancer"`
	InstancesV2  cloudInstances    `yaml:"instancesV2"`
}

type cloudLoadBalancer struct {
	Enabled      bool `yaml:"enabled"`
	Selectorless bool `yaml:"selectorless"`
	// These three are accepted so that an existing file loads. They have no effect.
	EnableEPSController  bool `yaml:"enableEPSController"`
	CreationPollInterval int  `yaml:"creationPollInterval"`
	CreationPollTimeout  int  `yaml:"creationPollTimeout"`
}

type cloudInstances struct {
	Enabled              bool  `yaml:"enabled"`
	ZoneAndRegionEnabled *bool `yaml:"zoneAndRegionEnabled"`
}

// Cloud is what the cloud config says.
type Cloud struct {
	// Kubeconfig is the path of the infra cluster's kubeconfig, unless empty. It is never published or
	// shown, since it may be a credential that was pasted in its place.
	Kubeconfig string `json:"-"`
	// Namespace is the only namespace to serve, unless empty.
	Namespace             string `json:"namespace,omitempty"`
	LoadBalancersDisabled bool   `json:"loadBalancersDisabled,omitempty"`
	NodesDisabled         bool   `json:"nodesDisabled,omitempty"`
	// Defaults apply below the config file.
	Defaults v1alpha1.Policy `json:"defaults,omitzero"`
}

// ParseCloud reads and checks a cloud config.
func ParseCloud(name string, data []byte) (Cloud, error) {
	file := cloudFile{LoadBalancer: cloudLoadBalancer{Enabled: true}, InstancesV2: cloudInstances{Enabled: true}}
	written, err := decode(name, data, &file)
	if err != nil {
		return Cloud{}, err
	}
	r := resolver{errorAt: written.errorAt}
	if strings.ContainsAny(strings.TrimSpace(file.Kubeconfig), "\n{") {
		r.fail("kubeconfig", errors.New("want the path of a file; an inline kubeconfig is refused"))
	}
	r.text("namespace", &file.Namespace, orEmpty(isNamespace))
	cloud := Cloud{
		Kubeconfig: file.Kubeconfig, Namespace: file.Namespace,
		LoadBalancersDisabled: !file.LoadBalancer.Enabled, NodesDisabled: !file.InstancesV2.Enabled,
	}
	cloud.Defaults.Nodes.ZoneAndRegion = file.InstancesV2.ZoneAndRegionEnabled
	cloud.Defaults.Services.Labels = map[string]*string{}
	for key, value := range sorted(file.InfraLabels) {
		r.fail(join("infraLabels", key), isForcedKey(key))
		cloud.Defaults.Services.Labels[key] = new(r.text(join("infraLabels", key), &value, isLabelValue))
	}
	if file.LoadBalancer.Selectorless {
		cloud.Defaults.Endpoints = v1alpha1.Endpoints{Local: new(string(External)), Cluster: new(string(External))}
	}
	return cloud, r.err
}
