package policy

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// resolver checks and converts the keys of a policy for one tenant, and keeps the first error. It
// renders templates in place, so it is given a copy.
type resolver struct {
	id      tenant.ID
	errorAt func(key string, cause error) error
	err     error
}

// policy has a line for each key. It both checks one layer and resolves the merged ones.
func (r *resolver) policy(in *v1alpha1.Policy) *Policy {
	if in.VMs.Labels != nil && len(in.VMs.Labels) == 0 {
		r.fail("vms.labels", errors.New("must not be empty: every VM of the namespace would be the tenant's"))
	}
	return &Policy{
		Kubeconfig: Kubeconfig{
			SecretName:   r.template("kubeconfig.secretName", in.Kubeconfig.SecretName, orEmpty(isSecretName)),
			SecretKey:    r.text("kubeconfig.secretKey", in.Kubeconfig.SecretKey, orEmpty(isSecretKey)),
			Server:       r.template("kubeconfig.server", in.Kubeconfig.Server, orEmpty(isServer)),
			AllowedCIDRs: list(r, "kubeconfig.allowedCIDRs", in.Kubeconfig.AllowedCIDRs, parseCIDR),
		},
		VMs: VMs{
			Namespace:    r.template(VMNamespaceKey, in.VMs.Namespace, isNamespace),
			Labels:       r.selector("vms.labels", in.VMs.Labels),
			WorkerLabels: r.selector("vms.workerLabels", in.VMs.WorkerLabels),
			Network:      ptr.Deref(in.VMs.Network, ""),
			CIDRs:        list(r, "vms.cidrs", in.VMs.CIDRs, parseCIDR),
		},
		Services: r.services(&in.Services),
		Endpoints: Endpoints{
			Local:           Backends(r.text("endpoints.local", in.Endpoints.Local, oneOf(ByPods, External))),
			Cluster:         Backends(r.text("endpoints.cluster", in.Endpoints.Cluster, oneOf(BySelector, ByNodes, External))),
			WarmUp:          value(r, "endpoints.warmUp", in.Endpoints.WarmUp, parseDuration),
			AvoidMigrating:  in.Endpoints.AvoidMigrating,
			HealthChecks:    ptr.Deref(in.Endpoints.HealthChecks, false),
			EndpointsObject: ptr.Deref(in.Endpoints.EndpointsObject, false),
		},
		Nodes: Nodes{
			Enabled:       ptr.Deref(in.Nodes.Enabled, false),
			ZoneAndRegion: ptr.Deref(in.Nodes.ZoneAndRegion, false),
			HostLabels:    list(r, "nodes.hostLabels", in.Nodes.HostLabels, parseKey),
			VMILabels:     list(r, "nodes.vmiLabels", in.Nodes.VMILabels, parseKey),
		},
		Limits: Limits{
			Services:        value(r, "limits.services", in.Limits.Services, atLeast(1)),
			EndpointSlices:  value(r, "limits.endpointSlices", in.Limits.EndpointSlices, atLeast(1)),
			Nodes:           value(r, "limits.nodes", in.Limits.Nodes, atLeast(1)),
			CacheBytes:      value(r, "limits.cacheBytes", in.Limits.CacheBytes, parseSize),
			ResponseBytes:   value(r, "limits.responseBytes", in.Limits.ResponseBytes, parseSize),
			WritesPerSecond: value(r, "limits.writesPerSecond", in.Limits.WritesPerSecond, atLeast(1)),
			WriteBurst:      value(r, "limits.writeBurst", in.Limits.WriteBurst, atLeast(1)),
		},
		Takeover: ptr.Deref(in.Takeover, false),
	}
}

func (r *resolver) services(in *v1alpha1.Services) Services {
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
		MaxRetained:            value(r, "services.maxRetained", cmp.Or(in.MaxRetained, in.MaxLoadBalancers), atLeast(0)),
	})
	classes := map[string]*Services{}
	for name, class := range sorted(in.Classes) {
		key := join("services.classes", name)
		if r.fail(key, isClass(name)); class != nil {
			classes[name] = new(r.class(key, class, own))
		}
	}
	if len(classes) > 0 {
		own.Classes = classes
	}
	return own
}

// class puts the keys that are set over the given settings.
func (r *resolver) class(key string, in *v1alpha1.Class, out Services) Services {
	if in.InfraClass != nil {
		out.InfraClass = r.template(key+".infraClass", in.InfraClass, orEmpty(isClass))
	}
	if in.AllowedAnnotations != nil {
		out.AllowedAnnotations = list(r, key+".allowedAnnotations", in.AllowedAnnotations, ParseGlob)
	}
	out.Annotations = r.forced(key+".annotations", in.Annotations, out.Annotations, anyText)
	out.Labels = r.forced(key+".labels", in.Labels, out.Labels, isLabelValue)
	if in.AllowedAddresses != nil {
		out.AllowedAddresses = list(r, key+".allowedAddresses", in.AllowedAddresses, parseAddressOrCIDR)
	}
	if in.AllowedPools != nil {
		out.AllowedPools = list(r, key+".allowedPools", in.AllowedPools, func(pool string) (string, error) { return render(pool, r.id, isPool) })
		copy(in.AllowedPools, out.AllowedPools)
	}
	out.SourceRangesEnforced = ptr.Deref(in.SourceRangesEnforced, out.SourceRangesEnforced)
	return out
}

func (r *resolver) forced(key string, in map[string]*string, inherited map[string]string, valid check) map[string]string {
	out := map[string]string{}
	maps.Copy(out, inherited)
	for name, text := range sorted(in) {
		r.fail(join(key, name), isForcedKey(name))
		if out[name] = r.template(join(key, name), text, valid); text == nil {
			delete(out, name)
		}
	}
	return nilIfEmpty(out)
}

func (r *resolver) selector(key string, labels map[string]string) map[string]string {
	for name, text := range sorted(labels) {
		r.fail(join(key, name), isKey(name))
		labels[name] = r.template(join(key, name), &text, isLabelValue)
	}
	return nilIfEmpty(labels)
}

func (r *resolver) text(key string, in *string, valid check) string {
	return value(r, key, in, func(text string) (string, error) { return text, valid(text) })
}

func (r *resolver) template(key string, in *string, valid check) string {
	return value(r, key, in, func(source string) (_ string, err error) {
		*in, err = render(source, r.id, valid)
		return *in, err
	})
}

func (r *resolver) fail(key string, err error) {
	if r.err == nil && err != nil {
		r.err = r.errorAt(key, err)
	}
}

func value[In, Out any](r *resolver, key string, in *In, parse func(In) (Out, error)) (out Out) {
	if in == nil {
		return out
	}
	out, err := parse(*in)
	r.fail(key, err)
	return out
}

func list[Out any](r *resolver, key string, in []string, parse func(string) (Out, error)) (out []Out) {
	for i := range in {
		out = append(out, value(r, fmt.Sprintf("%s[%d]", key, i), &in[i], parse))
	}
	return out
}

// sorted goes in key order, so that the same config always gives the same first error.
func sorted[V any](entries map[string]V) iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			if !yield(key, entries[key]) {
				return
			}
		}
	}
}

func nilIfEmpty(entries map[string]string) map[string]string {
	if len(entries) == 0 {
		return nil
	}
	return entries
}
