// Package queue runs work for many tenants, so that no backlog, flood or hanging server of one tenant
// delays another.
//
// Each tenant has a lane of keys. The lanes take turns, only a few keys of one lane run at once, and a lane
// waits while its tenant is over its write rate. Changes run before the backlog that a start or a
// reconnection brings, and the backlog runs before retries. As in client-go's work queue, a key waits only
// once however often it is added, and never runs twice at the same time.
package queue

import (
	"context"
	"sync"
	"time"
)

// Tenant is the owner of a lane.
type Tenant interface {
	comparable
	// Context ends when the tenant is gone. The queue then drops its keys.
	Context() context.Context
	// Namespace is the infra namespace that the tenant's writes go to.
	Namespace() string
	// WriteBudget is shared by the tenant's lanes in all queues. It may be nil.
	WriteBudget() *Budget
}

// Options size a Queue.
type Options struct {
	// Name labels the queue's metrics.
	Name string
	// Workers is how many keys run at once. A key that has run for 50 ms no longer counts, so that
	// requests which hang do not stop the queue.
	Workers int
	// PerTenant is how many keys of one tenant run at once, however long they take.
	PerTenant int
	// MaxBacklog, unless zero, is how many keys of the backlog run at once. Each counts for at most 2 s.
	MaxBacklog int
	// ChangeTimeout, unless zero, replaces the 50 ms of Workers for the first attempt at a change.
	ChangeTimeout time.Duration
	// PostponeWhile, if set, keeps the keys from AddAfter waiting past their delay for as long as it returns true,
	// but for at most MaxPostponement. It must not use this queue.
	PostponeWhile   func() bool
	MaxPostponement time.Duration
}

// Attempt describes one run of a key.
type Attempt struct {
	// Changed is when the oldest change was seen that no attempt has handled successfully. It is zero if
	// no change caused the attempt.
	Changed time.Time
	// Failures counts the attempts that have failed in a row, and LastError is the error of the last one.
	Failures  int
	LastError error
	// LaneBudget makes only this tenant's lane in this queue wait.
	LaneBudget *Budget
}

// Result says whether and when a key runs again.
type Result struct {
	// Err has the key retried with a back-off.
	Err error
	// RequeueAfter, unless zero, runs the key again after that time at the latest.
	RequeueAfter time.Duration
	// RetryAfter keeps the key from running for that time, even if it is added again.
	RetryAfter time.Duration
}

// Queue calls a function for each key that is added, each time on a new goroutine.
type Queue[T Tenant, K comparable] struct {
	options Options
	run     func(T, K, Attempt) Result
	metrics queueMetrics

	mu    sync.Mutex
	lanes map[T]*lane[T, K]
	// turns has, for each priority, the lanes that are waiting for a worker, in order.
	turns       [priorities][]*lane[T, K]
	busyWorkers int
	// runningBacklog counts towards MaxBacklog, and runningChanges are the keys that got the ChangeTimeout.
	runningBacklog, runningChanges namespaceCounter
}

// New returns an empty Queue. It needs no start, and has no goroutine while it is idle.
func New[T Tenant, K comparable](options Options, run func(T, K, Attempt) Result) *Queue[T, K] {
	return &Queue[T, K]{options: options, run: run, metrics: newMetrics(options.Name), lanes: map[T]*lane[T, K]{}}
}

// Add queues a key for a change that was seen at the given time. It returns how many keys the tenant has
// in the queue.
func (q *Queue[T, K]) Add(tenant T, key K, seen time.Time) (keys int) {
	return q.update(tenant, key, func(l *lane[T, K], it *item[K]) {
		it.unhandledChange = earliest(it.unhandledChange, seen)
		q.enqueue(l, it, change)
	})
}

// AddBacklog queues a key behind all changes.
func (q *Queue[T, K]) AddBacklog(tenant T, key K) {
	q.update(tenant, key, func(l *lane[T, K], it *item[K]) { q.enqueue(l, it, backlog) })
}

// AddAfter queues a key after a delay, unless it starts to run before then.
func (q *Queue[T, K]) AddAfter(tenant T, key K, delay time.Duration) {
	q.update(tenant, key, func(l *lane[T, K], it *item[K]) {
		due := time.Now().Add(delay)
		if it.postponeUntil.IsZero() && q.options.PostponeWhile != nil {
			it.postponeUntil = due.Add(q.options.MaxPostponement)
		}
		q.enqueueAt(l, it, due)
	})
}

// Len returns how many keys the tenant has in the queue, whether they wait or run.
func (q *Queue[T, K]) Len(tenant T) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	if l := q.lanes[tenant]; l != nil {
		return len(l.items)
	}
	return 0
}

// Busy reports whether any key counts towards Options.Workers.
func (q *Queue[T, K]) Busy() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.busyWorkers > 0
}

// Crowded reports whether changes of several namespaces are running, as in a drain. It takes several, so that no
// single tenant can make it true. It needs Options.ChangeTimeout.
func (q *Queue[T, K]) Crowded() bool {
	const namespaces = 3
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.runningChanges.byNamespace) >= namespaces
}

// update calls edit with the key's item, which it creates if needed, and returns the length of the lane.
func (q *Queue[T, K]) update(tenant T, key K, edit func(*lane[T, K], *item[K])) (keys int) {
	if tenant.Context().Err() != nil {
		return 0
	}
	q.withLock(func() {
		l := q.lanes[tenant]
		if l == nil {
			l = &lane[T, K]{tenant: tenant, items: map[K]*item[K]{}}
			q.lanes[tenant] = l
		}
		it := l.items[key]
		if it == nil {
			it = &item[K]{key: key, backoff: retryBackoff}
			l.items[key] = it
		}
		edit(l, it)
		keys = len(l.items)
	})
	return keys
}

// withLock changes the queue, and then starts whatever may run.
func (q *Queue[T, K]) withLock(edit func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	edit()
	q.dispatch()
}

// earliest returns the earlier time. The zero time stands for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() {
		return b
	}
	if !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
