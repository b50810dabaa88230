package policy

import (
	"errors"
	"fmt"
)

const (
	apiVersion = "kvfleet.io/v1alpha1"
	kind       = "Config"
)

// file is the schema of --config.
type file struct {
	APIVersion fileVersion `yaml:"apiVersion"`
	Kind       fileKind    `yaml:"kind"`
	Discovery  discovery   `yaml:"discovery"`
	Defaults   layer       `yaml:"defaults"`
	Overrides  []override  `yaml:"overrides"`
}

func (f file) validate() error {
	if f.APIVersion == "" || f.Kind == "" {
		return fmt.Errorf(`the file must have "apiVersion: %s" and "kind: %s"`, apiVersion, kind)
	}
	return nil
}

type discovery struct {
	SecretName secretName             `yaml:"secretName"`
	TenantName *templated[tenantName] `yaml:"tenantName"`
}

func (d discovery) validate() error {
	if (d.SecretName == "") != (d.TenantName == nil) {
		return errors.New("set both secretName and tenantName, or neither")
	}
	return nil
}

type override struct {
	Namespace *namespaceGlob `yaml:"namespace"`
	Tenant    *tenantID      `yaml:"tenant"`
	Policy    layer          `yaml:"policy"`
}

func (o override) validate() error {
	if (o.Namespace == nil) == (o.Tenant == nil) {
		return errors.New("set exactly one of namespace and tenant")
	}
	return nil
}

// layer is a part of a policy. A nil field is one that the layer leaves as it inherits it.
type layer struct {
	Kubeconfig kubeconfigLayer `yaml:"kubeconfig"`
	VMs        vmsLayer        `yaml:"vms"`
	Services   servicesLayer   `yaml:"services"`
	Endpoints  endpointsLayer  `yaml:"endpoints"`
	Nodes      nodesLayer      `yaml:"nodes"`
	Limits     limitsLayer     `yaml:"limits"`
	Takeover   *bool           `yaml:"takeover"`
}

type kubeconfigLayer struct {
	SecretName   *templated[secretName] `yaml:"secretName"`
	SecretKey    *secretKey             `yaml:"secretKey"`
	Server       *templated[serverURL]  `yaml:"server"`
	AllowedCIDRs []cidr                 `yaml:"allowedCIDRs"`
}

type vmsLayer struct {
	Namespace    *templated[namespaceName]          `yaml:"namespace"`
	Labels       vmLabels                           `yaml:"labels"`
	WorkerLabels map[labelKey]templated[labelValue] `yaml:"workerLabels"`
	Network      *string                            `yaml:"network"`
	CIDRs        []cidr                             `yaml:"cidrs"`
}

type vmLabels map[labelKey]templated[labelValue]

func (l vmLabels) validate() error {
	if len(l) == 0 {
		return errors.New("must not be empty: every VM of the namespace would be the tenant's")
	}
	return nil
}

type servicesLayer struct {
	Enabled                *bool                                    `yaml:"enabled"`
	Classless              *bool                                    `yaml:"classless"`
	TenantClass            *className                               `yaml:"tenantClass"`
	InfraClass             *templated[className]                    `yaml:"infraClass"`
	AllowedAnnotations     []glob                                   `yaml:"allowedAnnotations"`
	Annotations            map[forcedKey]*templated[annotationText] `yaml:"annotations" merge:"byKey"`
	Labels                 map[forcedKey]*templated[labelValue]     `yaml:"labels" merge:"byKey"`
	AllowedAddresses       []addressOrCIDR                          `yaml:"allowedAddresses"`
	AllowedPools           []templated[poolName]                    `yaml:"allowedPools"`
	MaxLoadBalancers       *count                                   `yaml:"maxLoadBalancers"`
	AllocateNodePorts      *bool                                    `yaml:"allocateLoadBalancerNodePorts"`
	ForceClusterPolicy     *bool                                    `yaml:"forceClusterPolicy"`
	Classes                map[labelKey]*classLayer                 `yaml:"classes" merge:"byKey"`
	RetainFor              *duration                                `yaml:"retainFor"`
	RetainAfterOffboarding *duration                                `yaml:"retainAfterOffboarding"`
	MaxRetained            *count                                   `yaml:"maxRetained"`
}

type classLayer struct {
	InfraClass         *templated[className]                    `yaml:"infraClass"`
	AllowedAnnotations []glob                                   `yaml:"allowedAnnotations"`
	Annotations        map[forcedKey]*templated[annotationText] `yaml:"annotations"`
	Labels             map[forcedKey]*templated[labelValue]     `yaml:"labels"`
	AllowedAddresses   []addressOrCIDR                          `yaml:"allowedAddresses"`
	AllowedPools       []templated[poolName]                    `yaml:"allowedPools"`
}

type endpointsLayer struct {
	Local          *localBackends   `yaml:"local"`
	Cluster        *clusterBackends `yaml:"cluster"`
	WarmUp         *duration        `yaml:"warmUp"`
	AvoidMigrating *bool            `yaml:"avoidMigrating"`
}

type nodesLayer struct {
	Enabled       *bool      `yaml:"enabled"`
	ZoneAndRegion *bool      `yaml:"zoneAndRegion"`
	HostLabels    []labelKey `yaml:"hostLabels"`
	VMILabels     []labelKey `yaml:"vmiLabels"`
}

type limitsLayer struct {
	Services        *limit     `yaml:"services"`
	EndpointSlices  *limit     `yaml:"endpointSlices"`
	Nodes           *limit     `yaml:"nodes"`
	CacheBytes      *byteLimit `yaml:"cacheBytes"`
	ResponseBytes   *byteLimit `yaml:"responseBytes"`
	WritesPerSecond *limit     `yaml:"writesPerSecond"`
	WriteBurst      *limit     `yaml:"writeBurst"`
}
