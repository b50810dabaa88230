package policy

import (
	"fmt"
	"maps"
	"reflect"
	"strings"

	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// VMNamespaceKey is the one key whose change can be refused for a tenant.
const VMNamespaceKey = "vms.namespace"

// A layer is a part of a policy, and where it was written.
type layer struct {
	policy *v1alpha1.Policy
	// source names the layer for people.
	source string
	// key is the layer's own key in its document.
	key     string
	written document
}

func (l layer) errorAt(key string, cause error) error {
	if l.written.name == "" {
		return fmt.Errorf("%s: %w", l.source, l.written.errorAt(key, cause))
	}
	return l.written.errorAt(join(l.key, key), cause)
}

var builtIn = layer{source: "built in", policy: &v1alpha1.Policy{
	VMs: v1alpha1.VMs{
		Namespace:    new("{{.Namespace}}"),
		Labels:       map[string]string{"cluster.x-k8s.io/cluster-name": "{{.Name}}"},
		WorkerLabels: map[string]string{"cluster.x-k8s.io/role": "worker"},
	},
	Services: v1alpha1.Services{
		Class: v1alpha1.Class{SourceRangesEnforced: new(false)},

		Enabled: new(true), Classless: new(true), ForceClusterPolicy: new(false),
		MaxLoadBalancers: new(50), MaxNodePorts: new(250),
		RetainFor: new(v1alpha1.Duration("15m")), RetainAfterOffboarding: new(v1alpha1.Duration("0s")),
	},
	Endpoints: v1alpha1.Endpoints{
		Local: new(string(ByPods)), Cluster: new(string(ByNodes)), WarmUp: new(v1alpha1.Duration("3s")),
		HealthChecks: new(true), EndpointsObject: new(true),
	},
	Nodes: v1alpha1.Nodes{Enabled: new(true), ZoneAndRegion: new(true)},
	Limits: v1alpha1.Limits{
		Services: new(20_000), EndpointSlices: new(50_000), Nodes: new(10_000),
		CacheBytes: new(v1alpha1.Size("64Mi")), ResponseBytes: new(v1alpha1.Size("32Mi")),
		WritesPerSecond: new(50), WriteBurst: new(1000),
	},
	Takeover: new(false),
}}

// Default returns the policy of a tenant about which the operator has said nothing.
func Default(id tenant.ID) *Policy {
	p, _ := merge(builtIn).resolve(id) // only an ID that is not valid fails
	return p
}

// merged is layers put over each other, with the layer that last set each key.
type merged struct {
	policy  v1alpha1.Policy
	origins map[string]origin
}

type origin struct {
	layer *layer
	value reflect.Value
}

func merge(layers ...layer) *merged {
	m := &merged{origins: map[string]origin{}}
	for _, l := range layers {
		m.overlay("", reflect.ValueOf(&m.policy).Elem(), reflect.ValueOf(l.policy.DeepCopy()).Elem(), &l)
	}
	return m
}

// overlay replaces what upper sets. Maps whose values may be null merge by key, and keep their nulls
// for the resolver: in a class, a null removes a key of the tenant's.
func (m *merged) overlay(key string, lower, upper reflect.Value, from *layer) {
	switch {
	case upper.Kind() == reflect.Struct:
		for field, value := range upper.Fields() {
			m.overlay(join(key, strings.Split(field.Tag.Get("json"), ",")[0]), lower.FieldByIndex(field.Index), value, from)
		}
	case upper.IsNil():
		if from.policy == builtIn.policy {
			m.origins[key] = origin{from, upper}
		}
	case upper.Kind() == reflect.Map && upper.Type().Elem().Kind() == reflect.Pointer:
		if lower.IsNil() {
			lower.Set(reflect.MakeMap(lower.Type()))
		}
		for name, value := range upper.Seq2() {
			entry := join(key, name.String())
			delete(m.origins, key)
			m.origins[entry] = origin{from, value}
			if class := value; !class.IsNil() && class.Elem().Kind() == reflect.Struct {
				if value = lower.MapIndex(name); !value.IsValid() || value.IsNil() {
					value = reflect.New(class.Type().Elem())
				}
				m.origins[entry] = origin{from, reflect.ValueOf("served")}
				m.overlay(entry, value.Elem(), class.Elem(), from)
			} else if class.Type().Elem().Kind() == reflect.Struct {
				maps.DeleteFunc(m.origins, func(key string, _ origin) bool { return strings.HasPrefix(key, entry+".") })
			}
			lower.SetMapIndex(name, value)
		}
	default:
		lower.Set(upper)
		m.origins[key] = origin{from, upper}
	}
}

// resolve returns as much of the policy as is valid, also with an error.
func (m *merged) resolve(id tenant.ID) (*Policy, error) {
	r := resolver{id: id, errorAt: func(key string, cause error) error {
		set := key // becomes the list or mapping that holds the key, if that was set whole
		for m.origins[set].layer == nil {
			set = set[:strings.LastIndexAny(set, ".[")]
		}
		return m.origins[set].layer.errorAt(key, cause)
	}}
	p := r.policy(&m.policy)
	// A twin's selector must stay within the tenant's own VMs.
	for key, worker := range sorted(p.VMs.WorkerLabels) {
		if own, both := p.VMs.Labels[key]; r.err == nil && both && own != worker {
			r.err = fmt.Errorf("vms.labels and vms.workerLabels give %q different values: %q and %q", key, own, worker)
		}
	}
	return p, r.err
}
