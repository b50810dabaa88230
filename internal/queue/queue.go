// Package queue is a work queue that is fair among tenants.
//
// Each tenant has a lane. Lanes take turns, each has a few items in work at the most, and one whose
// tenant has used up its writes waits. So no backlog, flood or hang of one tenant delays another. Live
// changes go ahead of the backlog that a start or a reconnection brings, and that goes ahead of retries.
package queue

import (
	"sync"
	"time"

	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"
)

const firstRetry, longestRetry = 25 * time.Millisecond, 10 * time.Second

// Request is a tenant and the key of an object in it.
type Request = mcreconcile.Request

// Options size a queue.
type Options struct {
	// Name labels its metrics.
	Name string
	// PerTenant is how many requests of one tenant may be in work at once.
	PerTenant int
	// BacklogAtOnce, unless zero, bounds the backlog in work, over all tenants.
	BacklogAtOnce int
	// LivePatience, unless zero, is how long a worker waits for the first try of a live change.
	LivePatience time.Duration
}

// Fair implements workqueue.TypedRateLimitingInterface.
type Fair struct {
	Options
	budgetOf func(multicluster.ClusterName) *Budget
	metrics  queueMetrics

	mu      sync.Mutex
	ready   sync.Cond
	lanes   map[multicluster.ClusterName]*lane
	turns   [priorities][]*lane
	waiting int
	stopped bool
	// admitted is the backlog in work, and attended the live changes that have a worker's LivePatience.
	admitted, attended tally
	crowded            time.Time
}

// New returns an empty queue.
func New(options Options, budgetOf func(multicluster.ClusterName) *Budget) *Fair {
	q := &Fair{Options: options, budgetOf: budgetOf, metrics: newMetrics(options.Name), lanes: map[multicluster.ClusterName]*lane{}}
	q.ready.L = &q.mu
	return q
}

// Add queues a live change.
func (q *Fair) Add(request Request) { q.AddSince(request, time.Now()) }

// AddSince queues a live change that was seen at the given time.
func (q *Fair) AddSince(request Request, seen time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	it := q.item(request)
	it.changed = earliest(it.changed, seen)
	q.add(request, it, live)
}

// AddBacklog queues work that no change has prompted.
func (q *Fair) AddBacklog(request Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.add(request, q.item(request), backlog)
}

// AddAfter queues the request after a delay, unless it is handed out before that.
func (q *Fair) AddAfter(request Request, delay time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if it := q.item(request); !it.detached || delay != detachedDelay {
		q.addAt(request, it, time.Now().Add(delay))
	}
}

// AddRateLimited counts a failure, and queues the request after a delay that doubles with each.
func (q *Fair) AddRateLimited(request Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	it := q.item(request)
	q.addAt(request, it, time.Now().Add(min(firstRetry<<min(it.failures, 16), longestRetry)))
	it.failures++
	q.metrics.retries.Inc()
}

// HoldBack keeps a request that is in work from being handed out again for a while, whatever changes.
func (q *Fair) HoldBack(request Request, delay time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.item(request).notBefore = time.Now().Add(delay)
}

// Forget ends the failures of a request that is in work.
func (q *Fair) Forget(request Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if it := q.item(request); !it.detached {
		it.failures, it.cause = 0, time.Time{}
	}
}

// NumRequeues counts the failures in a row of a request that is in work.
func (q *Fair) NumRequeues(request Request) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.item(request).failures
}

// Cause returns when the oldest change was seen that a request in work is to carry out, however many
// attempts that has taken. It is zero for backlog.
func (q *Fair) Cause(request Request) time.Time {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.item(request).cause
}

// Refused returns the Budget for those writes of a request in work that fail or serve no traffic. It
// holds up only the tenant's lane in this queue.
func (q *Fair) Refused(request Request) *Budget {
	q.mu.Lock()
	defer q.mu.Unlock()
	return &q.lanes[request.ClusterName].refused
}

func (q *Fair) item(request Request) *item {
	l := q.lanes[request.ClusterName]
	if l == nil {
		l = &lane{name: request.ClusterName, items: map[Request]*item{}, budget: q.budgetOf(request.ClusterName)}
		q.lanes[l.name] = l
	}
	if l.items[request] == nil {
		l.items[request] = &item{}
	}
	return l.items[request]
}

func (q *Fair) add(request Request, it *item, p priority) {
	if it.waiting && it.priority <= p {
		return
	}
	if !it.waiting {
		q.setWaiting(it, true)
	}
	if it.priority = p; it.holds == 0 {
		l := q.lanes[request.ClusterName]
		l.order[p] = append(l.order[p], request)
		q.schedule(l)
	}
}

func (q *Fair) addAt(request Request, it *item, due time.Time) {
	if it.timer != nil && !due.Before(it.due) {
		return
	}
	it.stopTimer()
	it.due, it.timer = due, time.AfterFunc(time.Until(due), func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if it.due != due { // stopped too late
			return
		}
		it.stopTimer()
		if it.failures > 0 && it.changed.IsZero() {
			q.add(request, it, retry)
		} else {
			q.add(request, it, live)
		}
	})
}

// Get waits for the next request. The caller must pass it to Done.
func (q *Fair) Get() (request Request, shutdown bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.stopped {
		p, due := q.nextTurn()
		if !due {
			q.ready.Wait()
			continue
		}
		l := pop(&q.turns[p])
		l.inTurn[p] = false
		request, found := q.next(l, p)
		q.schedule(l)
		if found {
			return request, false
		}
	}
	return Request{}, true
}

// Done ends the work on a request. If it was added meanwhile, it is handed out again.
func (q *Fair) Done(request Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lanes[request.ClusterName]
	it := l.items[request]
	if it.holds--; it.holds > 0 {
		return
	}
	l.inWork--
	if it.discharge != nil {
		it.discharge()
		it.discharge = nil
	}
	if !it.started.IsZero() {
		q.metrics.duration.Observe(time.Since(it.started).Seconds())
		it.started = time.Time{}
	}
	switch {
	case it.outcome != nil:
		l.order[live] = append(l.order[live], request)
	case it.waiting:
		l.order[it.priority] = append(l.order[it.priority], request)
	case it.timer == nil:
		delete(l.items, request)
	}
	q.schedule(l)
}

// Len counts the requests that wait for a worker.
func (q *Fair) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.waiting
}

// LenOf counts all the requests of one tenant.
func (q *Fair) LenOf(name multicluster.ClusterName) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	if l := q.lanes[name]; l != nil {
		return len(l.items)
	}
	return 0
}

// ShutDown makes every Get return.
func (q *Fair) ShutDown() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stopped = true
	q.ready.Broadcast()
}

// ShutDownWithDrain is ShutDown. Work is drained by shard, before its Lease is released.
func (q *Fair) ShutDownWithDrain() { q.ShutDown() }

// ShuttingDown reports whether ShutDown was called.
func (q *Fair) ShuttingDown() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.stopped
}
