package policy

import (
	"cmp"
	"errors"
	"maps"

	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/policy/yamldoc"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

// policy checks and converts every key. It is used both for one layer and for the merged layers.
func (r *resolver) policy(in *v1alpha1.Policy) *Policy {
	return &Policy{
		Kubeconfig: r.kubeconfig(&in.Kubeconfig),
		VMs:        r.vms(&in.VMs),
		Services:   r.services(&in.Services),
		Endpoints:  r.endpoints(&in.Endpoints),
		Nodes:      r.nodes(&in.Nodes),
		Limits:     r.limits(&in.Limits),
		Takeover:   ptr.Deref(in.Takeover, false),
	}
}

func (r *resolver) kubeconfig(in *v1alpha1.Kubeconfig) Kubeconfig {
	return Kubeconfig{
		SecretName:   r.template("kubeconfig.secretName", in.SecretName, orEmpty(isSecretName)),
		SecretKey:    r.text("kubeconfig.secretKey", in.SecretKey, orEmpty(isSecretKey)),
		Server:       r.template("kubeconfig.server", in.Server, orEmpty(isServer)),
		AllowedCIDRs: list(r, "kubeconfig.allowedCIDRs", in.AllowedCIDRs, parseCIDR),
	}
}

func (r *resolver) vms(in *v1alpha1.VMs) VMs {
	if in.Labels != nil && len(in.Labels) == 0 {
		r.fail("vms.labels", errors.New("must not be empty: every VM of the namespace would be the tenant's"))
	}
	return VMs{
		Namespace:    r.template("vms.namespace", in.Namespace, isNamespace),
		Labels:       r.selector("vms.labels", in.Labels),
		WorkerLabels: r.selector("vms.workerLabels", in.WorkerLabels),
		Network:      ptr.Deref(in.Network, ""),
		CIDRs:        list(r, "vms.cidrs", in.CIDRs, parseCIDR),
	}
}

func (r *resolver) selector(key string, labels map[string]string) map[string]string {
	r.fail(key, atMost(maxMapEntries, len(labels)))
	for name, text := range sorted(labels) {
		r.fail(yamldoc.Join(key, name), isKey(name))
		labels[name] = r.template(yamldoc.Join(key, name), &text, isLabelValue)
	}
	return nilIfEmpty(labels)
}

func (r *resolver) services(in *v1alpha1.Services) Services {
	maxRetained := cmp.Or(in.MaxRetained, in.MaxLoadBalancers)
	own := r.class("services", &in.Class, Services{
		Enabled:                ptr.Deref(in.Enabled, false),
		Classless:              ptr.Deref(in.Classless, false),
		TenantClass:            r.text("services.tenantClass", in.TenantClass, orEmpty(isClass)),
		MaxLoadBalancers:       value(r, "services.maxLoadBalancers", in.MaxLoadBalancers, atLeast(0)),
		MaxNodePorts:           value(r, "services.maxNodePorts", in.MaxNodePorts, atLeast(0)),
		AllocateNodePorts:      in.AllocateLoadBalancerNodePorts,
		ForceClusterPolicy:     ptr.Deref(in.ForceClusterPolicy, false),
		RetainFor:              value(r, "services.retainFor", in.RetainFor, parseDuration),
		RetainAfterOffboarding: value(r, "services.retainAfterOffboarding", in.RetainAfterOffboarding, parseDuration),
		MaxRetained:            value(r, "services.maxRetained", maxRetained, atLeast(0)),
	})
	r.fail("services.classes", atMost(maxMapEntries, len(in.Classes)))
	classes := map[string]*Services{}
	for name, class := range sorted(in.Classes) {
		key := yamldoc.Join("services.classes", name)
		r.fail(key, isClass(name))
		if class != nil && r.err == nil {
			classes[name] = new(r.class(key, class, own))
		}
	}
	own.Classes = nilIfEmpty(classes)
	return own
}

// class returns the inherited settings with the keys that a class sets.
func (r *resolver) class(key string, in *v1alpha1.Class, inherited Services) Services {
	out := inherited
	if in.InfraClass != nil {
		out.InfraClass = r.template(key+".infraClass", in.InfraClass, orEmpty(isClass))
	}
	if in.AllowedAnnotations != nil {
		out.AllowedAnnotations = list(r, key+".allowedAnnotations", in.AllowedAnnotations, ParseGlob)
	}
	out.Annotations = r.forced(key+".annotations", in.Annotations, inherited.Annotations, isAnnotationValue)
	r.fail(key+".annotations", checkServiceAnnotations(out.Annotations))
	out.Labels = r.forced(key+".labels", in.Labels, inherited.Labels, isLabelValue)
	if in.AllowedAddresses != nil {
		out.AllowedAddresses = list(r, key+".allowedAddresses", in.AllowedAddresses, parseAddressOrCIDR)
	}
	if in.AllowedPools != nil {
		renderPool := func(template string) (string, error) { return r.render(template, isPool) }
		out.AllowedPools = list(r, key+".allowedPools", in.AllowedPools, renderPool)
		copy(in.AllowedPools, out.AllowedPools) // Describe shows the results of templates
	}
	out.SourceRangesEnforced = ptr.Deref(in.SourceRangesEnforced, out.SourceRangesEnforced)
	return out
}

// forced merges annotations or labels into the inherited ones. A nil value removes its key.
func (r *resolver) forced(key string, in map[string]*string, inherited map[string]string, ok check) map[string]string {
	r.fail(key, atMost(maxMapEntries, len(in)))
	out := map[string]string{}
	maps.Copy(out, inherited)
	for name, text := range sorted(in) {
		r.fail(yamldoc.Join(key, name), isForcedKey(name))
		if text == nil {
			delete(out, name)
		} else {
			out[name] = r.template(yamldoc.Join(key, name), text, ok)
		}
	}
	return nilIfEmpty(out)
}

func (r *resolver) endpoints(in *v1alpha1.Endpoints) Endpoints {
	return Endpoints{
		Local:           Backends(r.text("endpoints.local", in.Local, oneOf(ByPods, External))),
		Cluster:         Backends(r.text("endpoints.cluster", in.Cluster, oneOf(BySelector, ByNodes, External))),
		WarmUp:          value(r, "endpoints.warmUp", in.WarmUp, parseDuration),
		AvoidMigrating:  in.AvoidMigrating,
		HealthChecks:    ptr.Deref(in.HealthChecks, false),
		EndpointsObject: ptr.Deref(in.EndpointsObject, false),
	}
}

func (r *resolver) nodes(in *v1alpha1.Nodes) Nodes {
	return Nodes{
		Enabled:       ptr.Deref(in.Enabled, false),
		ZoneAndRegion: ptr.Deref(in.ZoneAndRegion, false),
		HostLabels:    list(r, "nodes.hostLabels", in.HostLabels, parseKey),
		VMILabels:     list(r, "nodes.vmiLabels", in.VMILabels, parseKey),
	}
}

func (r *resolver) limits(in *v1alpha1.Limits) Limits {
	return Limits{
		Services:        value(r, "limits.services", in.Services, atLeast(1)),
		EndpointSlices:  value(r, "limits.endpointSlices", in.EndpointSlices, atLeast(1)),
		Nodes:           value(r, "limits.nodes", in.Nodes, atLeast(1)),
		CacheBytes:      value(r, "limits.cacheBytes", in.CacheBytes, parseSize),
		ResponseBytes:   value(r, "limits.responseBytes", in.ResponseBytes, parseSize),
		WritesPerSecond: value(r, "limits.writesPerSecond", in.WritesPerSecond, atLeast(1)),
		WriteBurst:      value(r, "limits.writeBurst", in.WriteBurst, atLeast(1)),
	}
}

func nilIfEmpty[V any](entries map[string]V) map[string]V {
	if len(entries) == 0 {
		return nil
	}
	return entries
}
