// Package queue is a work queue that is fair among tenants.
//
// Each tenant has a lane. Lanes take turns, each has a few items in work at the most, and one that
// has used up its writes waits. So no backlog, flood or hang of one tenant delays another. Within
// and among lanes, live changes go ahead of the backlog that a start or a reconnection brings.
package queue

import (
	"sync"
	"time"

	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"
)

// Request is a tenant and the key of an object in it.
type Request = mcreconcile.Request

type priority int

const (
	live priority = iota
	backlog
)

// item is a request that waits, is in work, or both.
type item struct {
	waiting  bool
	priority priority
	// holds counts who must call Done before the item can be handed out again.
	holds int
	// added is when the oldest live change that waits was seen, and cause the same for the one in work.
	added, cause time.Time
}

type lane struct {
	name  multicluster.ClusterName
	items map[Request]*item
	// order may hold a request that has since been taken or promoted; next passes over it.
	order  [2][]Request
	inTurn [2]bool
	inWork int
	// paidUntil is when the writes made so far are paid off; the lane rests until resume.
	paidUntil, resume time.Time
	alarm             *time.Timer
}

// Fair implements workqueue.TypedInterface.
type Fair struct {
	perTenant int
	mu        sync.Mutex
	ready     sync.Cond
	lanes     map[multicluster.ClusterName]*lane
	turns     [2][]*lane
	waiting   int
	stopped   bool
}

// New returns a queue that has at most perTenant items of one tenant in work.
func New(perTenant int) *Fair {
	q := &Fair{perTenant: perTenant, lanes: map[multicluster.ClusterName]*lane{}}
	q.ready.L = &q.mu
	return q
}

// Add queues a live change.
func (q *Fair) Add(request Request) { q.add(request, live) }

// AddBacklog queues work that no change has prompted.
func (q *Fair) AddBacklog(request Request) { q.add(request, backlog) }

func (q *Fair) add(request Request, p priority) {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lanes[request.ClusterName]
	if l == nil {
		l = &lane{name: request.ClusterName, items: map[Request]*item{}}
		q.lanes[l.name] = l
	}
	it := l.items[request]
	if it == nil {
		it = &item{}
		l.items[request] = it
	}
	if it.waiting && it.priority <= p {
		return
	}
	if !it.waiting {
		q.waiting++
	}
	it.waiting, it.priority = true, p
	if p == live {
		it.added = time.Now()
	}
	if it.holds == 0 {
		l.order[p] = append(l.order[p], request)
		q.schedule(l)
	}
}

// schedule gives the lane a turn if it may work, and forgets it once it is idle and owes nothing.
func (q *Fair) schedule(l *lane) {
	now := time.Now()
	switch {
	case len(l.items) == 0 && now.Before(l.paidUntil):
		q.scheduleAt(l, l.paidUntil)
	case len(l.items) == 0:
		if q.lanes[l.name] == l {
			delete(q.lanes, l.name)
		}
	case now.Before(l.resume):
		q.scheduleAt(l, l.resume)
	case l.inWork < q.perTenant:
		for p := range l.order {
			if len(l.order[p]) > 0 && !l.inTurn[p] {
				l.inTurn[p], q.turns[p] = true, append(q.turns[p], l)
				q.ready.Signal()
			}
		}
	}
}

func (q *Fair) scheduleAt(l *lane, when time.Time) {
	if l.alarm != nil {
		l.alarm.Reset(time.Until(when))
		return
	}
	l.alarm = time.AfterFunc(time.Until(when), func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.schedule(l)
	})
}

// Get waits for the next request. The caller must pass it to Done.
func (q *Fair) Get() (request Request, shutdown bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.stopped {
		p := live
		if len(q.turns[live]) == 0 {
			p = backlog
		}
		if len(q.turns[p]) == 0 {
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

func (q *Fair) next(l *lane, p priority) (Request, bool) {
	for l.inWork < q.perTenant && !time.Now().Before(l.resume) && len(l.order[p]) > 0 {
		request := pop(&l.order[p])
		if it := l.items[request]; it != nil && it.waiting && it.priority == p && it.holds == 0 {
			*it = item{holds: 1, cause: it.added}
			l.inWork++
			q.waiting--
			return request, true
		}
	}
	return Request{}, false
}

// Hold keeps a request that is in work there until one more call of Done.
func (q *Fair) Hold(request Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lanes[request.ClusterName].items[request].holds++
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
	if it.waiting {
		l.order[it.priority] = append(l.order[it.priority], request)
	} else {
		delete(l.items, request)
	}
	q.schedule(l)
}

// Cause returns when the change was seen that prompted a request in work. It is zero for backlog.
func (q *Fair) Cause(request Request) time.Time {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.lanes[request.ClusterName].items[request].cause
}

// Charge books the writes that a request in work has made. A tenant may be burst writes ahead of
// perSecond; beyond that its lane rests, which Charge reports.
func (q *Fair) Charge(request Request, writes, perSecond, burst int) (throttled bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	l, now, each := q.lanes[request.ClusterName], time.Now(), time.Second/time.Duration(perSecond)
	if l.paidUntil.Before(now) {
		l.paidUntil = now
	}
	l.paidUntil = l.paidUntil.Add(time.Duration(writes) * each)
	l.resume = l.paidUntil.Add(-time.Duration(burst) * each)
	return l.resume.After(now)
}

// Len counts the requests that wait.
func (q *Fair) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.waiting
}

// LenOf counts the requests of one tenant that wait or are in work.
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

func pop[T any](fifo *[]T) (first T) {
	first, (*fifo)[0] = (*fifo)[0], first
	*fifo = (*fifo)[1:]
	return first
}
