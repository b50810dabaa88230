package policy

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/policy/yamldoc"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Object is the spec of a TenantPolicy that is in force.
type Object struct {
	Name       string            `json:"name"`
	UID        types.UID         `json:"uid"`
	Generation int64             `json:"generation"`
	Spec       v1alpha1.Override `json:"spec"`
}

// Source names the object for people.
func (o Object) Source() string { return "TenantPolicy " + o.Name }

// ParseSpec reads and checks the JSON of a TenantPolicy's spec. It does not rely on the CRD's schema,
// which cannot check everything and may be of another version.
func ParseSpec(data []byte) (v1alpha1.Override, error) {
	document, err := yamldoc.ParseOne("", data)
	if err != nil {
		return v1alpha1.Override{}, err
	}
	return decodeSpec(document, yamldoc.Direct)
}

func decodeSpec(node yamldoc.Node, reader yamldoc.Reader) (spec v1alpha1.Override, err error) {
	positions, err := yamldoc.Decode(node, reader, &spec)
	if err != nil {
		return spec, err
	}
	id := exampleTenant
	if spec.Tenant != nil {
		id, _ = tenant.ParseID(*spec.Tenant) // checkOverride reports an invalid one
	}
	return spec, checkOverride(&spec, id, positions.ErrorAt)
}

// CheckObjectKeys refuses an unknown key at the top of a TenantPolicy, such as a policy that is not
// indented under spec.
func CheckObjectKeys(keys []string) error {
	for _, key := range keys {
		if !slices.Contains([]string{"apiVersion", "kind", "metadata", "spec", "status"}, key) {
			return fmt.Errorf("unknown key %.80q beside spec", key)
		}
	}
	return nil
}
