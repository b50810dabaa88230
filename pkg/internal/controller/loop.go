package controller

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mccontroller "sigs.k8s.io/multicluster-runtime/pkg/controller"

	"github.com/kvfleet/kvfleet/pkg/internal/fleet"
	"github.com/kvfleet/kvfleet/pkg/internal/kube"
	"github.com/kvfleet/kvfleet/pkg/internal/metrics"
	"github.com/kvfleet/kvfleet/pkg/internal/queue"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
	"github.com/kvfleet/kvfleet/pkg/internal/text"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const (
	firstRetry, longestRetry = 25 * time.Millisecond, 10 * time.Second
	// patience is how long a worker waits for a tenant's answer before it turns to other tenants.
	patience = 50 * time.Millisecond
)

// loop is one controller: a fair queue, its workers, and the retries.
type loop struct {
	// key is the log key for the request's object, if it has one.
	name, key          string
	on                 bool
	workers, perTenant int
	waitsOnTenant      bool
	// work returns how soon it wants to run again, or zero.
	work func(*pass) (time.Duration, error)

	controllers *Controllers
	fair        *queue.Fair
	queue       workqueue.TypedRateLimitingInterface[queue.Request]
	// failing holds the requests whose failure has been logged.
	failing sync.Map
}

// setup builds the controller. Its events come from Engage and watchInfra and not from the builder's
// For and Watches, which need informers and leak a goroutine for each watch of each engagement.
func (l *loop) setup(c *Controllers) error {
	if !l.on {
		return nil
	}
	l.controllers, l.fair = c, queue.New(l.perTenant)
	l.queue = workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[queue.Request](firstRetry, longestRetry),
		workqueue.TypedRateLimitingQueueConfig[queue.Request]{
			DelayingQueue: workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[queue.Request]{Queue: l.fair}),
		})
	type requests = workqueue.TypedRateLimitingInterface[queue.Request]
	return mcbuilder.ControllerManagedBy(c.manager).
		Named(l.name).
		WatchesRawSource(source.TypedFunc[queue.Request](func(context.Context, requests) error { return nil })).
		WithOptions(mccontroller.Options{
			MaxConcurrentReconciles: l.workers,
			NewQueue:                func(string, workqueue.TypedRateLimiter[queue.Request]) requests { return retainFailures{l.queue} },
		}).
		Complete(l)
}

// retainFailures leaves the back-off to loop.run. controller-runtime would log every retry, and reset
// the back-off of work that is still under way.
type retainFailures struct {
	workqueue.TypedRateLimitingInterface[queue.Request]
}

func (retainFailures) Forget(queue.Request) {}

func request(infraID tenant.ID, key table.Key) queue.Request {
	return queue.Request{ClusterName: fleet.Name(infraID), Request: reconcile.Request{NamespacedName: key}}
}

func (l *loop) takes(infraID tenant.ID) bool {
	return l.on && l.controllers.Fleet.Term(infraID.Namespace) != nil
}

func (l *loop) add(infraID tenant.ID, key table.Key) {
	if l.takes(infraID) {
		l.fair.Add(request(infraID, key))
	}
}

func (l *loop) addBacklog(infraID tenant.ID, key table.Key) {
	if l.takes(infraID) {
		l.fair.AddBacklog(request(infraID, key))
	}
}

// Reconcile never lets a tenant keep a worker. Work that waits for one goes on by itself, and still
// counts against that tenant's share of the queue.
func (l *loop) Reconcile(ctx context.Context, req queue.Request) (reconcile.Result, error) {
	if !l.waitsOnTenant {
		l.run(ctx, req)
		return reconcile.Result{}, nil
	}
	finished := make(chan struct{})
	l.fair.Hold(req)
	go func() {
		defer close(finished)
		defer l.fair.Done(req)
		l.run(ctx, req)
	}()
	select {
	case <-finished:
	case <-time.After(patience):
	}
	return reconcile.Result{}, nil
}

func (l *loop) run(ctx context.Context, req queue.Request) {
	var again time.Duration
	var err error
	if p := l.controllers.begin(ctx, l, req); p != nil {
		err = metrics.Contain(func() (err error) { again, err = l.work(p); return err })
		p.end()
	}
	if err == nil {
		l.queue.Forget(req)
		l.failing.Delete(req)
		if again > 0 {
			l.queue.AddAfter(req, again)
		}
		return
	}
	l.queue.AddRateLimited(req)
	if kube.Raced(err) && l.queue.NumRequeues(req) < persistentAfter || errors.Is(err, context.Canceled) {
		return
	}
	if _, logged := l.failing.LoadOrStore(req, true); !logged {
		l.logger(req).Error(errors.New(text.Plain(err.Error(), 4000)), "Cannot reconcile, and will keep trying")
	}
}

func (l *loop) logger(req queue.Request) logr.Logger {
	log := l.controllers.manager.GetLogger().WithValues("tenant", req.ClusterName)
	if l.key != "" {
		log = log.WithValues(l.key, klog.KRef(req.Namespace, req.Name))
	}
	return log
}
