package shard

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/kvfleet/kvfleet/internal/leases"
)

// These tests run whole Gates on the virtual clock of testing/synctest, so their times are exact.

const (
	testShards = 6
	// maxGap is how long a shard may go unserved when its next owner was ready for it.
	maxGap = 400 * time.Millisecond
)

// testCluster holds Leases in memory, with an API server's conflicts, and follows who serves each shard.
type testCluster struct {
	t       *testing.T
	running sync.WaitGroup
	// roundTrip is how long a request takes.
	roundTrip time.Duration

	mu      sync.Mutex
	leases  map[string]*coordinationv1.Lease
	version int
	lists   int
	// served has the last Ownership of each shard, endedAt when that ended, and longestGap the longest
	// time from the end of an Ownership to the beginning of the next.
	served     [testShards]*Ownership
	endedAt    [testShards]time.Time
	longestGap time.Duration
}

// testReplica is a Gate, and its connection to a testCluster.
type testReplica struct {
	coordinationclient.LeaseInterface
	*testCluster
	gate     *Gate
	shutDown context.CancelFunc
	cutOff   atomic.Bool
	exited   atomic.Bool
}

func withCluster(t *testing.T, test func(*testCluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &testCluster{t: t, roundTrip: 10 * time.Millisecond, leases: map[string]*coordinationv1.Lease{}}
		t.Cleanup(func() {
			c.running.Wait()
			time.Sleep(time.Minute)
		})
		test(c)
	})
}

// start runs a replica that takes preloadTime to load a shard.
func (c *testCluster) start(preloadTime time.Duration) *testReplica {
	r := &testReplica{testCluster: c}
	var loadedAt sync.Map
	preload := func(ctx context.Context, shard int) {
		at, loading := loadedAt.LoadOrStore(shard, time.Now().Add(preloadTime))
		if !loading {
			context.AfterFunc(ctx, func() { loadedAt.Delete(shard) })
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Until(at.(time.Time))):
		}
	}
	r.gate = New(Options{Name: "test", Namespace: "test", Shards: testShards, Preload: preload})
	r.gate.setUp(r, "replica")
	r.gate.Subscribe(c.taken)
	ctx, shutDown := context.WithCancel(c.t.Context())
	r.shutDown = shutDown
	c.running.Go(func() {
		if err := r.gate.run(r.gate.AfterHandover(ctx)); err != nil {
			c.t.Error(err)
		}
		r.exited.Store(true)
	})
	return r
}

func (c *testCluster) taken(owned *Ownership) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if before := c.served[owned.Index]; before != nil {
		if before.Context().Err() == nil {
			c.t.Errorf("shard %d has two owners", owned.Index)
		}
		c.longestGap = max(c.longestGap, time.Since(c.endedAt[owned.Index]))
	}
	c.served[owned.Index] = owned
	context.AfterFunc(owned.Context(), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.endedAt[owned.Index] = time.Now()
	})
}

func (r *testReplica) shardCount() (count int) {
	synctest.Wait()
	for index := range r.gate.shards {
		if r.gate.shards[index].serving() != nil {
			count++
		}
	}
	return count
}

// request runs handle under the cluster's lock, halfway through a round trip.
func (r *testReplica) request(ctx context.Context, handle func() error) error {
	time.Sleep(r.roundTrip / 2)
	if r.cutOff.Load() || ctx.Err() != nil {
		return errors.New("cut off, or cancelled")
	}
	defer time.Sleep(r.roundTrip / 2)
	r.mu.Lock()
	defer r.mu.Unlock()
	return handle()
}

func (r *testReplica) Leases(string) coordinationclient.LeaseInterface { return r }

func (r *testReplica) Get(ctx context.Context, name string, _ metav1.GetOptions) (*coordinationv1.Lease, error) {
	var found *coordinationv1.Lease
	err := r.request(ctx, func() error {
		found = r.leases[name].DeepCopy()
		if found == nil {
			return apierrors.NewNotFound(coordinationv1.Resource("leases"), name)
		}
		return nil
	})
	return found, err
}

func (r *testReplica) List(ctx context.Context, _ metav1.ListOptions) (*coordinationv1.LeaseList, error) {
	list := &coordinationv1.LeaseList{}
	return list, r.request(ctx, func() error {
		r.lists++
		for _, lease := range r.leases {
			list.Items = append(list.Items, *lease.DeepCopy())
		}
		return nil
	})
}

func (r *testReplica) Create(
	ctx context.Context, lease *coordinationv1.Lease, _ metav1.CreateOptions,
) (*coordinationv1.Lease, error) {
	return r.Update(ctx, lease, metav1.UpdateOptions{})
}

func (r *testReplica) Update(
	ctx context.Context, lease *coordinationv1.Lease, _ metav1.UpdateOptions,
) (*coordinationv1.Lease, error) {
	lease = lease.DeepCopy()
	return lease, r.request(ctx, func() error {
		stored := metav1.ObjectMeta{CreationTimestamp: metav1.Now()}
		if before := r.leases[lease.Name]; before != nil {
			stored = before.ObjectMeta
		}
		if lease.ResourceVersion != stored.ResourceVersion {
			return apierrors.NewConflict(coordinationv1.Resource("leases"), lease.Name, errors.New("outdated"))
		}
		r.version++
		lease.ResourceVersion, lease.CreationTimestamp = strconv.Itoa(r.version), stored.CreationTimestamp
		r.leases[lease.Name] = lease.DeepCopy()
		return nil
	})
}

func (r *testReplica) Delete(ctx context.Context, name string, _ metav1.DeleteOptions) error {
	return r.request(ctx, func() error {
		delete(r.leases, name)
		return nil
	})
}

func (c *testCluster) locked(read func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	read()
}

func TestARollingRestartLeavesNoShardWaitingForItsNextOwner(t *testing.T) {
	withCluster(t, func(c *testCluster) {
		const preloadTime = 3 * time.Second
		replicas := []*testReplica{c.start(preloadTime)}
		time.Sleep(10 * time.Second)
		replicas = append(replicas, c.start(preloadTime))
		for range 3 {
			time.Sleep(10 * time.Second)
			replicas = append(replicas, c.start(preloadTime))
			time.Sleep(700 * time.Millisecond) // the new replica is still preloading its first shards
			old := replicas[0]
			replicas = replicas[1:]
			old.shutDown()
			time.Sleep(7 * time.Second)
			if !old.exited.Load() || replicas[0].shardCount() != 3 || replicas[1].shardCount() != 3 {
				t.Fatalf("exited: %v; the others serve %d and %d shards",
					old.exited.Load(), replicas[0].shardCount(), replicas[1].shardCount())
			}
		}
		c.locked(func() {
			if c.longestGap == 0 || c.longestGap > maxGap {
				t.Errorf("a shard went unserved for %v", c.longestGap)
			}
		})
	})
}

// A shard goes unserved while it is released, listed, acquired and listed again. The list that finds it released
// may have to wait for an earlier one, for the pause between them, and for a renewal of the membership.
func TestAHandoverOnASlowServerTakesFewRoundTrips(t *testing.T) {
	const roundTrip = 200 * time.Millisecond
	for delay := time.Duration(0); delay < renewPeriod; delay += 70 * time.Millisecond {
		withCluster(t, func(c *testCluster) {
			c.roundTrip = roundTrip
			old := c.start(0)
			time.Sleep(10*time.Second + delay)
			next := c.start(time.Second + delay/3)
			time.Sleep(10 * time.Second)
			old.shutDown()
			time.Sleep(10 * time.Second)
			if got := next.shardCount(); got != testShards {
				t.Fatalf("the next owner serves %d shards", got)
			}
			c.locked(func() {
				if c.longestGap > 6*roundTrip {
					t.Errorf("with a delay of %v, a shard went unserved for %v", delay, c.longestGap)
				}
			})
		})
	}
}

func TestAShutdownWaitsOnlyForAReplicaThatMayTakeOver(t *testing.T) {
	for name, test := range map[string]struct {
		startOther func(*testCluster)
		within     time.Duration
	}{
		"no other replica":                 {func(*testCluster) {}, maxGap},
		"another that never has preloaded": {func(c *testCluster) { c.start(time.Hour) }, preloadTimeout + maxGap},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, func(c *testCluster) {
				r := c.start(0)
				time.Sleep(10 * time.Second)
				test.startOther(c)
				time.Sleep(2 * time.Second)
				r.shutDown()
				time.Sleep(test.within)
				if !r.exited.Load() {
					t.Errorf("still running after %v", test.within)
				}
			})
		})
	}
}

func TestACrashedReplicasShardsAreServedSoonAfterTheirLeasesExpire(t *testing.T) {
	for delay := time.Duration(0); delay < 3*time.Second; delay += 430 * time.Millisecond {
		withCluster(t, func(c *testCluster) {
			crashed, survivor := c.start(time.Second), c.start(3*time.Second)
			time.Sleep(30*time.Second + delay)
			crashed.cutOff.Store(true)
			var expiry [testShards]time.Time
			c.locked(func() {
				for index := range expiry {
					lease := c.leases[crashed.gate.layout.Name(leases.Ownership, index)]
					expiry[index] = lease.Spec.RenewTime.Add(leases.Duration)
				}
			})
			crashedAt := time.Now()
			survivor.gate.Subscribe(func(owned *Ownership) {
				late, takenOver := time.Since(expiry[owned.Index]), time.Now().After(crashedAt)
				if takenOver && late != min(max(late, 0), 2*time.Second) {
					t.Errorf("shard %d is served %v after its Lease has expired", owned.Index, late)
				}
			})
			time.Sleep(20 * time.Second)
			if got := survivor.shardCount(); got != testShards {
				t.Errorf("the survivor serves %d shards", got)
			}
		})
	}
}

// testCluster.taken checks that no shard has two owners.
func TestReplicasThatComeAndGoNeverShareAShardAndSettle(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			withCluster(t, func(c *testCluster) {
				random := rand.New(rand.NewPCG(seed, 1))
				upTo := func(limit time.Duration) time.Duration { return time.Duration(random.Int64N(int64(limit))) }
				replicas := []*testReplica{c.start(0), c.start(0), c.start(0)}
				for range 20 {
					time.Sleep(upTo(12 * time.Second))
					i := random.IntN(len(replicas))
					if random.IntN(2) == 0 {
						replicas[i].cutOff.Store(!replicas[i].cutOff.Load())
						continue
					}
					replicas[i].shutDown()
					replicas[i] = c.start(upTo(8 * time.Second))
				}
				for _, r := range replicas {
					r.cutOff.Store(false)
				}
				time.Sleep(time.Minute)
				c.locked(func() { c.lists = 0 })
				time.Sleep(time.Minute)
				for _, r := range replicas {
					if got := r.shardCount(); got != testShards/len(replicas) {
						t.Errorf("a replica serves %d shards", got)
					}
				}
				c.locked(func() {
					if c.lists > 60*len(replicas) {
						t.Errorf("%d lists in a minute at rest", c.lists)
					}
				})
			})
		})
	}
}
