package provider

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Source says which objects stand for tenants. It sets either Kinds and FromObject, or FromSecret.
//
// Both functions return nil for an object that is no tenant. Otherwise they set ID, Secret and Key,
// and Paused if it applies. The Provider fills in the rest.
type Source struct {
	// Kinds are the versions of one custom resource, the preferred one first. Its CRD may be installed
	// late, or never.
	Kinds []schema.GroupVersionKind
	// FromObject returns the tenant that an object of that resource stands for.
	FromObject func(*unstructured.Unstructured) *DiscoveredTenant
	// FromSecret returns the tenant that a Secret stands for. It is given only the Secret's metadata.
	FromSecret func(metav1.Object) *DiscoveredTenant
}

// DiscoveredTenant is a tenant as one Cluster or Secret describes it. It must not be modified once
// a Source has returned it.
type DiscoveredTenant struct {
	ID tenant.ID
	// Object is the Cluster or Secret. Events about the tenant are recorded on it.
	Object corev1.ObjectReference
	// Labels and Annotations are those of Object.
	Labels, Annotations map[string]string
	// Paused says that the Cluster is paused. The default Connector disengages such a tenant.
	Paused bool
	// Deleting says that Object has a deletion timestamp.
	Deleting bool
	Location
	// Excluded says that Options.Selector does not match. The selector is not sent to the API server,
	// because an object that stopped matching it would then look deleted.
	Excluded bool

	// sourceIndex and created decide between several objects that describe the same tenant.
	sourceIndex int
	created     int64
	// original is the tenant as it was before Options.Locate changed it.
	original *DiscoveredTenant
}

// Entry is the type of the tenant that Options.NewConnector is given.
//
// Deprecated: Use DiscoveredTenant.
type Entry = DiscoveredTenant

// Location says where a tenant is looked for.
type Location struct {
	// Name is the cluster's name, and its namespace decides the shard. The default is the tenant's ID.
	Name tenant.ID
	// Secret and Key locate the kubeconfig. The defaults come from the Source.
	Secret types.NamespacedName
	Key    string
	// Server, if set, replaces the kubeconfig's URL. The server's certificate must still be valid for
	// the host that the kubeconfig names.
	Server string
	// Invalid, if set, says why the tenant cannot be engaged.
	Invalid string
}

// setObject fills in the fields that come from the metadata of the tenant's Cluster or Secret.
func (t *DiscoveredTenant) setObject(kind schema.GroupVersionKind, object metav1.Object, sourceIndex int) {
	t.Object = corev1.ObjectReference{Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID()}
	t.Object.SetGroupVersionKind(kind)
	t.Labels, t.Annotations = object.GetLabels(), object.GetAnnotations()
	// kubectl leaves a copy of a Secret's data in this annotation.
	delete(t.Annotations, corev1.LastAppliedConfigAnnotation)
	t.Name, t.Deleting = t.ID, object.GetDeletionTimestamp() != nil
	t.sourceIndex, t.created = sourceIndex, object.GetCreationTimestamp().Unix()
}

// locate returns a copy of a tenant to which Selector and Locate have been applied.
func (o Options) locate(original *DiscoveredTenant) *DiscoveredTenant {
	located := *original
	located.original = original
	located.Excluded = o.Selector != nil && !o.Selector.Matches(labels.Set(original.Labels))
	if _, err := tenant.ParseID(original.ID.String()); err != nil {
		located.Invalid = err.Error()
	} else if o.Locate != nil {
		o.Locate(original.ID, &located.Location)
	}
	return &located
}

// byAge sorts the tenant whose object is older first.
func byAge(a, b *DiscoveredTenant) int {
	return cmp.Or(
		cmp.Compare(a.created, b.created),
		cmp.Compare(a.Object.Namespace, b.Object.Namespace),
		cmp.Compare(a.Object.Name, b.Object.Name),
	)
}

// bySourceAndAge sorts the tenant of the earlier Source first, and then the older one.
func bySourceAndAge(a, b *DiscoveredTenant) int {
	return cmp.Or(cmp.Compare(a.sourceIndex, b.sourceIndex), byAge(a, b))
}
