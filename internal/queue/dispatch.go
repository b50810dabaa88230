package queue

import (
	"runtime"
	"sync"
	"time"
)

const (
	// workerTimeout is how long a running key counts towards Options.Workers.
	workerTimeout = 50 * time.Millisecond
	// backlogTimeout is how long a running key counts towards Options.MaxBacklog.
	backlogTimeout = 2 * time.Second
)

// dispatch starts items until no worker is free or no item may run.
func (q *Queue[T, K]) dispatch() {
	for q.busyWorkers < q.options.Workers {
		p, found := q.nextPriority()
		if !found {
			return
		}
		l := pop(&q.turns[p])
		l.hasTurn[p] = false
		if it := q.next(l, p); it != nil {
			q.start(l, it)
		}
		q.schedule(l)
	}
}

// nextPriority returns the highest priority in which a lane may have its turn.
func (q *Queue[T, K]) nextPriority() (p priority, found bool) {
	backlogFull := q.options.MaxBacklog > 0 && q.runningBacklog.total >= q.options.MaxBacklog
	for p := range priorities {
		if p == backlog && backlogFull {
			continue
		}
		if len(q.turns[p]) > 0 {
			return p, true
		}
	}
	return 0, false
}

func (q *Queue[T, K]) start(l *lane[T, K], it *item[K]) {
	it.stopTimer()
	it.attemptedChange, it.unhandledChange = earliest(it.attemptedChange, it.unhandledChange), time.Time{}
	it.running, it.postponeUntil = true, time.Time{}
	l.running++
	q.metrics.latency.Observe(time.Since(it.waitingSince).Seconds())

	freeWorker, freeBacklog := q.takeWorker(l, it), q.countBacklog(l, it)
	attempt := Attempt{Changed: it.attemptedChange, Failures: it.failures, LastError: it.lastError}
	attempt.LaneBudget = &l.budget
	go func() {
		growStack()
		started := time.Now()
		result := q.run(l.tenant, it.key, attempt)
		q.metrics.duration.Observe(time.Since(started).Seconds())
		q.withLock(func() {
			freeWorker()
			freeBacklog()
			q.finish(l, it, result)
		})
	}()
}

// takeWorker counts an item towards Options.Workers, until free is called or its time is up.
func (q *Queue[T, K]) takeWorker(l *lane[T, K], it *item[K]) (free func()) {
	q.busyWorkers++
	namespace := l.tenant.Namespace()
	firstAttemptAtChange := !it.attemptedChange.IsZero() && it.failures == 0
	if q.options.ChangeTimeout > 0 && firstAttemptAtChange && q.runningChanges.add(namespace, q.options.PerTenant) {
		return q.releaseAfter(q.options.ChangeTimeout, func() {
			q.busyWorkers--
			q.runningChanges.remove(namespace)
		})
	}
	return q.releaseAfter(workerTimeout, func() { q.busyWorkers-- })
}

// countBacklog counts an item of the backlog towards Options.MaxBacklog, until free is called or its time is up.
func (q *Queue[T, K]) countBacklog(l *lane[T, K], it *item[K]) (free func()) {
	namespace := l.tenant.Namespace()
	if q.options.MaxBacklog > 0 && it.priority == backlog && q.runningBacklog.add(namespace, q.options.PerTenant) {
		return q.releaseAfter(backlogTimeout, func() { q.runningBacklog.remove(namespace) })
	}
	return func() {}
}

// releaseAfter calls release once, under the lock: after the timeout, or when releaseNow is called.
func (q *Queue[T, K]) releaseAfter(timeout time.Duration, release func()) (releaseNow func()) {
	release = sync.OnceFunc(release)
	timer := time.AfterFunc(timeout, func() { q.withLock(release) })
	return func() {
		timer.Stop()
		release()
	}
}

func (q *Queue[T, K]) finish(l *lane[T, K], it *item[K], result Result) {
	it.running = false
	l.running--
	if l.removed {
		return
	}
	now := time.Now()
	it.lastError, it.notBefore = result.Err, now.Add(result.RetryAfter)
	if result.Err != nil {
		it.failures++
		q.metrics.retries.Inc()
		q.enqueueAt(l, it, now.Add(it.backoff.Step()))
	} else {
		it.failures, it.backoff, it.attemptedChange = 0, retryBackoff, time.Time{}
	}
	if result.RequeueAfter > 0 {
		q.enqueueAt(l, it, now.Add(result.RequeueAfter))
	}
	switch {
	case it.waiting: // it was added while it ran
		l.order[it.priority] = append(l.order[it.priority], it)
	case it.timer == nil:
		delete(l.items, it.key)
	}
	q.schedule(l)
}

// namespaceCounter counts running keys, but only a few of each namespace. Writes that hang look the same as
// slow ones, and a webhook that hangs in one namespace must not use up a limit that all namespaces share.
type namespaceCounter struct {
	total       int
	byNamespace map[string]int
}

// add counts a key, unless its namespace has reached the limit. It reports whether it did.
func (c *namespaceCounter) add(namespace string, limit int) bool {
	if c.byNamespace[namespace] >= limit {
		return false
	}
	if c.byNamespace == nil {
		c.byNamespace = map[string]int{}
	}
	c.total++
	c.byNamespace[namespace]++
	return true
}

func (c *namespaceCounter) remove(namespace string) {
	c.total--
	c.byNamespace[namespace]--
	if c.byNamespace[namespace] == 0 {
		delete(c.byNamespace, namespace)
	}
}

// growStack enlarges a new goroutine's stack while it is still empty. Otherwise the runtime doubles the
// stack several times on the way to a write, and adjusts every frame each time. It needs no lock.
//
//go:noinline
func growStack() {
	var room [16 << 10]byte
	runtime.KeepAlive(&room)
}
