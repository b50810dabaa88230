package shard

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/kvfleet/kvfleet/internal/leases"
)

// sharedRecord is one Lease in memory.
type sharedRecord struct {
	mu      sync.Mutex
	record  *resourcelock.LeaderElectionRecord
	version int
	// writeTime is how long a write takes.
	writeTime time.Duration
}

func (r *sharedRecord) holder() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.record.HolderIdentity
}

// replica is an elector with its own connection to a sharedRecord, which can be cut.
type replica struct {
	*elector
	name   string
	lease  *sharedRecord
	read   int
	cut    atomic.Bool
	owned  atomic.Pointer[Ownership]
	lapses atomic.Int32
}

type replicaLock struct{ *replica }

func (l replicaLock) Identity() string   { return l.name }
func (l replicaLock) Describe() string   { return l.name }
func (l replicaLock) RecordEvent(string) {}

func (l replicaLock) Get(context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	l.lease.mu.Lock()
	defer l.lease.mu.Unlock()
	switch {
	case l.cut.Load():
		return nil, nil, errors.New("cut off")
	case l.lease.record == nil:
		return nil, nil, apierrors.NewNotFound(schema.GroupResource{}, "")
	}
	l.read = l.lease.version
	return new(*l.lease.record), []byte{byte(l.read), byte(l.read >> 8)}, nil
}

func (l replicaLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.Update(ctx, record)
}

// Update is carried out even if the caller stops waiting for it, as by an API server.
func (l replicaLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if err := ctx.Err(); err != nil {
		return err // it is never sent
	}
	l.lease.mu.Lock()
	read, writeTime := l.read, l.lease.writeTime
	l.lease.mu.Unlock()
	if writeTime == 0 {
		return l.store(record, read)
	}
	answer := make(chan error, 1)
	time.AfterFunc(writeTime, func() { answer <- l.store(record, read) })
	select {
	case err := <-answer:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l replicaLock) store(record resourcelock.LeaderElectionRecord, read int) error {
	l.lease.mu.Lock()
	defer l.lease.mu.Unlock()
	if l.cut.Load() || read != l.lease.version {
		return errors.New("cut off, or too late")
	}
	l.lease.version++
	l.lease.record, l.read = &record, l.lease.version
	return nil
}

func startReplica(t *testing.T, lease *sharedRecord, name string, wanted bool) *replica {
	r := &replica{name: name, lease: lease}
	r.elector = &elector{Interface: replicaLock{r}, serve: r.owned.Store, onLapse: func() { r.lapses.Add(1) }}
	r.wanted.Store(wanted)
	var running sync.WaitGroup
	running.Go(func() { r.run(t.Context()) })
	t.Cleanup(func() {
		running.Wait()
		time.Sleep(drainTime)
	})
	synctest.Wait()
	return r
}

func (r *replica) serves() bool {
	synctest.Wait()
	owned := r.owned.Load()
	return owned != nil && owned.Context().Err() == nil
}

func TestAShardThatIsGivenUpPassesOnAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := &sharedRecord{}
		a, b := startReplica(t, lease, "a", true), startReplica(t, lease, "b", false)
		time.Sleep(time.Minute)
		if !a.serves() || b.serves() {
			t.Fatal("want the replica that competes to serve, and no other")
		}
		a.resign()
		synctest.Wait()
		b.compete(true)
		if a.serves() || !b.serves() || a.lapses.Load() > 0 {
			t.Errorf("a serves: %v, b serves: %v, a counts %d lapses",
				a.serves(), b.serves(), a.lapses.Load())
		}
	})
}

func TestAShardThatIsGivenUpDuringARenewalIsReleased(t *testing.T) {
	const writeTime = 500 * time.Millisecond
	for after := 5 * time.Second; after < 5*time.Second+2*renewPeriod; after += writeTime / 3 {
		synctest.Test(t, func(t *testing.T) {
			lease := &sharedRecord{writeTime: writeTime}
			a := startReplica(t, lease, "a", true)
			time.Sleep(after)
			a.resign()
			time.Sleep(3 * writeTime)
			if holder := lease.holder(); holder != "" {
				t.Errorf("given up after %v, the Lease is still held by %q", after, holder)
			}
		})
	}
}

func TestAShardIsReleasedWhenItsWorkEndsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := &sharedRecord{}
		a := startReplica(t, lease, "a", true)
		_, finishWork, _ := a.owned.Load().Begin()
		a.resign()
		time.Sleep(writeWindow + time.Second)
		during := lease.holder()
		finishWork()
		synctest.Wait()
		if after := lease.holder(); during != "a" || after != "" {
			t.Errorf("the holder is %q during the work and %q after it; want a, and then none", during, after)
		}
	})
}

func TestAShardThatIsFoundAvailableDuringItsAcquisitionIsKept(t *testing.T) {
	const writeTime = 500 * time.Millisecond
	synctest.Test(t, func(t *testing.T) {
		a := startReplica(t, &sharedRecord{writeTime: writeTime}, "a", true)
		time.Sleep(writeTime / 2)
		a.compete(true)
		time.Sleep(writeTime)
		first := a.owned.Load()
		time.Sleep(time.Minute)
		if !a.serves() || a.owned.Load() != first || a.lapses.Load() > 0 {
			t.Errorf("serves: %v, under its first Ownership: %v, with %d lapses; want true, true and none",
				a.serves(), a.owned.Load() == first, a.lapses.Load())
		}
	})
}

func TestAShardThatIsTakenAgainAfterAFreezeCountsOneLapse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := startReplica(t, &sharedRecord{}, "a", true)
		frozen := a.owned.Load()
		_, finishWork, _ := frozen.Begin()
		frozen.cancel()
		time.Sleep(2 * renewPeriod) // the next renewal succeeds, and waits for the work
		a.compete(true)
		finishWork()
		time.Sleep(time.Minute)
		if !a.serves() || a.lapses.Load() != 1 {
			t.Errorf("serves: %v, with %d lapses; want true and 1", a.serves(), a.lapses.Load())
		}
	})
}

func TestAReplicaThatIsCutOffStopsBeforeAnotherStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := &sharedRecord{}
		a, b := startReplica(t, lease, "a", true), startReplica(t, lease, "b", true)
		time.Sleep(time.Minute)
		a.cut.Store(true)
		cut, stopped := time.Now(), time.Time{}
		for ; !b.serves() && time.Since(cut) < time.Minute; time.Sleep(100 * time.Millisecond) {
			if a.serves() {
				stopped = time.Now()
			}
		}
		margin := time.Since(stopped)
		if margin < leases.Duration-writeWindow || time.Since(cut) > 30*time.Second {
			t.Errorf("b starts %v after a stopped, and %v after the cut", margin, time.Since(cut))
		}

		a.cut.Store(false)
		time.Sleep(time.Minute)
		if a.serves() || !b.serves() || a.lapses.Load() != 1 {
			t.Errorf("after the cut a serves: %v, b serves: %v, a counts %d lapses",
				a.serves(), b.serves(), a.lapses.Load())
		}
	})
}
