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

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Directory lists the tenants that a Provider has discovered, whether they are connected or not.
type Directory struct {
	options    Options
	sources    []Source
	reflectors reflector.Group
	secrets    *store.Store[secret]
	// tenants has an entry for each Cluster or Secret that stands for a tenant.
	tenants *store.Store[DiscoveredTenant]
	// writeMu serializes the writes to tenants, so that Relocate cannot bring back a deleted one.
	writeMu sync.Mutex
}

// secret is what is cached of every Secret, since any of them may hold a tenant's kubeconfig.
type secret struct {
	key     store.Key
	version string
	// tenant is nil unless the Secret itself stands for a tenant.
	tenant *DiscoveredTenant
}

var (
	byName      = store.NewIndex(func(t *DiscoveredTenant) []string { return []string{t.Name.String()} })
	byNamespace = store.NewIndex(func(t *DiscoveredTenant) []string { return []string{t.Name.Namespace} })
	bySecret    = store.NewIndex(func(t *DiscoveredTenant) []string { return []string{t.Secret.String()} })
)

// +kubebuilder:rbac:groups="",resources=secrets,verbs=list;watch

func newDirectory(options Options, sources []Source) *Directory {
	d := &Directory{
		options: options,
		sources: sources,
		secrets: store.New[secret](),
		tenants: store.New(byName, byNamespace, bySecret),
	}
	for index, source := range sources {
		if len(source.Kinds) > 0 {
			d.watchCustomResource(source, index)
		}
	}
	d.watchSecrets()
	return d
}

func (d *Directory) watchCustomResource(source Source, sourceIndex int) {
	objects := store.New[DiscoveredTenant]()
	objects.Subscribe(context.Background(), d.objectChanged)
	resource := reflector.Resource{
		Name:     kube.Resource(source.Kinds[0].Kind),
		Client:   d.options.Client,
		Lists:    source.emptyLists(),
		Optional: apierrors.IsNotFound,
	}
	transform := func(object *unstructured.Unstructured) *DiscoveredTenant {
		found := source.FromObject(object)
		if found != nil {
			found.setObject(object.GroupVersionKind(), object, sourceIndex)
		}
		return found
	}
	d.reflectors = append(d.reflectors, reflector.NewGroup(resource, d.options.Namespaces, objects, transform)...)
}

func (d *Directory) watchSecrets() {
	d.secrets.Subscribe(context.Background(), func(before, after *secret) {
		d.objectChanged(cmp.Or(before, &secret{}).tenant, cmp.Or(after, &secret{}).tenant)
	})
	resource := reflector.Resource{
		Name:   "secrets",
		Client: d.options.Client,
		Lists:  []client.ObjectList{kube.MetadataList(kube.SecretKind)},
	}
	d.reflectors = append(d.reflectors, reflector.NewGroup(resource, d.options.Namespaces, d.secrets, d.readSecret)...)
}

func (s Source) emptyLists() (lists []client.ObjectList) {
	for _, kind := range s.Kinds {
		lists = append(lists, kube.UnstructuredList(kind))
	}
	return lists
}

func (d *Directory) readSecret(object *metav1.PartialObjectMetadata) *secret {
	cached := &secret{key: client.ObjectKeyFromObject(object), version: object.ResourceVersion}
	for index, source := range d.sources {
		if source.FromSecret == nil {
			continue
		}
		if found := source.FromSecret(object); found != nil {
			found.setObject(kube.SecretKind, object, index)
			cached.tenant = found
			break
		}
	}
	return cached
}

// objectChanged updates the tenant of one Cluster or Secret. Either argument may be nil.
func (d *Directory) objectChanged(before, after *DiscoveredTenant) {
	d.writeMu.Lock()
	defer d.writeMu.Unlock()
	if after != nil {
		d.tenants.Set(after.key(), store.Entry[DiscoveredTenant]{Value: d.options.locate(after)})
	} else if before != nil {
		d.tenants.Set(before.key(), store.Entry[DiscoveredTenant]{})
	}
}

func (t *DiscoveredTenant) key() store.Key {
	return store.Key{Namespace: t.Object.Namespace, Name: t.Object.Kind + "/" + t.Object.Name}
}

// Relocate calls Options.Locate again for every tenant. Subscribers hear only of those whose Location changes.
func (d *Directory) Relocate() {
	d.writeMu.Lock()
	defer d.writeMu.Unlock()
	for _, t := range d.tenants.All() {
		d.tenants.Set(t.key(), store.Entry[DiscoveredTenant]{Value: d.options.locate(t.original)})
	}
}

// Start runs the watches until ctx ends. Provider.Start calls it.
func (d *Directory) Start(ctx context.Context) error { return d.reflectors.Start(ctx) }

// Synced waits until the tenants have been listed after since, which may be zero, or until a list fails.
func (d *Directory) Synced(ctx context.Context, since time.Time) error {
	return d.reflectors.Wait(ctx, since)
}

// Ready returns an error unless the list of tenants is current. It suits a readiness probe.
func (d *Directory) Ready() error { return d.reflectors.Ready() }

// Lookup returns the tenant with this cluster name, or nil. If Options.Locate gives the name to several
// tenants, the oldest has it. If several objects describe that tenant, the one of the earlier Source
// counts, and then the older one.
func (d *Directory) Lookup(name tenant.ID) *DiscoveredTenant {
	found := d.tenants.Find(byName, name.String())
	if len(found) == 0 {
		return nil
	}
	oldest := slices.MinFunc(found, byAge).ID
	found = slices.DeleteFunc(found, func(t *DiscoveredTenant) bool { return t.ID != oldest })
	return slices.MinFunc(found, bySourceAndAge)
}

// Namesakes returns the other tenants to which Options.Locate gives the same cluster name.
func (d *Directory) Namesakes(of *DiscoveredTenant) []*DiscoveredTenant {
	found := d.tenants.Find(byName, of.Name.String())
	return slices.DeleteFunc(found, func(t *DiscoveredTenant) bool { return t.ID == of.ID || t.Excluded })
}

// In returns the tenants whose cluster name is in the namespace, sorted by that name.
func (d *Directory) In(namespace string) []*DiscoveredTenant {
	return d.deduplicate(d.tenants.Find(byNamespace, namespace))
}

// All returns every tenant, sorted by cluster name.
func (d *Directory) All() []*DiscoveredTenant { return d.deduplicate(d.tenants.All()) }

// deduplicate keeps, for each cluster name, the tenant that Lookup returns, and sorts them by name.
func (d *Directory) deduplicate(found []*DiscoveredTenant) []*DiscoveredTenant {
	found = slices.DeleteFunc(found, func(t *DiscoveredTenant) bool { return d.Lookup(t.Name) != t })
	slices.SortFunc(found, func(a, b *DiscoveredTenant) int {
		return cmp.Or(cmp.Compare(a.Name.Namespace, b.Name.Namespace), cmp.Compare(a.Name.Name, b.Name.Name))
	})
	return found
}

// Subscribe calls changed with the cluster name of each tenant that may have changed, or whose kubeconfig
// may have, until ctx ends. changed must not block.
func (d *Directory) Subscribe(ctx context.Context, changed func(name tenant.ID)) {
	d.tenants.Subscribe(ctx, store.Both(func(t *DiscoveredTenant) { changed(t.Name) }))
	d.secrets.Subscribe(ctx, func(before, after *secret) {
		for _, t := range d.tenants.Find(bySecret, cmp.Or(after, before).key.String()) {
			changed(t.Name)
		}
	})
}

// secretVersion returns the resourceVersion of the tenant's kubeconfig Secret, or "" if there is none.
func (d *Directory) secretVersion(t *DiscoveredTenant) string {
	return cmp.Or(d.secrets.Get(t.Secret), &secret{}).version
}
