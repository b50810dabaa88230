package policy

// cloudFile is the schema of --cloud-config, which is cloud-provider-kubevirt's.
type cloudFile struct {
	Kubeconfig   string                   `yaml:"kubeconfig"`
	Namespace    optionalNamespace        `yaml:"namespace"`
	InfraLabels  map[forcedKey]labelValue `yaml:"infraLabels"`
	LoadBalancer struct {
		Enabled      bool `yaml:"enabled"`
		Selectorless bool `yaml:"selectorless"`
		// These three are accepted so that an existing file loads. They have no effect.
		EnableEPSController  bool `yaml:"enableEPSController"`
		CreationPollInterval int  `yaml:"creationPollInterval"`
		CreationPollTimeout  int  `yaml:"creationPollTimeout"`
	} `yaml:"loadBalancer"`
	InstancesV2 struct {
		Enabled              bool  `yaml:"enabled"`
		ZoneAndRegionEnabled *bool `yaml:"zoneAndRegionEnabled"`
	} `yaml:"instancesV2"`
}

func (c *Settings) readCloudConfig(path string) error {
	var cloud cloudFile
	cloud.LoadBalancer.Enabled, cloud.InstancesV2.Enabled = true, true
	if err := decodeFile(path, &cloud); err != nil {
		return err
	}
	c.Kubeconfig, c.Namespace = cloud.Kubeconfig, string(cloud.Namespace)
	c.LoadBalancersDisabled, c.NodesDisabled = !cloud.LoadBalancer.Enabled, !cloud.InstancesV2.Enabled

	c.cloud.Nodes.ZoneAndRegion = cloud.InstancesV2.ZoneAndRegionEnabled
	c.cloud.Services.Labels = map[forcedKey]*templated[labelValue]{}
	for key, value := range cloud.InfraLabels {
		c.cloud.Services.Labels[key] = &templated[labelValue]{literal: string(value)}
	}
	if cloud.LoadBalancer.Selectorless {
		c.cloud.Endpoints = endpointsLayer{
			Local:   new(localBackends(External)),
			Cluster: new(clusterBackends(External)),
		}
	}
	return nil
}
