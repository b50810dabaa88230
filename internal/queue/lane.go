package queue

import (
	"time"

	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"
)

type priority int

const (
	live priority = iota
	backlog
	retry
	priorities
)

// item is a request that waits for a worker, is in work, or waits for a later time; or several of these.
type item struct {
	waiting  bool
	priority priority
	// holds counts who must call Done before the item can be handed out again.
	holds           int
	queued, started time.Time
	// changed is when the oldest change was seen that no reconcile has looked at yet, and cause the
	// oldest that none has carried out.
	changed, cause time.Time
	failures       int

	// timer adds the item again at due, and nothing hands it out before notBefore.
	timer          *time.Timer
	due, notBefore time.Time
	// detached says that the work goes on without its worker, and outcome how that ended.
	detached bool
	outcome  *outcome
	// discharge, if set, stops the work from counting towards BacklogAtOnce.
	discharge func()
}

// lane is one tenant's part of a queue.
type lane struct {
	name  multicluster.ClusterName
	items map[Request]*item
	// order may hold a request that has since been taken or promoted; next passes over it.
	order  [priorities][]Request
	inTurn [priorities]bool
	inWork int
	// budget is the tenant's, in all queues. refused is for this lane's writes that serve no traffic.
	budget  *Budget
	refused Budget
	alarm   *time.Timer
}

func (l *lane) resume() time.Time {
	_, own := l.budget.times()
	_, refused := l.refused.times()
	return latest(own, refused)
}

// schedule gives the lane a turn if it may work, and forgets it once it is idle and owes nothing.
func (q *Fair) schedule(l *lane) {
	now := time.Now()
	switch paidUntil, _ := l.refused.times(); {
	case len(l.items) == 0 && now.Before(paidUntil):
		q.scheduleAt(l, paidUntil)
	case len(l.items) == 0:
		if q.lanes[l.name] == l {
			delete(q.lanes, l.name)
		}
	case now.Before(l.resume()):
		q.scheduleAt(l, l.resume())
	case l.inWork < q.PerTenant:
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

// next takes the lane's first request of a priority, if the lane may work.
func (q *Fair) next(l *lane, p priority) (Request, bool) {
	for now := time.Now(); l.inWork < q.PerTenant && !now.Before(l.resume()) && len(l.order[p]) > 0; {
		request := pop(&l.order[p])
		switch it := l.items[request]; {
		case it == nil || it.holds > 0:
		case it.outcome != nil: // only to be returned, so whatever waits goes on waiting
			it.holds, it.detached = 1, false
			l.inWork++
			return request, true
		case !it.waiting || it.priority != p:
		case now.Before(it.notBefore):
			q.setWaiting(it, false)
			q.addAt(request, it, it.notBefore)
		default:
			q.setWaiting(it, false)
			it.stopTimer()
			it.holds, it.started, it.cause, it.changed = 1, now, earliest(it.cause, it.changed), time.Time{}
			if l.inWork++; p == backlog {
				q.admit(request, it)
			}
			q.metrics.latency.Observe(now.Sub(it.queued).Seconds())
			return request, true
		}
	}
	return Request{}, false
}

func (q *Fair) setWaiting(it *item, waiting bool) {
	switch it.waiting = waiting; {
	case waiting:
		it.queued = time.Now()
		q.waiting++
		q.metrics.adds.Inc()
	default:
		q.waiting--
	}
	q.metrics.depth.Set(float64(q.waiting))
}

func (it *item) stopTimer() {
	if it.timer != nil {
		it.timer.Stop()
		it.timer, it.due = nil, time.Time{}
	}
}

func pop[T any](fifo *[]T) (first T) {
	first, (*fifo)[0] = (*fifo)[0], first
	*fifo = (*fifo)[1:]
	return first
}
