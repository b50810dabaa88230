// Package tenant defines how a tenant cluster is identified.
package tenant

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// ID identifies a tenant. It is never a UID, because a move or a restore changes UIDs.
type ID struct {
	Namespace string
	Name      string
}

// String returns "namespace/name".
func (id ID) String() string { return id.Namespace + "/" + id.Name }

// ParseID reads "namespace/name".
func ParseID(text string) (ID, error) {
	namespace, name, _ := strings.Cut(text, "/")
	validNamespace := len(validation.IsDNS1123Label(namespace)) == 0
	validName := name != "" && len(validation.IsValidLabelValue(name)) == 0
	if !validNamespace || !validName {
		return ID{}, fmt.Errorf(
			"%q is not a tenant: want NAMESPACE/NAME, with a name that is a valid label value", text)
	}
	return ID{Namespace: namespace, Name: name}, nil
}
