package provider

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/feed"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Directory lists the tenants that a Provider finds, whether they are connected or not.
type Directory struct {
	options Options
	sources []Source
	feeds   feed.Feeds
	secrets *store.Store[secret]
	// entries has a row for each object that announces a tenant. locating keeps its writers in order.
	entries  *store.Store[Entry]
	locating sync.Mutex
}

// secret is any Secret. Most announce nothing, but any may hold a tenant's kubeconfig.
type secret struct {
	key       store.Key
	version   string
	announced *announced
}

var (
	byName      = store.NewIndex(func(e *Entry) []string { return []string{e.Name.String()} })
	byNamespace = store.NewIndex(func(e *Entry) []string { return []string{e.Name.Namespace} })
	bySecret    = store.NewIndex(func(e *Entry) []string { return []string{e.Secret.String()} })
)

// +kubebuilder:rbac:groups="",resources=secrets,verbs=list;watch

func newDirectory(options Options, sources []Source) *Directory {
	d := &Directory{options: options, sources: sources, secrets: store.New[secret](), entries: store.New(byName, byNamespace, bySecret)}
	for rank, source := range sources {
		if len(source.Kinds) == 0 {
			continue
		}
		objects := store.New[announced]()
		objects.Subscribe(context.Background(), d.replace)
		from := feed.Source{Name: kube.Resource(source.Kinds[0].Kind), Client: options.Client, Lists: source.lists(), Optional: apierrors.IsNotFound}
		d.feeds = append(d.feeds, feed.New(from, options.Namespaces, objects, func(object *unstructured.Unstructured) *announced {
			if announcement, isTenant := source.Announce(object); isTenant {
				return newAnnounced(announcement, rank, object)
			}
			return nil
		})...)
	}
	d.secrets.Subscribe(context.Background(), func(before, after *secret) {
		d.replace(cmp.Or(before, &secret{}).announced, cmp.Or(after, &secret{}).announced)
	})
	from := feed.Source{Name: "secrets", Client: options.Client, Lists: []client.ObjectList{kube.MetadataList(kube.SecretKind)}}
	d.feeds = append(d.feeds, feed.New(from, options.Namespaces, d.secrets, d.readSecret)...)
	return d
}

func (s Source) lists() (lists []client.ObjectList) {
	for _, kind := range s.Kinds {
		lists = append(lists, kube.UnstructuredList(kind))
	}
	return lists
}

func (d *Directory) readSecret(object *metav1.PartialObjectMetadata) *secret {
	s := &secret{key: client.ObjectKeyFromObject(object), version: object.ResourceVersion}
	for rank, source := range d.sources {
		if source.AnnounceSecret == nil || s.announced != nil {
			continue
		}
		if announcement, isTenant := source.AnnounceSecret(object); isTenant {
			s.announced = newAnnounced(announcement, rank, object)
		}
	}
	return s
}

// replace follows a change of one object. Either state may be nil.
func (d *Directory) replace(before, after *announced) {
	d.locating.Lock()
	defer d.locating.Unlock()
	if after != nil {
		d.entries.Set(after.key(), store.Entry[Entry]{Value: d.options.locate(after)})
	} else if before != nil {
		d.entries.Set(before.key(), store.Entry[Entry]{})
	}
}

func (a *announced) key() store.Key {
	return store.Key{Namespace: a.Object.Namespace, Name: a.Object.Kind + "/" + a.Object.Name}
}

// Relocate calls Options.Locate again for every tenant. Only those whose Location changes are touched.
func (d *Directory) Relocate() {
	d.locating.Lock()
	defer d.locating.Unlock()
	for _, entry := range d.entries.All() {
		d.entries.Set(entry.announced.key(), store.Entry[Entry]{Value: d.options.locate(entry.announced)})
	}
}

// Start runs the watches until ctx ends. A Provider that is started does so itself.
func (d *Directory) Start(ctx context.Context) error { return d.feeds.Start(ctx) }

// Synced waits until the tenants were listed after since, which may be zero, or until that fails.
func (d *Directory) Synced(ctx context.Context, since time.Time) error {
	return d.feeds.Wait(ctx, since)
}

// Ready returns an error unless the list of tenants is current. It suits a readiness probe.
func (d *Directory) Ready() error { return d.feeds.Ready() }

// Lookup returns the tenant with this cluster name, or nil. If Options.Locate gives the name to several,
// it is the oldest. Of the objects that announce that tenant, the earlier Source wins, then the older.
func (d *Directory) Lookup(name tenant.ID) *Entry {
	found := d.entries.Find(byName, name.String())
	if len(found) == 0 {
		return nil
	}
	id := slices.MinFunc(found, byAge).ID
	found = slices.DeleteFunc(found, func(e *Entry) bool { return e.ID != id })
	return slices.MinFunc(found, func(a, b *Entry) int { return cmp.Or(cmp.Compare(a.announced.source, b.announced.source), byAge(a, b)) })
}

// Namesakes returns the other tenants that Options.Locate gives the entry's cluster name.
func (d *Directory) Namesakes(of *Entry) []*Entry {
	return slices.DeleteFunc(d.entries.Find(byName, of.Name.String()), func(e *Entry) bool { return e.ID == of.ID || e.Excluded })
}

// In returns the tenants whose cluster name is in the namespace, sorted by it.
func (d *Directory) In(namespace string) []*Entry {
	return d.winners(d.entries.Find(byNamespace, namespace))
}

// All returns every tenant, sorted by cluster name.
func (d *Directory) All() []*Entry { return d.winners(d.entries.All()) }

func (d *Directory) winners(found []*Entry) []*Entry {
	found = slices.DeleteFunc(found, func(e *Entry) bool { return d.Lookup(e.Name) != e })
	slices.SortFunc(found, func(a, b *Entry) int {
		return cmp.Or(cmp.Compare(a.Name.Namespace, b.Name.Namespace), cmp.Compare(a.Name.Name, b.Name.Name))
	})
	return found
}

// Subscribe calls changed, until ctx ends, with each cluster name whose Entry or kubeconfig may have
// changed. It must not block.
func (d *Directory) Subscribe(ctx context.Context, changed func(name tenant.ID)) {
	d.entries.Subscribe(ctx, store.Both(func(e *Entry) { changed(e.Name) }))
	d.secrets.Subscribe(ctx, func(before, after *secret) {
		for _, entry := range d.entries.Find(bySecret, cmp.Or(after, before).key.String()) {
			changed(entry.Name)
		}
	})
}

// secretVersion returns the resourceVersion of the tenant's kubeconfig Secret, or "" if there is none.
func (d *Directory) secretVersion(entry *Entry) string {
	return cmp.Or(d.secrets.Get(entry.Secret), &secret{}).version
}
