package fleet

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/kvfleet/kvfleet/internal/writer"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
	mccontroller "sigs.k8s.io/multicluster-runtime/pkg/controller"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/metrics"
	"github.com/kvfleet/kvfleet/internal/queue"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/text"
)

const (
	// reconcileTimeout bounds the live reads of a reconcile. Each write has a shorter limit of its own.
	reconcileTimeout = 2 * time.Minute
	longestHoldBack  = time.Minute
)

// Reconciler is one controller's decisions and its watches.
type Reconciler interface {
	Reconcile(context.Context, *Work) (reconcile.Result, error)
	// WatchInfra subscribes to the infra cluster's tables until ctx ends.
	WatchInfra(ctx context.Context)
	// WatchTenant subscribes to the tables of a connection that has just been engaged.
	WatchTenant(ctx context.Context, t *Tenant, conn *remote.Connection)
	// Resync queues all of a tenant's objects: when it is taken on, is engaged, or has a new Spec.
	Resync(t *Tenant)
}

// ControllerOptions size a Controller.
type ControllerOptions struct {
	// Name labels its metrics. LogKey is the log key for the object of a request, if it has one.
	Name, LogKey string
	Workers      int
	// The rest are those of queue.Options.
	PerTenant, BacklogAtOnce int
	LivePatience             time.Duration
}

// Controller is a multicluster-runtime controller with a fair queue. A nil Controller is one that is
// turned off, and ignores what is added to it.
type Controller struct {
	options    ControllerOptions
	fleet      *Fleet
	queue      *queue.Fair
	reconciler Reconciler
	inner      mccontroller.Controller
	log        logr.Logger
	// failing holds the requests whose failure has been logged.
	failing sync.Map
}

// NewController returns a Controller that takes requests, and works on them once it is complete.
func (f *Fleet) NewController(options ControllerOptions) *Controller {
	sizes := queue.Options{Name: options.Name, PerTenant: options.PerTenant, BacklogAtOnce: options.BacklogAtOnce, LivePatience: options.LivePatience}
	return &Controller{options: options, fleet: f, queue: queue.New(sizes, func(name multicluster.ClusterName) *queue.Budget {
		if t := f.named(name); t != nil {
			return &t.budget
		}
		return &queue.Budget{}
	})}
}

// Complete adds the Controller to the manager. It does without the builder, whose watches need informers
// and leak a goroutine for each watch of each engagement.
func (c *Controller) Complete(mgr mcmanager.Manager, reconciler Reconciler) (err error) {
	type requests = workqueue.TypedRateLimitingInterface[queue.Request]
	c.reconciler, c.log = reconciler, mgr.GetLogger()
	c.inner, err = mccontroller.NewUnmanaged(c.options.Name, mgr, mccontroller.Options{
		Reconciler:              c,
		MaxConcurrentReconciles: c.options.Workers,
		NewQueue:                func(string, workqueue.TypedRateLimiter[queue.Request]) requests { return c.queue },
		// The library would log every retry, with the tenant's text as it is. See logFailure.
		LogConstructor: func(*queue.Request) logr.Logger { return logr.Discard() },
	})
	if err != nil {
		return err
	}
	c.fleet.resyncs = append(c.fleet.resyncs, reconciler.Resync)
	return errors.Join(mgr.Add(c), c.inner.Watch(source.TypedFunc[queue.Request](func(ctx context.Context, _ requests) error {
		reconciler.WatchInfra(ctx)
		for _, t := range c.fleet.Tenants() { // they may have changed before the watch began
			reconciler.Resync(t)
		}
		return nil
	})))
}

// Start runs the workers until ctx ends.
func (c *Controller) Start(ctx context.Context) error { return c.inner.Start(ctx) }

// Engage implements multicluster.Aware. The Fleet has been told of the connection before.
func (c *Controller) Engage(ctx context.Context, name multicluster.ClusterName, engaged cluster.Cluster) error {
	if t := c.fleet.named(name); t != nil {
		c.reconciler.WatchTenant(ctx, t, engaged.(*remote.Connection))
		c.reconciler.Resync(t)
	}
	return nil
}

// Add queues a live change of a tenant, which may be nil.
func (c *Controller) Add(t *Tenant, key store.Key) { c.AddSince(t, key, time.Now()) }

// AddSince is Add for a change that another controller has seen first. The zero time stands for backlog.
func (c *Controller) AddSince(t *Tenant, key store.Key, seen time.Time) {
	switch {
	case c == nil || t == nil:
	case seen.IsZero():
		c.queue.AddBacklog(t.request(key))
	default:
		c.queue.AddSince(t.request(key), seen)
	}
}

// AddBacklog queues work that no change has prompted, behind all that one has.
func (c *Controller) AddBacklog(t *Tenant, key store.Key) { c.AddSince(t, key, time.Time{}) }

// Busy reports whether the Controller has changes of the tenant to carry out, or a crowd of others'.
func (c *Controller) Busy(t *Tenant) bool { return c != nil && c.queue.Busy(t.name) }

// Bound refuses a tenant whose objects come and go under new names faster than it lets work be done.
// Its caches stay small, so no other limit would keep the queue from growing.
func (c *Controller) Bound(t *Tenant, conn *remote.Connection, objects int) {
	const deleted = 10_000
	if c.queue.LenOf(t.name) > objects+deleted {
		conn.Refuse(fmt.Sprintf("work on more than %d objects is waiting", objects+deleted))
	}
}

func (t *Tenant) request(key store.Key) queue.Request {
	return queue.Request{ClusterName: t.name, Request: reconcile.Request{NamespacedName: key}}
}

// Reconcile is called by the workers.
func (c *Controller) Reconcile(_ context.Context, request queue.Request) (reconcile.Result, error) {
	return c.queue.Run(request, func() (reconcile.Result, error) {
		result, err := c.reconcile(request)
		if seconds, asked := apierrors.SuggestsClientDelay(err); asked {
			c.queue.HoldBack(request, min(time.Duration(seconds)*time.Second, longestHoldBack))
		}
		c.logFailure(request, err)
		return result, err
	})
}

// reconcile drops a request for which the replica may not write. Taking the shard, or a new Spec,
// queues the tenant's objects again.
func (c *Controller) reconcile(request queue.Request) (result reconcile.Result, err error) {
	t := c.fleet.named(request.ClusterName)
	if t == nil || t.Spec().Frozen() {
		return result, nil
	}
	owned, done, admitted := t.shard.Begin()
	if !admitted {
		return result, nil
	}
	defer done()
	ctx, cancel := context.WithTimeout(logr.NewContext(kube.NoWaiting(owned), c.logger(request)), reconcileTimeout)
	defer cancel()

	w := c.newWork(t, request)
	err = metrics.Contain(func() (err error) { result, err = c.reconciler.Reconcile(ctx, w); return err })
	c.charge(w, request)
	if held, contested := errors.AsType[*Contested](err); contested {
		return reconcile.Result{RequeueAfter: held.Wait}, nil
	}
	if err != nil && owned.Err() != nil {
		return reconcile.Result{}, nil // the shard's next owner takes it from here
	}
	return result, err
}

func (c *Controller) newWork(t *Tenant, request queue.Request) *Work {
	f := c.fleet
	w := &Work{
		Key: request.NamespacedName, Tenant: t, Conn: t.Conn(), Changed: c.queue.Cause(request), failures: c.queue.NumRequeues(request),
		ToInfra: writer.Writer{Client: f.Client, Target: kube.Infra, DryRun: f.DryRun},
	}
	var known *remote.Cache
	if w.Conn != nil {
		known, w.ToTenant = &w.Conn.Cache, writer.Writer{Client: w.Conn.GetClient(), Target: kube.Tenant, DryRun: f.DryRun}
	}
	w.Snapshot = t.snapshot(known)
	return w
}

func (c *Controller) charge(w *Work, request queue.Request) {
	served, refused := w.ToInfra.Made+w.ToTenant.Made, w.ToInfra.Failed+w.ToTenant.Failed
	if w.Refused {
		served, refused = 0, served+refused
	}
	limits := w.Snapshot.Policy.Limits
	throttled := served > 0 && w.Tenant.budget.Charge(served, limits.WritesPerSecond, limits.WriteBurst)
	if refused > 0 && c.queue.Refused(request).Charge(refused, limits.WritesPerSecond, limits.WriteBurst) || throttled {
		w.Tenant.throttled.Store(new(time.Now()))
	}
}

// logFailure logs a failure once, however often it is retried, and a lost race only if it goes on.
func (c *Controller) logFailure(request queue.Request, err error) {
	if err == nil {
		c.failing.Delete(request)
		return
	}
	if errors.Is(err, context.Canceled) || kube.Raced(err) && c.queue.NumRequeues(request) < persistentAfter {
		return
	}
	if _, logged := c.failing.LoadOrStore(request, true); !logged {
		c.logger(request).Error(errors.New(text.Plain(err.Error(), 4000)), "Cannot reconcile, and will keep trying")
	}
}

func (c *Controller) logger(request queue.Request) logr.Logger {
	if c.options.LogKey == "" {
		return c.log.WithValues("tenant", request.ClusterName)
	}
	return c.log.WithValues("tenant", request.ClusterName, c.options.LogKey, klog.KRef(request.Namespace, request.Name))
}
