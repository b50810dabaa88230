package infra

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/config"
	"github.com/kvfleet/kvfleet/pkg/internal/feed"
	"github.com/kvfleet/kvfleet/pkg/internal/kube"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
	"github.com/kvfleet/kvfleet/pkg/tenant"
	"github.com/kvfleet/kvfleet/providers/clusterapi"
	"github.com/kvfleet/kvfleet/providers/kubeconfig"
)

// secret is any Secret. Most announce nothing, but any may be a Cluster's kubeconfig.
type secret struct {
	key     table.Key
	version string
	listing *Listing
}

// Scope says which tenants are to be served.
type Scope struct {
	// Namespaces is empty for all.
	Namespaces []string
	// Selector is matched against the labels of the Cluster or Secret. It is applied here and not by
	// the API server, to which a Cluster that stops matching looks deleted.
	Selector labels.Selector
}

// Covers reports whether the namespace is watched.
func (s Scope) Covers(namespace string) bool {
	return len(s.Namespaces) == 0 || slices.Contains(s.Namespaces, namespace)
}

// Directory merges what the two providers find.
type Directory struct {
	feed.Feeds
	Scope
	Config *config.Config
	// Client reaches the management cluster.
	Client   client.WithWatch
	clusters *table.Table[Listing]
	secrets  *table.Table[secret]
}

// Both tables index their listings by infra ID, by the infra ID's namespace and by kubeconfig Secret.
var (
	clusterIndex = table.NewIndex(listingTerms)
	secretIndex  = table.NewIndex(func(s *secret) []string { return listingTerms(s.listing) })
)

func listingTerms(l *Listing) []string {
	if l == nil {
		return nil
	}
	return []string{l.InfraID.String(), l.InfraID.Namespace, secretTerm(l.Secret())}
}

func secretTerm(key table.Key) string { return "secret:" + key.String() }

// +kubebuilder:rbac:groups="",resources=secrets,verbs=list;watch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters,verbs=list;watch

// NewDirectory watches the management cluster once it is started. Cluster API may be installed later.
func NewDirectory(c client.WithWatch, scope Scope, settings *config.Config) *Directory {
	d := &Directory{Scope: scope, Config: settings, Client: c, clusters: table.New(clusterIndex), secrets: table.New(secretIndex)}
	clusters := feed.Source{Name: "clusters", Client: c, Lists: clusterLists(), Optional: apierrors.IsNotFound}
	secrets := feed.Source{Name: "secrets", Client: c, Lists: []client.ObjectList{kube.MetadataList(kube.SecretKind)}}
	d.Feeds = slices.Concat(
		feed.New(clusters, scope.Namespaces, d.clusters, d.readCluster),
		feed.New(secrets, scope.Namespaces, d.secrets, d.readSecret),
	)
	return d
}

func clusterLists() (lists []client.ObjectList) {
	for _, version := range clusterapi.Versions() {
		lists = append(lists, kube.UnstructuredList(version.WithKind(clusterapi.Kind)))
	}
	return lists
}

func (d *Directory) readCluster(cluster *unstructured.Unstructured) *Listing {
	if announcement, isTenant := clusterapi.Announce(cluster); isTenant {
		return d.list(announcement, cluster)
	}
	return nil
}

func (d *Directory) readSecret(object *metav1.PartialObjectMetadata) *secret {
	s := &secret{key: client.ObjectKeyFromObject(object), version: object.ResourceVersion}
	announcement, isTenant := kubeconfig.Announce(object)
	if name, discovered := d.Config.DiscoveredTenant(object.Namespace, object.Name); discovered && !isTenant {
		announcement.ID.Name, isTenant = name, true
	}
	if isTenant {
		s.listing = d.list(announcement, object)
	}
	return s
}

func (d *Directory) find(term string) []*Listing {
	found := d.clusters.Find(clusterIndex, term)
	for _, s := range d.secrets.Find(secretIndex, term) {
		found = append(found, s.listing)
	}
	return found
}

// Lookup returns the tenant at infra ID, or nil. If the settings lead several tenants there, it is the
// oldest. Of the objects that announce that tenant, a Cluster wins over a Secret, and then the older.
func (d *Directory) Lookup(infraID tenant.ID) *Listing {
	found := d.find(infraID.String())
	if len(found) == 0 {
		return nil
	}
	id := slices.MinFunc(found, byAge).ID
	found = slices.DeleteFunc(found, func(l *Listing) bool { return l.ID != id })
	return slices.MinFunc(found, func(a, b *Listing) int { return cmp.Or(cmp.Compare(a.Object.Kind, b.Object.Kind), byAge(a, b)) })
}

func byAge(a, b *Listing) int {
	return cmp.Or(cmp.Compare(a.created, b.created), cmp.Compare(a.Object.Namespace, b.Object.Namespace), cmp.Compare(a.Object.Name, b.Object.Name))
}

// Namesakes returns the other tenants that the settings lead to a tenant's infra ID.
func (d *Directory) Namesakes(infraID, of tenant.ID) []*Listing {
	return slices.DeleteFunc(d.find(infraID.String()), func(l *Listing) bool { return l.ID == of || l.Excluded })
}

// In returns the tenants whose VMs are in the namespace, sorted by name.
func (d *Directory) In(namespace string) []*Listing { return d.winners(d.find(namespace)) }

// All returns every tenant, sorted by infra ID.
func (d *Directory) All() []*Listing {
	found := d.clusters.All()
	for _, s := range d.secrets.All() {
		if s.listing != nil {
			found = append(found, s.listing)
		}
	}
	return d.winners(found)
}

func (d *Directory) winners(found []*Listing) []*Listing {
	found = slices.DeleteFunc(found, func(l *Listing) bool { return d.Lookup(l.InfraID) != l })
	slices.SortFunc(found, func(a, b *Listing) int {
		return cmp.Or(cmp.Compare(a.InfraID.Namespace, b.InfraID.Namespace), cmp.Compare(a.InfraID.Name, b.InfraID.Name))
	})
	return found
}

// SecretVersion returns the resourceVersion of the tenant's kubeconfig Secret, or "" if there is none.
func (d *Directory) SecretVersion(l *Listing) string {
	if s := d.secrets.Get(l.Secret()); s != nil {
		return s.version
	}
	return ""
}

// Subscribe calls changed for each infra ID whose listing or kubeconfig may have changed.
func (d *Directory) Subscribe(ctx context.Context, changed func(infraID tenant.ID)) {
	notify := func(listings ...*Listing) {
		for _, l := range listings {
			if l != nil {
				changed(l.InfraID)
			}
		}
	}
	d.clusters.Subscribe(ctx, func(before, after *Listing) { notify(before, after) })
	d.secrets.Subscribe(ctx, func(before, after *secret) {
		for _, s := range []*secret{before, after} {
			if s != nil {
				notify(append(d.find(secretTerm(s.key)), s.listing)...)
			}
		}
	})
}

// +kubebuilder:rbac:groups="",resources=secrets,verbs=get

// Kubeconfig reads the tenant's kubeconfig live. It returns no data and no error if the Secret lacks the key.
func (d *Directory) Kubeconfig(ctx context.Context, l *Listing) ([]byte, error) {
	var secret corev1.Secret
	if err := d.Client.Get(ctx, l.Secret(), &secret); err != nil {
		return nil, err
	}
	return secret.Data[l.SecretKey], nil
}
