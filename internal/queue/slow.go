package queue

import (
	"strings"
	"sync"
	"time"

	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"
)

// Slow work goes on without its worker, so left to itself the queue sends all that it has to a server
// that is already slow. Options.BacklogAtOnce and Options.LivePatience keep work waiting here instead.
// Work that hangs looks the same as slow work, so only a few requests of each namespace count towards
// either, and only for a while.

const (
	// backlogPatience is for how long a request counts towards BacklogAtOnce.
	backlogPatience = 2 * time.Second
	// crowdMemory bridges the gaps in a burst of changes.
	crowdMemory = 500 * time.Millisecond
)

// tally counts requests by their tenant's namespace.
type tally struct {
	total       int
	byNamespace map[string]int
}

// take counts a request until release is called. It returns nil if the namespace has the most already.
func (t *tally) take(tenant multicluster.ClusterName, most int) (release func()) {
	namespace, _, _ := strings.Cut(string(tenant), "/")
	if t.byNamespace[namespace] >= most {
		return nil
	}
	if t.byNamespace == nil {
		t.byNamespace = map[string]int{}
	}
	t.total++
	t.byNamespace[namespace]++
	return func() {
		t.total--
		if t.byNamespace[namespace]--; t.byNamespace[namespace] == 0 {
			delete(t.byNamespace, namespace)
		}
	}
}

// admit counts a request of backlog that is handed out.
func (q *Fair) admit(request Request, it *item) {
	if q.BacklogAtOnce == 0 {
		return
	}
	release := q.admitted.take(request.ClusterName, q.PerTenant)
	if release == nil {
		return
	}
	discharge := sync.OnceFunc(func() { release(); q.ready.Signal() })
	timer := time.AfterFunc(backlogPatience, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		discharge()
	})
	it.discharge = func() { timer.Stop(); discharge() }
}

// nextTurn returns the first priority in which a lane may have its turn.
func (q *Fair) nextTurn() (p priority, found bool) {
	full := q.BacklogAtOnce > 0 && q.admitted.total >= q.BacklogAtOnce
	for p := range priorities {
		if len(q.turns[p]) > 0 && (p != backlog || !full) {
			return p, true
		}
	}
	return 0, false
}

// attend returns how long a worker is to wait for a request, and what to call when it stops waiting.
func (q *Fair) attend(request Request) (patience time.Duration, leave func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	var release func()
	if it := q.item(request); q.LivePatience > 0 && !it.cause.IsZero() && it.failures == 0 {
		release = q.attended.take(request.ClusterName, q.PerTenant)
	}
	if release == nil {
		return defaultPatience, func() {}
	}
	if q.attended.total > 2*q.PerTenant {
		q.crowded = time.Now()
	}
	return q.LivePatience, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		release()
	}
}

// Busy reports whether a tenant has a request in work or a live change that waits, or the queue has just
// been crowded with live changes of more than two namespaces. It sees a crowd only with LivePatience.
func (q *Fair) Busy(name multicluster.ClusterName) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lanes[name]
	return l != nil && (l.inWork > 0 || len(l.order[live]) > 0) || time.Since(q.crowded) < crowdMemory
}
