package fleet

import (
	"hash/maphash"
	"maps"
	"sync"
	"time"
)

const (
	// freeRepeats is how often a write may be undone before it is repeated only once a contestPause.
	freeRepeats  = 3
	contestPause = time.Minute
	// contestMemory is how long a write is remembered.
	contestMemory = 2 * contestPause
)

// Contested is the error of a write that is held back, because someone keeps undoing it.
type Contested struct {
	// Wait is how long it is until the next try. First is set once for each contest, for an Event.
	Wait  time.Duration
	First bool
}

func (*Contested) Error() string { return "something keeps undoing this write" }

// contests remembers the last write to each of a tenant's objects. A controller writes only a
// difference, so having to make the same write again shows that it was undone.
type contests struct {
	mu      sync.Mutex
	last    map[uint64]lastWrite
	sweeper *time.Timer
	// until is when the latest write that was held back will be tried again.
	until time.Time
	ended bool
}

type lastWrite struct {
	state   uint64
	repeats int32
	told    bool
	at      time.Time
}

var contestSeed = maphash.MakeSeed()

// write calls send, unless that would repeat too soon a write that has been undone again and again.
func (c *contests) write(object string, state []byte, send func() error) error {
	key, digest := maphash.String(contestSeed, object), maphash.Bytes(contestSeed, state)
	if held := c.hold(key, digest); held != nil {
		return held
	}
	err := send()
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		if c.last[key].state != digest { // it may have landed, and then it is kvfleet that undid the earlier state
			delete(c.last, key)
		}
		return err
	}
	if c.ended {
		return nil
	}
	if c.last == nil {
		c.last, c.sweeper = map[uint64]lastWrite{}, time.AfterFunc(contestMemory, c.sweep)
	}
	last := c.last[key]
	if last.state == digest && time.Since(last.at) < contestMemory {
		last.repeats++
	} else {
		last = lastWrite{state: digest}
	}
	last.at = time.Now()
	c.last[key] = last
	return nil
}

func (c *contests) hold(key, digest uint64) *Contested {
	c.mu.Lock()
	defer c.mu.Unlock()
	last := c.last[key]
	next := last.at.Add(contestPause)
	if last.state != digest || last.repeats < freeRepeats-1 || time.Now().After(next) {
		return nil
	}
	held := &Contested{Wait: time.Until(next) + time.Millisecond, First: !last.told}
	last.told = true
	if c.last[key] = last; next.After(c.until) {
		c.until = next
	}
	return held
}

func (c *contests) remembers(object string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, found := c.last[maphash.String(contestSeed, object)]
	return found
}

// active reports whether a write is being held back.
func (c *contests) active() bool {
	const gap = 5 * time.Second // between a repeat and its undoing
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.until) < gap
}

func (c *contests) sweep() {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.last, func(_ uint64, last lastWrite) bool { return time.Since(last.at) >= contestMemory })
	if len(c.last) == 0 {
		c.last, c.sweeper = nil, nil
	} else {
		c.sweeper.Reset(contestMemory)
	}
}

// end forgets all for good. The sweeper would keep the whole Tenant in memory for minutes.
func (c *contests) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sweeper != nil {
		c.sweeper.Stop()
	}
	c.last, c.sweeper, c.ended = nil, nil, true
}
