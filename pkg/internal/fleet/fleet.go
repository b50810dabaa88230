// Package fleet is kvfleet's multicluster-runtime Provider. It connects to the tenants of the shards
// that the replica holds, and engages each once it is synced and may be served.
//
// The shard is checked before connecting, so memory divides among replicas. A tenant is synced
// before it is engaged, because Engage runs under a lock that all tenants share.
package fleet

import (
	"context"
	"errors"
	"strings"
	"sync"

	"golang.org/x/time/rate"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/infra"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/shard"
	"github.com/kvfleet/kvfleet/pkg/internal/status"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// joinsPerSecond spreads the first connections of a start or a takeover of shards. It is a rate and
// not a number at a time, so that tenants that hang hold up nobody. Reconnections have a rate of their
// own, so that a thousand dead tenants neither delay a new one nor starve the Leases with handshakes.
const joinsPerSecond, redialsPerSecond = 200, 100

// Fleet implements multicluster.Provider and multicluster.ProviderRunnable.
type Fleet struct {
	installation   desired.Installation
	layout         shard.Layout
	directory      *infra.Directory
	infra          *infra.Cache
	joins, redials *rate.Limiter
	started        chan struct{}
	manager        multicluster.Aware

	mu      sync.RWMutex
	terms   map[int]*shard.Term
	members map[tenant.ID]*member
	// waiting are the members whose takeover waits for a neighbour.
	waiting map[*member]struct{}
}

// New returns a Fleet that holds no shard yet.
func New(installation desired.Installation, layout shard.Layout, directory *infra.Directory, cache *infra.Cache) *Fleet {
	return &Fleet{
		installation: installation, layout: layout, directory: directory, infra: cache,
		joins: rate.NewLimiter(joinsPerSecond, joinsPerSecond/2), redials: rate.NewLimiter(redialsPerSecond, redialsPerSecond),
		started: make(chan struct{}),
		terms:   map[int]*shard.Term{}, members: map[tenant.ID]*member{}, waiting: map[*member]struct{}{},
	}
}

// Name returns the cluster name under which the tenant at infra ID is engaged.
func Name(infraID tenant.ID) multicluster.ClusterName {
	return multicluster.ClusterName(infraID.String())
}

// InfraID is the reverse of Name.
func InfraID(name multicluster.ClusterName) tenant.ID {
	namespace, rest, _ := strings.Cut(string(name), "/")
	return tenant.ID{Namespace: namespace, Name: rest}
}

// Start is called by the Manager, with itself.
func (f *Fleet) Start(ctx context.Context, manager multicluster.Aware) error {
	f.manager = manager
	f.directory.Subscribe(ctx, f.update)
	close(f.started)
	return nil
}

// Get returns the *remote.Connection of an engaged tenant. multicluster.ErrClusterNotFound means that
// the tenant is unknown for now, never that it is empty.
func (f *Fleet) Get(_ context.Context, name multicluster.ClusterName) (cluster.Cluster, error) {
	if m := f.member(InfraID(name)); m != nil {
		if conn := m.engaged.Load(); conn != nil && conn.Err() == nil {
			return conn, nil
		}
	}
	return nil, multicluster.ErrClusterNotFound
}

// IndexField always fails: the caches of tenants have their indexes built in.
func (f *Fleet) IndexField(context.Context, client.Object, string, client.IndexerFunc) error {
	return errors.ErrUnsupported
}

// Serve looks after the tenants of a shard until the term ends.
func (f *Fleet) Serve(term *shard.Term) {
	select {
	case <-f.started:
	case <-term.Context().Done():
		return
	}
	f.mu.Lock()
	if term.Context().Err() == nil { // or it could displace its successor
		f.terms[term.Index] = term
	}
	f.mu.Unlock()
	for _, listing := range f.directory.All() {
		if f.layout.Of(listing.InfraID.Namespace) == term.Index {
			f.update(listing.InfraID)
		}
	}
}

// Term returns the term in which the replica serves the namespace, or nil.
func (f *Fleet) Term(namespace string) *shard.Term {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.term(namespace)
}

func (f *Fleet) term(namespace string) *shard.Term {
	if term := f.terms[f.layout.Of(namespace)]; term != nil && term.Context().Err() == nil {
		return term
	}
	return nil
}

// Rows returns the status of the tenants of a term, or of all if term is nil, by infra ID.
func (f *Fleet) Rows(term *shard.Term) map[tenant.ID]status.Tenant {
	f.mu.RLock()
	defer f.mu.RUnlock()
	rows := map[tenant.ID]status.Tenant{}
	for infraID, m := range f.members {
		if term == nil || m.term == term {
			rows[infraID] = *m.row.Load()
			for _, l := range f.directory.Namesakes(infraID, m.id) {
				rows[l.ID] = status.Tenant{
					ID: l.ID.String(), State: status.Refused, Reason: names.InvalidTenant, Object: l.Object, Since: rows[infraID].Since,
					Message: "an older tenant of the same name has its VMs in the namespace " + infraID.Namespace,
				}
			}
		}
	}
	return rows
}

func (f *Fleet) member(infraID tenant.ID) *member {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.members[infraID]
}

// update starts, wakes or stops the member at infra ID, as the directory and the shards now say.
func (f *Fleet) update(infraID tenant.ID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	listing, term, m := f.directory.Lookup(infraID), f.term(infraID.Namespace), f.members[infraID]
	wanted := listing != nil && !listing.Excluded && term != nil
	if m != nil && (!wanted || m.term != term || m.id != listing.ID) {
		m.stop()
		delete(f.members, infraID)
		m = nil
	}
	switch {
	case m != nil:
		m.wake()
	case wanted:
		f.members[infraID] = startMember(f, term, listing)
	}
}

func (f *Fleet) remove(m *member) {
	f.mu.Lock()
	if f.members[m.infraID] == m {
		delete(f.members, m.infraID)
	}
	delete(f.waiting, m)
	f.mu.Unlock()
	f.wakeNeighbours(m)
}
