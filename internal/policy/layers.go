package policy

import (
	"fmt"
	"maps"
	"reflect"
	"strings"

	"github.com/kvfleet/kvfleet/internal/policy/yamldoc"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// A layer is a part of a policy, such as the file's defaults or one override.
type layer struct {
	policy *v1alpha1.Policy
	// source names the layer for people.
	source string
	// key and positions locate the layer in the config file. They are empty for a layer from elsewhere.
	key       string
	positions yamldoc.Positions
}

func (l *layer) errorAt(key string, cause error) error {
	if l.positions.File == "" {
		return fmt.Errorf("%s: %s: %w", l.source, key, cause)
	}
	return l.positions.ErrorAt(yamldoc.Join(l.key, key), cause)
}

// merged is the result of applying layers in order.
type merged struct {
	policy v1alpha1.Policy
	// origins has an entry for each dotted key of the policy.
	origins map[string]origin
}

// origin is the value of a key, and the last layer that set it.
type origin struct {
	layer *layer
	value reflect.Value
}

func merge(layers ...layer) *merged {
	m := &merged{origins: map[string]origin{}}
	for _, l := range layers {
		m.apply("", reflect.ValueOf(&m.policy).Elem(), reflect.ValueOf(l.policy.DeepCopy()).Elem(), &l)
	}
	return m
}

// apply copies into target what a layer sets at one key. It uses reflection, so a new key needs no code here.
func (m *merged) apply(key string, target, value reflect.Value, from *layer) {
	switch {
	case value.Kind() == reflect.Struct:
		for field, fieldValue := range value.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			m.apply(yamldoc.Join(key, name), target.FieldByIndex(field.Index), fieldValue, from)
		}
	case value.IsNil():
		if from.policy == builtIn.policy { // so that Describe lists the keys that no layer sets
			m.origins[key] = origin{from, value}
		}
	case value.Kind() == reflect.Map && value.Type().Elem().Kind() == reflect.Pointer:
		m.applyEntries(key, target, value, from)
	default:
		target.Set(value)
		m.origins[key] = origin{from, value}
	}
}

// applyEntries merges annotations, labels or classes by key. A null entry is kept for the resolver, since
// in a class it removes one of the tenant's annotations or labels.
func (m *merged) applyEntries(key string, target, entries reflect.Value, from *layer) {
	if target.IsNil() {
		target.Set(reflect.MakeMap(target.Type()))
	}
	areClasses := entries.Type().Elem() == reflect.TypeFor[*v1alpha1.Class]()
	for name, entry := range entries.Seq2() {
		entryKey := yamldoc.Join(key, name.String())
		delete(m.origins, key) // the entries are listed in place of the map
		m.origins[entryKey] = origin{from, entry}
		if areClasses {
			entry = m.applyClass(entryKey, target.MapIndex(name), entry, from)
		}
		target.SetMapIndex(name, entry)
	}
}

// applyClass returns the inherited class with the keys that a layer sets, or nil if the layer removes it.
func (m *merged) applyClass(key string, inherited, class reflect.Value, from *layer) reflect.Value {
	exists := inherited.IsValid() && !inherited.IsNil()
	if class.IsNil() {
		if exists {
			maps.DeleteFunc(m.origins, func(other string, _ origin) bool { return strings.HasPrefix(other, key+".") })
		}
		return class
	}
	if !exists {
		inherited = reflect.ValueOf(&v1alpha1.Class{})
	}
	m.origins[key] = origin{from, reflect.ValueOf("served")}
	m.apply(key, inherited.Elem(), class.Elem(), from)
	return inherited
}

func (m *merged) resolve(id tenant.ID) (*Policy, error) {
	r := newResolver(id, m.errorAt)
	p := r.policy(&m.policy)
	if r.err != nil {
		return nil, r.err
	}
	// A twin's selector must stay within the tenant's own VMs.
	for key, workerValue := range sorted(p.VMs.WorkerLabels) {
		if value, inBoth := p.VMs.Labels[key]; inBoth && value != workerValue {
			return nil, fmt.Errorf(
				"vms.labels and vms.workerLabels give %q different values: %q and %q", key, value, workerValue)
		}
	}
	return p, nil
}

// errorAt names the layer that set a key, or that set the list or map around it.
func (m *merged) errorAt(key string, cause error) error {
	for set := key; set != ""; set = yamldoc.Parent(set) {
		if origin, found := m.origins[set]; found {
			return origin.layer.errorAt(key, cause)
		}
	}
	return fmt.Errorf("%s, with all overrides merged: %w", key, cause)
}
