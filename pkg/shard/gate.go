// Package shard divides namespaces among the replicas of a program. A provider that is given a Gate
// connects only to the tenants of the shards that its replica holds, so its memory shrinks
// with each replica that is added.
//
// Each shard is a Lease under client-go's leader election. Election alone does not balance, so each
// replica also keeps a membership Lease, and competes only for the shards that an even split gives it.
// The program needs to get, list, create, update and delete Leases in the Gate's namespace.
package shard

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"

	"github.com/kvfleet/kvfleet/internal/leases"
	"github.com/kvfleet/kvfleet/internal/metrics"
)

const (
	defaultShards = 16
	// pollPeriod is how often a wait looks at the state of the Gate. It causes no request.
	pollPeriod = 10 * time.Millisecond
	// syncRetryPeriod is how often Options.Synced is called while it fails.
	syncRetryPeriod = 250 * time.Millisecond
)

// Options configure a Gate. Name and Namespace are required.
type Options struct {
	// Name starts the names of the Leases. Replicas with the same Name share the shards.
	Name string
	// Namespace holds the Leases, in the manager's own cluster.
	Namespace string
	// Replica names this process in the Leases. The default is the host name.
	Replica string
	// Shards is the number of shards. The default is 16.
	Shards int
	// DryRun serves every shard and takes no Lease.
	DryRun bool
	// Synced, if set, must return nil before a shard is served. It waits until the caches that all
	// shards share were listed after since, which is when the replica was last frozen or cut off.
	Synced func(ctx context.Context, since time.Time) error
	// Preload, if set, loads what only one shard needs, and keeps it until ctx ends. It must return when
	// ctx ends. It is called after Synced, twice: when the shard is assigned to this replica, so that the
	// old owner can go on serving it meanwhile, and again when it has been taken. The second call should
	// return at once if the first has loaded everything. The shard is served after the second.
	Preload func(ctx context.Context, shard int)
	// Annotations, if set, returns the annotations of the replica's membership Lease. It is called at least
	// every second and must not block. A change is written at once.
	Annotations func() map[string]string
}

// Gate takes, keeps and gives up this replica's shards.
type Gate struct {
	options Options
	layout  leases.Layout
	client  coordinationclient.LeaseInterface
	// identity names this process in the Leases.
	identity string
	shards   []shardState

	// member is the membership Lease as last written. It belongs to rebalance.
	member            *coordinationv1.Lease
	observed          atomic.Pointer[observedLeases]
	rebalanceRequests chan struct{}
	// leaving says that the replica is shutting down, and is to be assigned no shard.
	leaving atomic.Bool
	// inHandover is the last result of anyShardIsMoving.
	inHandover atomic.Bool
	// lastLapse is when the replica last found that it had been frozen or cut off.
	lastLapse atomic.Pointer[time.Time]

	mu          sync.Mutex
	subscribers []func(*Ownership)
}

// New returns a Gate that holds no shard until its manager runs.
func New(options Options) *Gate {
	layout := leases.Layout{Instance: options.Name, Count: cmp.Or(options.Shards, defaultShards)}
	g := &Gate{
		options:           options,
		layout:            layout,
		shards:            make([]shardState, max(0, layout.Count)),
		rebalanceRequests: make(chan struct{}, 1),
	}
	g.lastLapse.Store(&time.Time{})
	g.observed.Store(&observedLeases{})
	return g
}

// SetupWithManager has the manager run the Gate. A provider calls it for the Gate in its Options, and
// further calls do nothing.
func (g *Gate) SetupWithManager(_ context.Context, mgr mcmanager.Manager) error {
	if g.client != nil {
		return nil
	}
	if g.options.Name == "" || g.options.Namespace == "" || g.layout.Count < 1 {
		return errors.New("a shard gate needs a name, a namespace and at least one shard")
	}
	client, err := leases.NewClient(mgr.GetLocalManager().GetConfig())
	if err != nil {
		return err
	}
	replica := g.options.Replica
	if replica == "" {
		replica, err = os.Hostname()
		if err != nil {
			return err
		}
	}
	g.setUp(client, replica)
	metrics.Shards.Set(float64(g.layout.Count))
	return mgr.GetLocalManager().Add(manager.RunnableFunc(g.run))
}

func (g *Gate) setUp(client coordinationclient.LeasesGetter, replica string) {
	g.client = client.Leases(g.options.Namespace)
	// The suffix tells apart two processes with one name, such as a container and its restart.
	g.identity = replica + "_" + rand.Text()[:8]
	for index := range g.shards {
		lock := &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: g.options.Namespace, Name: g.layout.Name(leases.Ownership, index)},
			Labels:     g.layout.Labels(leases.Ownership, index),
			Client:     client,
			LockConfig: resourcelock.ResourceLockConfig{Identity: g.identity},
		}
		g.shards[index].elector = &elector{Interface: lock, index: index, serve: g.serve, onLapse: g.recordLapse}
	}
}

// Of returns this replica's Ownership of the namespace's shard, or nil if it has none.
func (g *Gate) Of(namespace string) *Ownership { return g.shards[g.layout.Of(namespace)].serving() }

// Subscribe calls taken for each shard that the replica holds now or takes later. taken must not block.
func (g *Gate) Subscribe(taken func(*Ownership)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.subscribers = append(g.subscribers, taken)
	for index := range g.shards {
		if owned := g.shards[index].serving(); owned != nil {
			taken(owned)
		}
	}
}

// run returns when ctx has ended and every shard is drained and released. It fails only if the very
// first Lease cannot be written, which is a mistake in the set-up.
func (g *Gate) run(ctx context.Context) error {
	ctx = logr.NewContext(ctx, ctrllog.FromContext(ctx)) // the global logger, if the manager's context has none
	if !g.waitUntilSynced(ctx) {
		return nil
	}
	if g.options.DryRun {
		g.serveWithoutLeases(ctx)
		return nil
	}
	err := g.rebalance(ctx)
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err) {
		return fmt.Errorf("write a Lease in the namespace %s: %w", g.options.Namespace, err)
	}
	var electors sync.WaitGroup
	for index := range g.shards {
		electors.Go(func() { g.shards[index].elector.run(ctx) })
	}
	g.keepBalanced(ctx)

	// The last rebalance may have asked for shards after the end of ctx told the electors to stop.
	for index := range g.shards {
		g.shards[index].elector.stop()
	}
	electors.Wait()
	cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), leases.RequestTimeout)
	defer cancel()
	_ = g.client.Delete(cleanup, g.memberName(), metav1.DeleteOptions{}) // if this fails, the Lease expires
	return nil
}

func (g *Gate) serveWithoutLeases(ctx context.Context) {
	for index := range g.shards {
		owned := newOwnership(ctx, index, time.Time{})
		go func() {
			if g.load(owned.ctx, owned.Index) {
				g.open(owned)
			}
		}()
	}
}

func (g *Gate) recordLapse() { g.lastLapse.Store(new(time.Now())) }

// serve opens a shard whose Lease has been acquired, once that is safe, and returns when the Ownership ends.
func (g *Gate) serve(owned *Ownership) {
	ctx := owned.Context()
	if !g.waitForOtherShardCounts(ctx) || !g.load(owned.ctx, owned.Index) {
		return
	}
	log := logr.FromContextOrDiscard(ctx).WithValues("shard", owned.Index)
	log.Info("Serving a shard")
	metrics.ShardsOwned.Inc()
	g.open(owned)
	<-ctx.Done()
	metrics.ShardsOwned.Dec()
	log.Info("No longer serving a shard")
}

// waitForOtherShardCounts waits for a new list of the Leases in which no replica with another shard count
// holds a shard. Each replica acquires its Lease first and lists second, so of two replicas with different
// counts at least one sees the other. It returns false if ctx ends first.
func (g *Gate) waitForOtherShardCounts(ctx context.Context) bool {
	return wait.PollUntilContextCancel(ctx, rebalancePeriod, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, leases.RequestTimeout)
		defer cancel()
		observed, err := g.observeLeases(ctx) // not through rebalance, which may be busy with other requests
		return err == nil && !observed.hasOtherShardCount(g.layout.Count), nil
	}) == nil
}

// load waits for Options.Synced, and then for Options.Preload. It returns false if ctx ends first.
func (g *Gate) load(ctx context.Context, index int) bool {
	if g.waitUntilSynced(ctx) && g.options.Preload != nil {
		g.options.Preload(ctx, index)
	}
	return ctx.Err() == nil
}

func (g *Gate) open(owned *Ownership) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if owned.ctx.Err() != nil { // a newer Ownership of the shard may be open already
		return
	}
	g.shards[owned.Index].served.Store(owned)
	for _, taken := range g.subscribers {
		taken(owned)
	}
}

// waitUntilSynced returns false if ctx ends first.
func (g *Gate) waitUntilSynced(ctx context.Context) bool {
	if g.options.Synced == nil {
		return true
	}
	return wait.PollUntilContextCancel(ctx, syncRetryPeriod, true, func(ctx context.Context) (bool, error) {
		return g.options.Synced(ctx, *g.lastLapse.Load()) == nil, nil // the watches log their own failures
	}) == nil
}
