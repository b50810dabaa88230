package queue

import (
	"runtime"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	// defaultPatience is how long a worker waits for one request before it turns to others.
	defaultPatience = 50 * time.Millisecond
	// detachedDelay is the RequeueAfter of work that is still under way. The queue takes it for that.
	detachedDelay = time.Hour + time.Nanosecond
)

type outcome struct {
	result reconcile.Result
	err    error
}

// Run does the work of a request, and never lets a server that hangs keep the worker. Work that takes
// long goes on by itself, and still counts against its tenant's share. When it ends, the request is
// handed out once more, and Run then returns its outcome.
func (q *Fair) Run(request Request, work func() (reconcile.Result, error)) (reconcile.Result, error) {
	if late := q.takeOutcome(request); late != nil {
		return late.result, late.err
	}
	patience, leave := q.attend(request)
	defer leave()
	finished, detached := make(chan outcome), make(chan struct{})
	go func() {
		growStack()
		var o outcome
		o.result, o.err = work()
		select {
		case finished <- o:
		case <-detached:
			q.change(request, func(it *item) { it.outcome = &o })
			q.Done(request)
		}
	}()
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case o := <-finished:
		return o.result, o.err
	case <-timer.C:
		q.change(request, func(it *item) { it.detached = true; it.holds++ })
		close(detached)
		return reconcile.Result{RequeueAfter: detachedDelay}, nil
	}
}

// growStack makes room for a reconcile while the stack is empty. Left to itself, the runtime doubles it
// several times on the way to a write, and adjusts every frame each time.
//
//go:noinline
func growStack() {
	var room [16 << 10]byte
	runtime.KeepAlive(&room)
}

func (q *Fair) takeOutcome(request Request) (late *outcome) {
	q.change(request, func(it *item) { late, it.outcome = it.outcome, nil })
	return late
}

func (q *Fair) change(request Request, edit func(*item)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	edit(q.item(request))
}
