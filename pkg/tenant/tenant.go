// Package tenant holds what a provider says about a tenant cluster. It is the contract between the
// packages under providers/ and the controller.
package tenant

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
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
	if len(validation.IsDNS1123Label(namespace)) > 0 || name == "" || len(validation.IsValidLabelValue(name)) > 0 {
		return ID{}, fmt.Errorf("%q is not a tenant: want NAMESPACE/NAME, with a name that is a valid label value", text)
	}
	return ID{Namespace: namespace, Name: name}, nil
}

// Announcement says that a tenant exists. A provider derives it from one object and from nothing
// else, so the same object always gives the same Announcement.
type Announcement struct {
	ID ID
	// Object is the Cluster or Secret that announces the tenant. Events about the tenant go there.
	Object corev1.ObjectReference
	// Labels and Annotations are those of Object.
	Labels, Annotations map[string]string
	// SecretName and SecretKey locate the kubeconfig, in the tenant's namespace.
	SecretName, SecretKey string
	// Paused forbids every write for the tenant.
	Paused bool
}
