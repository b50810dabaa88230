// Package provider is the multicluster-runtime Provider behind providers/clusterapi and
// providers/kubeconfig. Those say which objects stand for a tenant, and this package does the rest:
//
//	Cluster or Secret -> shard gate -> check the kubeconfig -> connect and sync -> engage
//
// Cluster names are "namespace/name". A kubeconfig is treated as untrusted data: one that would run
// a program, read a file or weaken TLS is refused. A changed kubeconfig is connected and synced before
// the old connection is dropped, and if it is bad, the old one stays.
//
// The program needs to list and watch the objects that stand for tenants, and to get, list and watch Secrets.
package provider

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/log"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/pacer"
	"github.com/kvfleet/kvfleet/pkg/shard"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// retriesPerSecond paces later attempts apart from the first, so that a thousand dead tenants neither delay a
// new one nor take so much CPU for handshakes that the Leases expire.
const retriesPerSecond = 100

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
	// Busy, if set, reports whether the program has work that is more urgent than connecting. Meanwhile 20 tenants
	// a second get their first connection, and not 200, which delays none by more than 3 s. It must not block.
	Busy func() bool
	// ClusterOptions apply to each ordinary cluster. Its scheme is the manager's, unless they set one.
	ClusterOptions []cluster.Option

	// NameOfSecret, if set, lets the kubeconfig provider find tenants in Secrets that have no label.
	NameOfSecret func(namespace, secret string) (tenant string, isTenant bool)
	// Locate, if set, may change where a tenant is looked for. See Directory.Relocate.
	Locate func(tenant.ID, *Location)
	// NewConnector, if set, replaces the ordinary cluster. It is called when the replica starts to serve
	// a tenant, and ctx ends when the replica stops serving it. It must not block.
	NewConnector func(ctx context.Context, discovered *DiscoveredTenant, control Control) Connector
}

// newConnectPacer paces the first connection to each tenant. With a limit on the number of attempts under way
// instead, tenants that hang or are far away would delay the others. It yields only briefly, because a tenant's
// changes are missed until it is connected.
func (o Options) newConnectPacer() *pacer.Pacer {
	// busy is also true during a handover, since nobody serves a shard between its release and its acquisition.
	busy := func() bool { return o.Busy != nil && o.Busy() || o.Gate != nil && o.Gate.InHandover() }
	return pacer.New(pacer.Options{PerSecond: 200, AtOnce: 1, Busy: busy, YieldFor: 3 * time.Second})
}

// Provider implements multicluster.Provider and multicluster.ProviderRunnable.
type Provider struct {
	options      Options
	sources      []Source
	directory    *Directory
	connects     *pacer.Pacer
	retryLimiter *rate.Limiter
	// watched holds the kinds that the manager's controllers watch or index in ordinary clusters.
	watched sync.Map

	mu sync.RWMutex
	// ctx and manager are nil until Start.
	ctx       context.Context
	manager   multicluster.Aware
	accessors map[tenant.ID]*clusterAccessor
	indexes   []fieldIndex
}

type fieldIndex struct {
	object  client.Object
	field   string
	extract client.IndexerFunc
}

// New returns a Provider of the tenants that source finds.
func New(source Source, options Options) *Provider {
	return &Provider{
		options:      options,
		sources:      []Source{source},
		accessors:    map[tenant.ID]*clusterAccessor{},
		connects:     options.newConnectPacer(),
		retryLimiter: rate.NewLimiter(retriesPerSecond, retriesPerSecond),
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
		p.options.Client, err = kube.NewClient(local.GetConfig())
		if err != nil {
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
			for _, discovered := range p.directory.All() {
				if gate.Of(discovered.Name.Namespace) == owned {
					p.update(discovered.Name)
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
	accessor := p.accessors[id]
	p.mu.RUnlock()
	if accessor == nil {
		return nil, multicluster.ErrClusterNotFound
	}
	conn := accessor.engaged.Load()
	if conn == nil || conn.Context().Err() != nil {
		return nil, multicluster.ErrClusterNotFound
	}
	return conn.Connection, nil
}

// IndexField adds the index to the cache of each cluster, those that are engaged later included.
func (p *Provider) IndexField(
	ctx context.Context, object client.Object, field string, extract client.IndexerFunc,
) (err error) {
	// An index starts an informer, and each watch of an engagement waits for all of the cluster's informers.
	p.recordWatchedKind(object)
	var engaged []*connection
	p.mu.Lock()
	p.indexes = append(p.indexes, fieldIndex{object, field, extract})
	for _, accessor := range p.accessors {
		if conn := accessor.engaged.Load(); conn != nil {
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
	conn.indexMu.Lock()
	defer conn.indexMu.Unlock()
	p.mu.RLock()
	missing := p.indexes[conn.indexCount:]
	p.mu.RUnlock()
	for _, index := range missing {
		if err := conn.GetFieldIndexer().IndexField(ctx, index.object, index.field, index.extract); err != nil {
			return err
		}
		conn.indexCount++
	}
	return nil
}

// update starts, wakes or stops the accessor of a cluster name, according to the directory and the gate.
func (p *Provider) update(name tenant.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	discovered, parent := p.directory.Lookup(name), p.lifetime(name.Namespace)
	wanted := discovered != nil && !discovered.Excluded && parent != nil
	if accessor := p.accessors[name]; accessor != nil {
		if wanted && accessor.parent == parent && accessor.id == discovered.ID {
			accessor.Wake()
			return
		}
		accessor.stop()
		delete(p.accessors, name)
	}
	if wanted {
		p.accessors[name] = startAccessor(parent, p, discovered)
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

func (p *Provider) remove(accessor *clusterAccessor) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.accessors[accessor.name] == accessor {
		delete(p.accessors, accessor.name)
	}
}
