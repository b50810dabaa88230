// Package provider is the multicluster-runtime Provider behind providers/clusterapi and
// providers/kubeconfig. Those say which objects announce a tenant, and this package does the rest:
//
//	Cluster or Secret -> shard gate -> check the kubeconfig -> connect and sync -> engage
//
// Cluster names are "namespace/name". A kubeconfig is taken for data from outside: one that would run
// a program, read a file or weaken TLS is refused. A changed kubeconfig is connected and synced before
// the old connection is dropped, and if it is bad, the old one stays.
//
// The program needs to list and watch what announces tenants, and to get, list and watch Secrets.
package provider

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/log"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/pkg/shard"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// First connections are spread by a rate and not by a number at a time, so that tenants that hang hold
// up nobody. Reconnections have a rate of their own, so that a thousand dead tenants neither delay a
// new one nor starve the Leases with handshakes.
const joinsPerSecond, redialsPerSecond = 200, 100

// Options configure a Provider. The zero value finds the tenants of every namespace in the manager's
// own cluster, and engages each as an ordinary controller-runtime cluster.
type Options struct {
	// Namespaces are the only ones to look in, unless empty.
	Namespaces []string
	// Selector, if set, must match the labels of a tenant's Cluster or Secret.
	Selector labels.Selector
	// Client reads the Clusters and Secrets, if they are not in the manager's own cluster.
	Client client.WithWatch
	// Gate, if set, limits the replica to the tenants of its shards. It is asked before connecting.
	Gate *shard.Gate
	// ClusterOptions apply to each ordinary cluster. Its scheme is the manager's, unless they set one.
	ClusterOptions []cluster.Option

	// NameOfSecret, if set, lets the kubeconfig provider find tenants in Secrets that have no label.
	NameOfSecret func(namespace, secret string) (tenant string, isTenant bool)
	// Locate, if set, may change where a tenant is looked for. See Directory.Relocate.
	Locate func(tenant.ID, *Location)
	// NewConnector, if set, replaces the ordinary cluster. It is called when the replica takes a tenant
	// on, and ctx ends when the replica lets go of it. It must not block.
	NewConnector func(ctx context.Context, entry *DiscoveredTenant, control Control) Connector
}

// Provider implements multicluster.Provider and multicluster.ProviderRunnable.
type Provider struct {
	options        Options
	sources        []Source
	directory      *Directory
	joins, redials *rate.Limiter
	// watched holds the kinds that the manager's controllers watch or index in ordinary clusters.
	watched sync.Map

	mu sync.RWMutex
	// ctx and manager are nil until Start.
	ctx     context.Context
	manager multicluster.Aware
	keepers map[tenant.ID]*keeper
	indexes []fieldIndex
}

type fieldIndex struct {
	object  client.Object
	field   string
	extract client.IndexerFunc
}

// New returns a Provider of the tenants that source announces.
func New(source Source, options Options) *Provider {
	return &Provider{
		options: options, sources: []Source{source}, keepers: map[tenant.ID]*keeper{},
		joins: rate.NewLimiter(joinsPerSecond, joinsPerSecond/2), redials: rate.NewLimiter(redialsPerSecond, redialsPerSecond),
	}
}

// Merge returns one Provider of the tenants of several, with the Options of the first. A tenant that
// more than one of them finds is one cluster, with the kubeconfig of the earliest in the list.
func Merge(first *Provider, others ...*Provider) *Provider {
	merged := New(Source{}, first.options)
	merged.sources = slices.Clone(first.sources)
	for _, other := range others {
		merged.sources = append(merged.sources, other.sources...)
	}
	return merged
}

// SetupWithManager must be called before the manager starts.
func (p *Provider) SetupWithManager(ctx context.Context, mgr mcmanager.Manager) (err error) {
	local := mgr.GetLocalManager()
	if p.options.Client == nil {
		if p.options.Client, err = kube.NewClient(local.GetConfig()); err != nil {
			return err
		}
	}
	withScheme := func(o *cluster.Options) { o.Scheme = local.GetScheme() }
	p.options.ClusterOptions = append([]cluster.Option{withScheme}, p.options.ClusterOptions...)
	p.Directory()
	if p.options.Gate == nil {
		return nil
	}
	return p.options.Gate.SetupWithManager(ctx, mgr)
}

// Directory returns the list of all tenants, in any shard. It needs Options.Client or SetupWithManager.
func (p *Provider) Directory() *Directory {
	if p.directory == nil {
		p.directory = newDirectory(p.options, p.sources)
	}
	return p.directory
}

// Start is called by the manager. It returns when ctx has ended.
func (p *Provider) Start(ctx context.Context, manager multicluster.Aware) error {
	if p.directory == nil {
		return errors.New("the provider is started before its SetupWithManager was called")
	}
	ctx = log.IntoContext(ctx, log.FromContext(ctx)) // the global logger, if the manager's context has none
	p.mu.Lock()
	p.ctx, p.manager = ctx, manager
	p.mu.Unlock()
	p.directory.Subscribe(ctx, p.update)
	if gate := p.options.Gate; gate != nil {
		gate.Subscribe(func(owned *shard.Ownership) {
			for _, entry := range p.directory.All() {
				if gate.Of(entry.Name.Namespace) == owned {
					p.update(entry.Name)
				}
			}
		})
	}
	return p.directory.Start(ctx)
}

// Get returns an engaged cluster. multicluster.ErrClusterNotFound means that the tenant is unknown for
// now, or another replica's, and never that it is empty.
func (p *Provider) Get(_ context.Context, name multicluster.ClusterName) (cluster.Cluster, error) {
	id, _ := tenant.ParseID(string(name)) // no tenant has the zero ID
	p.mu.RLock()
	k := p.keepers[id]
	p.mu.RUnlock()
	if k != nil {
		if conn := k.engaged.Load(); conn != nil && conn.Context().Err() == nil {
			return conn.Connection, nil
		}
	}
	return nil, multicluster.ErrClusterNotFound
}

// IndexField adds the index to the cache of each cluster, those that are engaged later included.
func (p *Provider) IndexField(ctx context.Context, object client.Object, field string, extract client.IndexerFunc) (err error) {
	// An index starts an informer, and each watch of an engagement waits for all of the cluster's informers.
	p.noteWatched(object)
	var engaged []*connection
	p.mu.Lock()
	p.indexes = append(p.indexes, fieldIndex{object, field, extract})
	for _, k := range p.keepers {
		if conn := k.engaged.Load(); conn != nil {
			engaged = append(engaged, conn)
		}
	}
	p.mu.Unlock()
	for _, conn := range engaged {
		err = errors.Join(err, p.index(ctx, conn))
	}
	return err
}

// index adds the field indexes that the connection lacks.
func (p *Provider) index(ctx context.Context, conn *connection) error {
	conn.indexing.Lock()
	defer conn.indexing.Unlock()
	p.mu.RLock()
	missing := p.indexes[conn.indexed:]
	p.mu.RUnlock()
	for _, index := range missing {
		if err := conn.GetFieldIndexer().IndexField(ctx, index.object, index.field, index.extract); err != nil {
			return err
		}
		conn.indexed++
	}
	return nil
}

// update starts, wakes or stops the keeper of a cluster name, as the directory and the gate now say.
func (p *Provider) update(name tenant.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	entry, within, k := p.directory.Lookup(name), p.lifetime(name.Namespace), p.keepers[name]
	wanted := entry != nil && !entry.Excluded && within != nil
	if k != nil && (!wanted || k.within != within || k.id != entry.ID) {
		k.stop()
		delete(p.keepers, name)
		k = nil
	}
	switch {
	case k != nil:
		k.Wake()
	case wanted:
		p.keepers[name] = startKeeper(within, p, entry)
	}
}

// lifetime returns a context that lasts while the replica serves the namespace, or nil if it does not.
func (p *Provider) lifetime(namespace string) context.Context {
	if p.options.Gate == nil {
		return p.ctx
	}
	if owned := p.options.Gate.Of(namespace); owned != nil {
		return owned.Context()
	}
	return nil
}

func (p *Provider) remove(k *keeper) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.keepers[k.name] == k {
		delete(p.keepers, k.name)
	}
}
