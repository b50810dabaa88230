package policy

import (
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// builtIn is the first layer of every policy.
var builtIn = layer{source: BuiltInSource, policy: &v1alpha1.Policy{
	VMs: v1alpha1.VMs{
		Namespace:    new("{{.Namespace}}"),
		Labels:       map[string]string{names.ClusterLabel: "{{.Name}}"},
		WorkerLabels: map[string]string{"cluster.x-k8s.io/role": "worker"},
	},
	Services: v1alpha1.Services{
		Enabled:                new(true),
		Classless:              new(true),
		ForceClusterPolicy:     new(false),
		MaxLoadBalancers:       new(50),
		MaxNodePorts:           new(250),
		RetainFor:              new(v1alpha1.Duration("15m")),
		RetainAfterOffboarding: new(v1alpha1.Duration("0s")),
		Class:                  v1alpha1.Class{SourceRangesEnforced: new(false)},
	},
	Endpoints: v1alpha1.Endpoints{
		Local:           new(string(ByPods)),
		Cluster:         new(string(ByNodes)),
		WarmUp:          new(v1alpha1.Duration("3s")),
		HealthChecks:    new(true),
		EndpointsObject: new(true),
	},
	Nodes: v1alpha1.Nodes{Enabled: new(true), ZoneAndRegion: new(true)},
	Limits: v1alpha1.Limits{
		Services:        new(20_000),
		EndpointSlices:  new(50_000),
		Nodes:           new(10_000),
		CacheBytes:      new(v1alpha1.Size("64Mi")),
		ResponseBytes:   new(v1alpha1.Size("32Mi")),
		WritesPerSecond: new(50),
		WriteBurst:      new(1000),
	},
	Takeover: new(false),
}}

// Default returns the policy of a tenant about which the operator has said nothing.
func Default(id tenant.ID) *Policy {
	// The ID may not be valid, as for a Secret with a very long name, so it is put in after the checks.
	p, _ := merge(builtIn).resolve(exampleTenant)
	p.VMs.Namespace = id.Namespace
	p.VMs.Labels = map[string]string{names.ClusterLabel: id.Name}
	return p
}
