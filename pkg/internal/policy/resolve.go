package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// overlay replaces each field that upper sets. A map tagged merge:"byKey" is merged instead, and a
// nil value in it removes the key.
func (l *layer) overlay(upper *layer) {
	overlayFields(reflect.ValueOf(l).Elem(), reflect.ValueOf(upper).Elem())
}

func overlayFields(lower, upper reflect.Value) {
	for field, value := range upper.Fields() {
		target := lower.FieldByIndex(field.Index)
		switch {
		case value.Kind() == reflect.Struct:
			overlayFields(target, value)
		case value.IsNil():
		case field.Tag.Get("merge") == "byKey":
			mergeByKey(target, value)
		default:
			target.Set(value)
		}
	}
}

func mergeByKey(lower, upper reflect.Value) {
	if lower.IsNil() {
		lower.Set(reflect.MakeMap(lower.Type()))
	}
	for key, value := range upper.Seq2() {
		if value.IsNil() {
			value = reflect.Value{} // deletes the key
		}
		lower.SetMapIndex(key, value)
	}
}

// resolve puts the layer over the built-in defaults, with its templates rendered for one tenant.
func (l *layer) resolve(id tenant.ID) (*Policy, error) {
	p, r := Default(id), &renderer{id: id}
	l.Kubeconfig.resolve(&p.Kubeconfig, r)
	l.VMs.resolve(&p.VMs, r)
	l.Services.resolve(&p.Services, r)
	setText(&p.Endpoints.Local, l.Endpoints.Local)
	setText(&p.Endpoints.Cluster, l.Endpoints.Cluster)
	setNumber(&p.Endpoints.WarmUp, l.Endpoints.WarmUp)
	set(&p.Endpoints.AvoidMigrating, l.Endpoints.AvoidMigrating)
	l.Nodes.resolve(&p.Nodes)
	l.Limits.resolve(&p.Limits)
	set(&p.Takeover, l.Takeover)
	if err := cmp.Or(r.err, checkWorkerLabels(p.VMs)); err != nil {
		return nil, err
	}
	return p, nil
}

// checkWorkerLabels keeps a twin's selector within the tenant's own VMs.
func checkWorkerLabels(vms VMs) error {
	for _, key := range slices.Sorted(maps.Keys(vms.WorkerLabels)) {
		if own, both := vms.Labels[key]; both && own != vms.WorkerLabels[key] {
			return fmt.Errorf("vms.labels and vms.workerLabels give %q different values: %q and %q", key, own, vms.WorkerLabels[key])
		}
	}
	return nil
}

func (l *kubeconfigLayer) resolve(p *Kubeconfig, r *renderer) {
	p.SecretName = render(r, l.SecretName)
	setText(&p.SecretKey, l.SecretKey)
	p.Server = render(r, l.Server)
	p.AllowedCIDRs = prefixes(l.AllowedCIDRs)
}

func (l *vmsLayer) resolve(p *VMs, r *renderer) {
	p.Namespace = cmp.Or(render(r, l.Namespace), p.Namespace)
	labels := func(value templated[labelValue]) string { return render(r, &value) }
	if l.Labels != nil {
		p.Labels = convertMap(l.Labels, labels)
	}
	if l.WorkerLabels != nil {
		p.WorkerLabels = convertMap(l.WorkerLabels, labels)
	}
	set(&p.Network, l.Network)
	p.CIDRs = prefixes(l.CIDRs)
}

func (l *servicesLayer) resolve(p *Services, r *renderer) {
	setText(&p.TenantClass, l.TenantClass)
	p.InfraClass = render(r, l.InfraClass)
	p.AllowedAnnotations = convert(l.AllowedAnnotations, func(g glob) Glob { return Glob(g) })
	p.Annotations = convertMap(l.Annotations, func(t *templated[annotationText]) string { return render(r, t) })
	p.Labels = convertMap(l.Labels, func(t *templated[labelValue]) string { return render(r, t) })
	p.AllowedAddresses = prefixes(l.AllowedAddresses)
	p.AllowedPools = convert(l.AllowedPools, func(t templated[poolName]) string { return render(r, &t) })
	if l.MaxLoadBalancers != nil {
		p.MaxLoadBalancers = new(int(*l.MaxLoadBalancers))
	}
	if l.AllocateNodePorts != nil {
		p.AllocateNodePorts = new(*l.AllocateNodePorts)
	}
	set(&p.ForceClusterPolicy, l.ForceClusterPolicy)
	set(&p.Enabled, l.Enabled)
	set(&p.Classless, l.Classless)
	setNumber(&p.RetainFor, l.RetainFor)
	setNumber(&p.RetainAfterOffboarding, l.RetainAfterOffboarding)
	setNumber(&p.MaxRetained, l.MaxRetained)
	for _, name := range slices.Sorted(maps.Keys(l.Classes)) {
		var merged layer
		c := l.Classes[name]
		merged.overlay(&layer{Services: *l})
		merged.overlay(&layer{Services: servicesLayer{
			InfraClass: c.InfraClass, AllowedAnnotations: c.AllowedAnnotations, Annotations: c.Annotations,
			Labels: c.Labels, AllowedAddresses: c.AllowedAddresses, AllowedPools: c.AllowedPools,
		}})
		merged.Services.Classes = nil
		if p.Classes == nil {
			p.Classes = map[string]*Services{}
		}
		p.Classes[string(name)] = &Default(r.id).Services
		merged.Services.resolve(p.Classes[string(name)], r)
	}
}

func (l *nodesLayer) resolve(p *Nodes) {
	set(&p.Enabled, l.Enabled)
	set(&p.ZoneAndRegion, l.ZoneAndRegion)
	key := func(k labelKey) string { return string(k) }
	p.HostLabels, p.VMILabels = convert(l.HostLabels, key), convert(l.VMILabels, key)
}

func (l *limitsLayer) resolve(p *Limits) {
	setNumber(&p.Services, l.Services)
	setNumber(&p.EndpointSlices, l.EndpointSlices)
	setNumber(&p.Nodes, l.Nodes)
	setNumber(&p.CacheBytes, l.CacheBytes)
	setNumber(&p.ResponseBytes, l.ResponseBytes)
	setNumber(&p.WritesPerSecond, l.WritesPerSecond)
	setNumber(&p.WriteBurst, l.WriteBurst)
}

// renderer renders templates for one tenant, and keeps the first error.
type renderer struct {
	id  tenant.ID
	err error
}

func render[T checkedText](r *renderer, t *templated[T]) string {
	if t == nil {
		return ""
	}
	text, err := t.render(r.id)
	r.err = cmp.Or(r.err, err)
	return text
}

func set[T any](target, value *T) {
	if value != nil {
		*target = *value
	}
}

func setText[To, From ~string](target *To, value *From) {
	if value != nil {
		*target = To(*value)
	}
}

func setNumber[To, From ~int | ~int64](target *To, value *From) {
	if value != nil {
		*target = To(*value)
	}
}

func prefixes[T cidr | addressOrCIDR](list []T) []netip.Prefix {
	return convert(list, func(item T) netip.Prefix { return netip.Prefix(item) })
}

func convert[From, To any](list []From, each func(From) To) []To {
	var converted []To
	for _, item := range list {
		converted = append(converted, each(item))
	}
	return converted
}

// convertMap goes in key order, so that the same config always gives the same first error.
func convertMap[K ~string, V any](entries map[K]V, each func(V) string) map[string]string {
	if len(entries) == 0 {
		return nil
	}
	converted := make(map[string]string, len(entries))
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		converted[string(key)] = each(entries[key])
	}
	return converted
}
