package writer

import (
	"hash/maphash"
	"maps"
	"sync"
	"time"
)

const (
	// maxUndone is how often a write may be undone before it is repeated only once in contestInterval.
	maxUndone       = 3
	contestInterval = time.Minute
	// forgetWriteAfter is how long Contests remembers a write.
	forgetWriteAfter = 2 * contestInterval
)

// Contested is the error of a write that was not sent, because someone keeps undoing it.
type Contested struct {
	// Wait is the time until the write may be sent again.
	Wait time.Duration
}

func (*Contested) Error() string { return "something keeps undoing this write" }

// Contests notices when someone keeps undoing the writes to one tenant's objects. A controller writes only
// differences, so if it has to make the same write again, that write was undone. The zero value is ready for use.
type Contests struct {
	mu sync.Mutex
	// lastWrites is keyed by the hash of an object's name.
	lastWrites map[uint64]lastWrite
	// cleanup runs while lastWrites is not empty.
	cleanup *time.Timer
	// heldUntil is the latest time until which a write has been held back.
	heldUntil time.Time
	stopped   bool
}

type lastWrite struct {
	stateHash uint64
	// count is how often in a row this state was written.
	count int
	at    time.Time
}

var contestSeed = maphash.MakeSeed()

// Write calls send, which brings an object to a state. If that very write has been undone three times, it
// calls send only once a minute and otherwise returns a *Contested. A write of another state is sent at once.
// object is any name that is unique among the tenant's objects.
func (c *Contests) Write(object string, state []byte, send func() error) error {
	key, stateHash := maphash.String(contestSeed, object), maphash.Bytes(contestSeed, state)
	if wait := c.wait(key, stateHash); wait > 0 {
		return &Contested{Wait: wait}
	}
	err := send()
	c.remember(key, stateHash, err)
	return err
}

func (c *Contests) wait(key, stateHash uint64) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	last := c.lastWrites[key]
	if last.stateHash != stateHash || last.count < maxUndone {
		return 0
	}
	next := last.at.Add(contestInterval)
	if next.After(c.heldUntil) {
		c.heldUntil = next
	}
	return time.Until(next)
}

func (c *Contests) remember(key, stateHash uint64, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	last := c.lastWrites[key]
	if err != nil {
		// The write may have taken effect. Then kvfleet itself has undone the earlier state, which is no contest.
		if last.stateHash != stateHash {
			delete(c.lastWrites, key)
		}
		return
	}
	if c.stopped {
		return
	}
	if c.lastWrites == nil {
		c.lastWrites = map[uint64]lastWrite{}
		c.cleanup = time.AfterFunc(forgetWriteAfter, c.forgetOldWrites)
	}
	if last.stateHash != stateHash || time.Since(last.at) >= forgetWriteAfter {
		last = lastWrite{}
	}
	c.lastWrites[key] = lastWrite{stateHash: stateHash, count: last.count + 1, at: time.Now()}
}

// Forget drops what is known of the writes to an object.
func (c *Contests) Forget(object string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.lastWrites, maphash.String(contestSeed, object))
}

// Active reports whether a write is being held back.
func (c *Contests) Active() bool {
	const timeToUndo = 5 * time.Second // a contest goes on between a repeated write and its undoing
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.heldUntil) < timeToUndo
}

func (c *Contests) forgetOldWrites() {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.lastWrites, func(_ uint64, last lastWrite) bool {
		return time.Since(last.at) >= forgetWriteAfter
	})
	if len(c.lastWrites) == 0 {
		c.lastWrites, c.cleanup = nil, nil
	} else {
		c.cleanup.Reset(forgetWriteAfter)
	}
}

// Stop forgets all writes for good. Otherwise a timer would keep the struct that contains c in memory.
func (c *Contests) Stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cleanup != nil {
		c.cleanup.Stop()
	}
	c.lastWrites, c.cleanup, c.stopped = nil, nil, true
}
