package policy

import (
	"encoding/json"
	"fmt"

	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// BuiltInSource is the Source of a Setting that nobody has set.
const BuiltInSource = "built in"

// NoValue is shown for a key that is not set.
const NoValue = "<none>"

// A Setting is one key of a tenant's policy.
type Setting struct {
	Key string `json:"key"`
	// Value has its templates rendered. It is null for a key that is not set, or was removed.
	Value  json.RawMessage `json:"value"`
	Source string          `json:"source"`
}

// Text returns the value as JSON, or NoValue.
func (s Setting) Text() string {
	if len(s.Value) == 0 || string(s.Value) == "null" {
		return NoValue
	}
	return string(s.Value)
}

// Describe returns each key of a tenant's policy with its source, sorted by key.
func (s *Settings) Describe(id tenant.ID) ([]Setting, error) {
	m, err := s.merge(id)
	if err != nil {
		return nil, err
	}
	if _, err := m.resolve(id); err != nil {
		return nil, err
	}
	var settings []Setting
	for key, origin := range sorted(m.origins) {
		value, err := json.Marshal(origin.value.Interface())
		if err != nil {
			return nil, err
		}
		settings = append(settings, Setting{Key: key, Value: value, Source: origin.layer.source})
	}
	return settings, nil
}

// maxFaults keeps one fault in the defaults from being repeated for every override.
const maxFaults = 20

// Faults returns the first errors that show only once the layers are merged. It tries each tenant that an
// override or TenantPolicy names, and an example for the defaults and for each namespace glob.
func (s *Settings) Faults() []error {
	ids := map[string]tenant.ID{exampleTenant.String(): exampleTenant}
	addExample := func(o *v1alpha1.Override) {
		if id, err := tenant.ParseID(Example(o).String()); err == nil {
			ids[id.String()] = id
		}
	}
	for i := range s.File.Overrides {
		addExample(&s.File.Overrides[i])
	}
	for i := range s.Objects {
		addExample(&s.Objects[i].Spec)
	}
	var faults []error
	for _, id := range sorted(ids) {
		if _, err := s.Policy(id); err != nil {
			faults = append(faults, fmt.Errorf("the tenant %s would be refused: %w", id, err))
		}
		if len(faults) == maxFaults {
			break
		}
	}
	return faults
}
