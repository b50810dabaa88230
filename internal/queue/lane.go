package queue

import (
	"context"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// The methods of Queue in this file and in dispatch.go need its lock, unless they say otherwise.

type priority int

const (
	change priority = iota
	backlog
	retry
	priorities
)

var retryBackoff = wait.Backoff{Duration: 25 * time.Millisecond, Factor: 2, Cap: 10 * time.Second, Steps: math.MaxInt}

// postponeStep is how often a postponed key is looked at again.
const postponeStep = 100 * time.Millisecond

// item is the state of one key. It can be waiting, running and due later, all at once.
type item[K comparable] struct {
	key              K
	waiting, running bool
	priority         priority
	waitingSince     time.Time
	// unhandledChange is when the oldest change was seen that no attempt has started on, and
	// attemptedChange the oldest one whose attempts have not succeeded yet.
	unhandledChange, attemptedChange time.Time

	failures  int
	lastError error
	backoff   wait.Backoff
	// notBefore is the end of a Result.RetryAfter.
	notBefore time.Time
	// timer queues the item at the time due.
	timer *time.Timer
	due   time.Time
	// postponeUntil is the time until which Options.PostponeWhile may keep the item waiting.
	postponeUntil time.Time
}

func (it *item[K]) stopTimer() {
	if it.timer != nil {
		it.timer.Stop()
		it.timer, it.due = nil, time.Time{}
	}
}

// lane holds one tenant's keys.
type lane[T Tenant, K comparable] struct {
	tenant T
	items  map[K]*item[K]
	// order has the waiting items of each priority. An item that moves to a higher priority also stays
	// where it was, and is skipped there.
	order [priorities][]*item[K]
	// hasTurn says whether the lane is in Queue.turns.
	hasTurn [priorities]bool
	running int
	budget  Budget
	// timer schedules the lane again when a budget allows it.
	timer *time.Timer
	// stopWatchingTenant is set by removeWithTenant.
	stopWatchingTenant func() bool
	removed            bool
}

// delay returns how long the lane must wait for its budgets.
func (l *lane[T, K]) delay() time.Duration {
	return max(l.tenant.WriteBudget().Delay(), l.budget.Delay())
}

// enqueue makes an item wait for a worker, or raises its priority.
func (q *Queue[T, K]) enqueue(l *lane[T, K], it *item[K], p priority) {
	if it.waiting && it.priority <= p {
		return
	}
	if !it.waiting {
		it.waiting, it.waitingSince = true, time.Now()
		q.metrics.depth.Inc()
		q.metrics.adds.Inc()
	}
	it.priority = p
	if !it.running {
		l.order[p] = append(l.order[p], it)
		q.schedule(l)
	}
}

func (q *Queue[T, K]) stopWaiting(it *item[K]) {
	if it.waiting {
		it.waiting = false
		q.metrics.depth.Dec()
	}
}

// enqueueAt calls enqueue at the given time, unless the item is already due earlier.
func (q *Queue[T, K]) enqueueAt(l *lane[T, K], it *item[K], due time.Time) {
	if it.timer != nil && !due.Before(it.due) {
		return
	}
	it.stopTimer()
	it.due = due
	it.timer = time.AfterFunc(time.Until(due), func() {
		q.withLock(func() {
			if !it.due.Equal(due) {
				return // the timer was stopped while this function waited for the lock
			}
			it.stopTimer()
			switch now := time.Now(); {
			case it.failures == 0 && now.Before(it.postponeUntil) && q.options.PostponeWhile():
				q.enqueueAt(l, it, now.Add(postponeStep))
			case it.failures > 0 && it.unhandledChange.IsZero():
				q.enqueue(l, it, retry)
			default:
				q.enqueue(l, it, change)
			}
		})
	})
	q.removeWithTenant(l)
}

// schedule gives the lane a turn for each priority in which it can run an item. An empty lane is removed
// once its budget has refilled, since a new lane would start with a full one.
func (q *Queue[T, K]) schedule(l *lane[T, K]) {
	if l.removed {
		return
	}
	if len(l.items) == 0 {
		if refill := l.budget.timeToRefill(); refill > 0 {
			q.scheduleAfter(l, refill)
		} else {
			q.remove(l)
		}
		return
	}
	if delay := l.delay(); delay > 0 {
		q.scheduleAfter(l, delay)
		return
	}
	if l.running >= q.options.PerTenant {
		return
	}
	for p := range priorities {
		if len(l.order[p]) > 0 && !l.hasTurn[p] {
			l.hasTurn[p] = true
			q.turns[p] = append(q.turns[p], l)
		}
	}
}

func (q *Queue[T, K]) scheduleAfter(l *lane[T, K], delay time.Duration) {
	if l.timer != nil {
		l.timer.Reset(delay)
		return
	}
	l.timer = time.AfterFunc(delay, func() { q.withLock(func() { q.schedule(l) }) })
	q.removeWithTenant(l)
}

// removeWithTenant is called for a lane with a timer. The timer would keep a tenant that is gone in memory,
// with all its caches.
func (q *Queue[T, K]) removeWithTenant(l *lane[T, K]) {
	if l.stopWatchingTenant == nil {
		l.stopWatchingTenant = context.AfterFunc(l.tenant.Context(), func() { q.withLock(func() { q.remove(l) }) })
	}
}

func (q *Queue[T, K]) remove(l *lane[T, K]) {
	if l.removed {
		return
	}
	for _, it := range l.items {
		q.stopWaiting(it)
		it.stopTimer()
	}
	if l.timer != nil {
		l.timer.Stop()
	}
	if l.stopWatchingTenant != nil {
		l.stopWatchingTenant()
	}
	l.removed, l.items, l.order = true, nil, [priorities][]*item[K]{}
	delete(q.lanes, l.tenant)
}

// next takes the lane's first waiting item of a priority. It returns nil if none may run now.
func (q *Queue[T, K]) next(l *lane[T, K], p priority) *item[K] {
	if l.tenant.Context().Err() != nil {
		q.remove(l)
		return nil
	}
	if l.running >= q.options.PerTenant || l.delay() > 0 {
		return nil
	}
	for len(l.order[p]) > 0 {
		it := pop(&l.order[p])
		if !it.waiting || it.running || it.priority != p {
			continue
		}
		q.stopWaiting(it)
		if !time.Now().Before(it.notBefore) {
			return it
		}
		q.enqueueAt(l, it, it.notBefore)
	}
	return nil
}

// pop removes and returns the first element.
func pop[E any](list *[]*E) *E {
	first := (*list)[0]
	(*list)[0] = nil
	*list = (*list)[1:]
	return first
}
