package infra

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/config"
	"github.com/kvfleet/kvfleet/pkg/internal/kube"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
	"github.com/kvfleet/kvfleet/pkg/tenant"
	"github.com/kvfleet/kvfleet/providers/clusterapi"
	"github.com/kvfleet/kvfleet/providers/kubeconfig"
)

// Listing is a tenant's announcement, with the operator's settings applied to it.
type Listing struct {
	tenant.Announcement
	// Home is the tenant's name with the namespace of its VMs. It is the ID, unless the settings put
	// the VMs elsewhere. Twins, shards and queues go by it.
	Home   tenant.ID
	Policy *policy.Policy
	// Invalid says why the tenant cannot be served. Policy may then be nil.
	Invalid string
	// Excluded tenants do not match --cluster-selector.
	Excluded bool
	// Takeover is the value of the annotation of that name.
	Takeover string
	created  int64
}

// Secret is the table key of the tenant's kubeconfig.
func (l *Listing) Secret() table.Key { return table.Key{Namespace: l.ID.Namespace, Name: l.SecretName} }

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
	Feeds
	Scope
	Config *config.Config
	// Client reaches the management cluster.
	Client   client.WithWatch
	clusters *table.Table[Listing]
	secrets  *table.Table[secret]
}

// Both tables index their listings by home, by the home's namespace and by kubeconfig Secret.
var (
	clusterIndex = table.NewIndex(listingTerms)
	secretIndex  = table.NewIndex(func(s *secret) []string { return listingTerms(s.listing) })
)

func listingTerms(l *Listing) []string {
	if l == nil {
		return nil
	}
	return []string{l.Home.String(), l.Home.Namespace, secretTerm(l.Secret())}
}

func secretTerm(key table.Key) string { return "secret:" + key.String() }

// +kubebuilder:rbac:groups="",resources=secrets,verbs=list;watch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters,verbs=list;watch

// NewDirectory watches the management cluster once it is started. Cluster API may be installed later.
func NewDirectory(c client.WithWatch, scope Scope, settings *config.Config) *Directory {
	d := &Directory{Scope: scope, Config: settings, Client: c, clusters: table.New(clusterIndex), secrets: table.New(secretIndex)}
	clusters := source{name: "clusters", client: c, lists: clusterLists(), optional: apierrors.IsNotFound}
	secrets := source{name: "secrets", client: c, lists: []client.ObjectList{kube.MetadataList(kube.SecretKind)}}
	d.Feeds = slices.Concat(
		newFeeds(clusters, scope.Namespaces, d.clusters, d.readCluster),
		newFeeds(secrets, scope.Namespaces, d.secrets, d.readSecret),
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

func (d *Directory) list(a tenant.Announcement, object metav1.Object) *Listing {
	l := &Listing{
		Announcement: a, Home: a.ID, Takeover: a.Annotations[names.TakeoverAnnotation],
		Excluded: d.Selector != nil && !d.Selector.Matches(labels.Set(a.Labels)), created: object.GetCreationTimestamp().Unix(),
	}
	l.Labels, l.Annotations = nil, nil // kubectl leaves a copy of a Secret's data in an annotation
	var err error
	if _, err = tenant.ParseID(a.ID.String()); err == nil {
		l.Policy, err = d.Config.Policy(a.ID)
	}
	if err != nil {
		l.Invalid = err.Error()
		return l
	}
	l.SecretName, l.SecretKey = cmp.Or(l.Policy.Kubeconfig.SecretName, a.SecretName), cmp.Or(l.Policy.Kubeconfig.SecretKey, a.SecretKey)
	if l.Home.Namespace = l.Policy.VMs.Namespace; !d.Covers(l.Home.Namespace) {
		l.Invalid = fmt.Sprintf("its VMs are in the namespace %s, which --namespaces leaves out", l.Home.Namespace)
	}
	return l
}

func (d *Directory) find(term string) []*Listing {
	found := d.clusters.Find(clusterIndex, term)
	for _, s := range d.secrets.Find(secretIndex, term) {
		found = append(found, s.listing)
	}
	return found
}

// Lookup returns the tenant at home, or nil. Where several objects announce one, a Cluster wins
// over a Secret, and then the older over the younger.
func (d *Directory) Lookup(home tenant.ID) *Listing {
	found := d.find(home.String())
	if len(found) == 0 {
		return nil
	}
	return slices.MinFunc(found, func(a, b *Listing) int {
		return cmp.Or(cmp.Compare(a.Object.Kind, b.Object.Kind), cmp.Compare(a.created, b.created),
			cmp.Compare(a.Object.Namespace, b.Object.Namespace), cmp.Compare(a.Object.Name, b.Object.Name))
	})
}

// In returns the tenants whose VMs are in the namespace, sorted by name.
func (d *Directory) In(namespace string) []*Listing { return d.winners(d.find(namespace)) }

// All returns every tenant, sorted by home.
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
	found = slices.DeleteFunc(found, func(l *Listing) bool { return d.Lookup(l.Home) != l })
	slices.SortFunc(found, func(a, b *Listing) int {
		return cmp.Or(cmp.Compare(a.Home.Namespace, b.Home.Namespace), cmp.Compare(a.Home.Name, b.Home.Name))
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

// Subscribe calls changed for each home whose listing or kubeconfig may have changed.
func (d *Directory) Subscribe(ctx context.Context, changed func(home tenant.ID)) {
	notify := func(listings ...*Listing) {
		for _, l := range listings {
			if l != nil {
				changed(l.Home)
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

// Departed stands in for the listing of a tenant that nothing announces any more, from what one of
// its twins remembers. It returns nil if that tenant is not one that this installation would see.
func (d *Directory) Departed(twin *corev1.Service) *Listing {
	origin, isTwin := names.OriginOf(twin)
	id, err := tenant.ParseID(cmp.Or(twin.Annotations[names.TenantAnnotation], origin.Home.String()))
	if !isTwin || err != nil || !d.Covers(id.Namespace) {
		return nil
	}
	l := d.list(tenant.Announcement{ID: id, Object: corev1.ObjectReference{Kind: twin.Annotations[names.FoundByAnnotation]}}, twin)
	if l.Excluded = false; l.Invalid != "" || l.Home != origin.Home {
		return nil
	}
	return l
}

// Frozen reports whether nothing at all may be written for the tenant.
func (l *Listing) Frozen() bool {
	return l.Excluded || l.Paused || l.Takeover == names.HandBack || l.Invalid != ""
}

// OptedIn reports whether the operator has agreed to a takeover from cloud-provider-kubevirt.
func (l *Listing) OptedIn() bool {
	return l.Takeover == names.OptIn || l.Takeover == "" && l.Policy != nil && l.Policy.Takeover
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
