// Package shard divides namespaces among the replicas of a program. A provider that is given a Gate
// connects only to the tenants of the shards that its replica holds, so memory divides too.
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
	"slices"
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

const defaultShards = 16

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
	// Prepare, if set, is called after Synced for each shard that is taken, which is served once it
	// returns. It can load what only that shard needs, and must return if the Ownership ends.
	Prepare func(*Ownership)
	// Annotations, if set, returns the annotations of the replica's membership Lease. It is called every
	// second and must not block. A change is written at once.
	Annotations func() map[string]string
}

// Gate takes, keeps and gives up this replica's shards.
type Gate struct {
	options  Options
	layout   leases.Layout
	client   coordinationclient.LeaseInterface
	identity string
	electors []*elector
	member   *coordinationv1.Lease
	// lapse is when the replica last found that it had been frozen or cut off.
	lapse  atomic.Pointer[time.Time]
	roster atomic.Pointer[roster]
	// owned has, for each shard, the Ownership that was served last.
	owned []atomic.Pointer[Ownership]

	mu          sync.Mutex
	subscribers []func(*Ownership)
}

// New returns a Gate that holds no shard until its manager runs.
func New(options Options) *Gate {
	layout := leases.Layout{Instance: options.Name, Count: cmp.Or(options.Shards, defaultShards)}
	g := &Gate{options: options, layout: layout, owned: make([]atomic.Pointer[Ownership], max(0, layout.Count))}
	g.lapse.Store(&time.Time{})
	g.roster.Store(&roster{})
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
		if replica, err = os.Hostname(); err != nil {
			return err
		}
	}
	// Two processes with one name, such as a container and its restart, must not pass for one.
	g.client, g.identity = client.Leases(g.options.Namespace), replica+"_"+rand.Text()[:8]
	for index := range g.layout.Count {
		g.electors = append(g.electors, &elector{index: index, serve: g.serve, onLapse: g.noteLapse, Interface: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: g.options.Namespace, Name: g.layout.Name(leases.Ownership, index)},
			Labels:     g.layout.Labels(leases.Ownership, index),
			Client:     client,
			LockConfig: resourcelock.ResourceLockConfig{Identity: g.identity},
		}})
	}
	metrics.Shards.Set(float64(g.layout.Count))
	return mgr.GetLocalManager().Add(manager.RunnableFunc(g.run))
}

// Of returns this replica's Ownership of the namespace's shard, or nil if it has none.
func (g *Gate) Of(namespace string) *Ownership {
	if owned := g.owned[g.layout.Of(namespace)].Load(); owned != nil && owned.ctx.Err() == nil {
		return owned
	}
	return nil
}

// Subscribe calls taken for each shard that the replica holds now or takes later. It must not block.
func (g *Gate) Subscribe(taken func(*Ownership)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.subscribers = append(g.subscribers, taken)
	for i := range g.owned {
		if owned := g.owned[i].Load(); owned != nil && owned.ctx.Err() == nil {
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
		for index := range g.layout.Count {
			owned := newOwnership(ctx, index, time.Time{})
			go func() { g.prepare(owned); g.open(owned) }()
		}
		return nil
	}
	if err := g.balance(ctx); apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsInvalid(err) {
		return fmt.Errorf("write a Lease in the namespace %s: %w", g.options.Namespace, err)
	}
	var running sync.WaitGroup
	for _, e := range g.electors {
		running.Go(func() { e.run(ctx) })
	}
	log, failing := logr.FromContextOrDiscard(ctx), false
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := g.balance(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			log.Error(err, "Cannot reach the Leases")
		} else if err == nil && failing {
			log.Info("Reached the Leases again")
		}
		failing = err != nil
	}, time.Second)

	// The last balance may have asked for shards after the electors were told to stop.
	for _, e := range g.electors {
		e.want(false, true)
	}
	running.Wait()
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), leases.RequestTimeout)
	defer cancel()
	_ = g.client.Delete(leaving, g.memberName(), metav1.DeleteOptions{}) // failing that, it expires
	return nil
}

func (g *Gate) noteLapse() { g.lapse.Store(new(time.Now())) }

// serve opens a shard once that is safe. Holding the Lease first and listing the others second means
// that of two replicas with different shard counts, at least one sees the other.
func (g *Gate) serve(owned *Ownership) {
	ctx, began := owned.Context(), time.Now()
	alone := func(context.Context) (bool, error) {
		now := g.roster.Load()
		otherCount := func(l leases.Lease) bool { return l.Role == leases.Ownership && l.Count != g.layout.Count }
		return now.asked.After(began) && !slices.ContainsFunc(now.live, otherCount), nil
	}
	if wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, alone) != nil || !g.waitUntilSynced(ctx) || !g.prepare(owned) {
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

// prepare reports whether the Ownership has lasted.
func (g *Gate) prepare(owned *Ownership) bool {
	if g.options.Prepare != nil {
		g.options.Prepare(owned)
	}
	return owned.ctx.Err() == nil
}

func (g *Gate) open(owned *Ownership) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if owned.ctx.Err() != nil { // a newer Ownership of the shard may be open already
		return
	}
	g.owned[owned.Index].Store(owned)
	for _, taken := range g.subscribers {
		taken(owned)
	}
}

func (g *Gate) waitUntilSynced(ctx context.Context) bool {
	return g.options.Synced == nil || wait.PollUntilContextCancel(ctx, 250*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		return g.options.Synced(ctx, *g.lapse.Load()) == nil, nil // the watches log their own failures
	}) == nil
}
