package policy

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// A Setting is one key of a tenant's policy.
type Setting struct {
	Key string `json:"key"`
	// Value has its templates rendered. It is null for a key that is not set, or was removed.
	Value  json.RawMessage `json:"value"`
	Source string          `json:"source"`
}

// Describe returns each key of a tenant's policy with its source, sorted by key.
func (s *Settings) Describe(id tenant.ID) (settings []Setting, err error) {
	m := merge(s.layers(id)...)
	if _, err := m.resolve(id); err != nil {
		return nil, err
	}
	for key, set := range sorted(m.origins) {
		value, err := json.Marshal(set.value.Interface())
		if err != nil {
			return nil, err
		}
		settings = append(settings, Setting{Key: key, Value: value, Source: set.layer.source})
	}
	return settings, nil
}

// NoValue is shown for a key that is not set.
const NoValue = "<none>"

// Text returns the value as JSON, or NoValue.
func (s Setting) Text() string {
	if len(s.Value) == 0 || string(s.Value) == "null" {
		return NoValue
	}
	return string(s.Value)
}

// Faults returns what shows only once the layers are put together, as far as the file names tenants.
// An example stands for the others, under the defaults and under each namespace override.
func (s *Settings) Faults() (faults []error) {
	ids := map[string]tenant.ID{exampleTenant.String(): exampleTenant}
	for _, o := range s.File.Overrides {
		if id, err := tenant.ParseID(Example(&o).String()); err == nil {
			ids[id.String()] = id
		}
	}
	for _, id := range sorted(ids) {
		if _, err := s.Policy(id); err != nil {
			faults = append(faults, fmt.Errorf("the tenant %s would be refused: %w", id, err))
		}
	}
	return faults
}

// globClass captures the first character of a class such as [a-z].
var globClass = regexp.MustCompile(`\[(.)[^\]]*\]`)

// Example returns the tenant that a checked override names, or makes one up from its namespace glob.
func Example(o *v1alpha1.Override) tenant.ID {
	if o.Namespace == nil {
		id, _ := tenant.ParseID(*o.Tenant)
		return id
	}
	namespace := strings.NewReplacer("*", "example", "?", "x").Replace(globClass.ReplaceAllString(*o.Namespace, "$1"))
	return tenant.ID{Namespace: namespace, Name: exampleTenant.Name}
}
