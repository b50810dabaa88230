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

// Source says which objects announce tenants. It sets either AnnounceSecret, or the other two fields.
type Source struct {
	// Kinds are the versions of one custom resource, best first. It may be installed late, or never.
	Kinds []schema.GroupVersionKind
	// Announce returns the tenant that an object of that resource stands for, if any.
	Announce func(*unstructured.Unstructured) (tenant.Announcement, bool)
	// AnnounceSecret does the same for the metadata of a Secret.
	AnnounceSecret func(metav1.Object) (tenant.Announcement, bool)
}

// Entry is a tenant as one object announces it. It is never changed.
type Entry struct {
	*tenant.Announcement
	Location
	// Excluded says that Options.Selector does not match. The selector is not left to the API server,
	// to which an object that stops matching looks deleted.
	Excluded bool

	announced *announced
}

// Location says where a tenant is looked for.
type Location struct {
	// Name is the cluster's name, and its namespace decides the shard. The default is the tenant's ID.
	Name tenant.ID
	// Secret and Key locate the kubeconfig. The defaults are those of the Announcement.
	Secret types.NamespacedName
	Key    string
	// Server, if set, replaces the kubeconfig's URL. The certificate must still be for the kubeconfig's.
	Server string
	// Invalid, if set, says why the tenant cannot be engaged.
	Invalid string
}

// announced is an Announcement with what ranks it among others of the same tenant.
type announced struct {
	tenant.Announcement
	source  int
	created int64
}

func newAnnounced(a tenant.Announcement, source int, object metav1.Object) *announced {
	delete(a.Annotations, corev1.LastAppliedConfigAnnotation) // kubectl leaves a copy of a Secret's data there
	return &announced{Announcement: a, source: source, created: object.GetCreationTimestamp().Unix()}
}

func (o Options) locate(a *announced) *Entry {
	entry := &Entry{
		Announcement: &a.Announcement, announced: a,
		Location: Location{Name: a.ID, Secret: types.NamespacedName{Namespace: a.ID.Namespace, Name: a.SecretName}, Key: a.SecretKey},
		Excluded: o.Selector != nil && !o.Selector.Matches(labels.Set(a.Labels)),
	}
	if _, err := tenant.ParseID(a.ID.String()); err != nil {
		entry.Invalid = err.Error()
	} else if o.Locate != nil {
		o.Locate(a.ID, &entry.Location)
	}
	return entry
}

func byAge(a, b *Entry) int {
	return cmp.Or(
		cmp.Compare(a.announced.created, b.announced.created),
		cmp.Compare(a.Object.Namespace, b.Object.Namespace), cmp.Compare(a.Object.Name, b.Object.Name),
	)
}
