// Package controller runs a reconcile function for the tenants of a Fleet, from a fair queue. The
// controllers themselves are in internal/controllers.
package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"

	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/metrics"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/queue"
	"github.com/kvfleet/kvfleet/internal/text"
	"github.com/kvfleet/kvfleet/internal/writer"
)

// reconcileTimeout bounds the live reads of a reconcile. Each write has a shorter timeout of its own.
const reconcileTimeout = 2 * time.Minute

// ReconcileFunc brings the object with this key to its desired state. After an error it is called again
// with a back-off. Unless recheck is zero, it is called again after that time at the latest.
type ReconcileFunc[K comparable] func(ctx context.Context, w *Work, key K) (recheck time.Duration, err error)

// Options configure a Controller.
type Options struct {
	// Queue sizes the queue. Its Name is the controller's.
	Queue queue.Options
	// LogKey is the name under which the key is logged. It is empty if the key is not to be logged.
	LogKey string
	// MaxObjects, if set, returns the tenant's limit for the objects that the keys stand for.
	MaxObjects func(policy.Limits) int
	// IgnoresPolicy has the controller also run for a tenant whose policy is invalid.
	IgnoresPolicy bool
}

// MaxServices is the Options.MaxObjects of a controller whose keys stand for Services or twins.
func MaxServices(limits policy.Limits) int { return limits.Services }

// Controller reconciles the keys that are added to it. Its methods ignore a nil tenant.
type Controller[K comparable] struct {
	options   Options
	reconcile ReconcileFunc[K]
	queue     *queue.Queue[*fleet.Tenant, K]
	metrics   reconcileMetrics
}

// New returns a Controller. It needs no start, and stops reconciling for a shard when that is given up.
func New[K comparable](options Options, reconcile ReconcileFunc[K]) *Controller[K] {
	c := &Controller[K]{options: options, reconcile: reconcile, metrics: newMetrics(options.Queue)}
	c.queue = queue.New(options.Queue, c.run)
	return c
}

// Add queues a key for a change that has just been seen.
func (c *Controller[K]) Add(t *fleet.Tenant, key K) { c.AddSince(t, key, time.Now()) }

// AddSince queues a key for a change that was seen at the given time.
func (c *Controller[K]) AddSince(t *fleet.Tenant, key K, seen time.Time) {
	if t != nil {
		c.refuseIfPilingUp(t, c.queue.Add(t, key, seen))
	}
}

// AddAfter queues a key after a delay. All changes within the delay then cost one reconcile.
func (c *Controller[K]) AddAfter(t *fleet.Tenant, key K, delay time.Duration) {
	if t != nil {
		c.queue.AddAfter(t, key, delay)
	}
}

// AddBacklog queues a key behind all changes. It is for work that no change has caused.
func (c *Controller[K]) AddBacklog(t *fleet.Tenant, key K) {
	if t != nil {
		c.queue.AddBacklog(t, key)
	}
}

// Load is what less urgent work may know of a Controller, in order to let it go first.
type Load interface {
	// Busy reports whether it is reconciling. Requests that hang do not count.
	Busy() bool
	// Crowded reports whether it is reconciling changes of several namespaces at once, as in a drain.
	Crowded() bool
}

// Load returns the Controller's load.
func (c *Controller[K]) Load() Load { return c.queue }

// refuseIfPilingUp disconnects a tenant that creates and deletes objects faster than they are reconciled.
// Its caches stay small, so no other limit would keep the queue from growing.
func (c *Controller[K]) refuseIfPilingUp(t *fleet.Tenant, queued int) {
	const maxDeletedObjects = 10_000
	if c.options.MaxObjects == nil {
		return
	}
	limit := c.options.MaxObjects(t.Spec().Policy.Limits) + maxDeletedObjects
	if queued <= limit {
		return
	}
	if conn := t.Conn(); conn != nil {
		conn.Refuse(fmt.Sprintf("work on more than %d objects is waiting", limit))
	}
}

// run drops a key for which the replica may not write. When that changes, Fleet.Resync queues it again.
func (c *Controller[K]) run(t *fleet.Tenant, key K, attempt queue.Attempt) queue.Result {
	spec := t.Spec()
	needsValidPolicy := spec.Invalid != "" && !c.options.IgnoresPolicy
	if spec.Takeover == names.HandBack || needsValidPolicy {
		return queue.Result{}
	}
	shardCtx, done, admitted := t.Shard().Begin()
	if !admitted {
		return queue.Result{}
	}
	defer done()
	log := t.Logger()
	if c.options.LogKey != "" {
		log = log.WithValues(c.options.LogKey, fmt.Sprint(key))
	}
	ctx, cancel := context.WithTimeout(logr.NewContext(kube.NoWaiting(shardCtx), log), reconcileTimeout)
	defer cancel()

	w, finished := newWork(t, attempt), c.metrics.start()
	var recheck time.Duration
	err := metrics.Contain(func() (err error) {
		recheck, err = c.reconcile(ctx, w, key)
		return err
	})
	w.chargeWrites(attempt.LaneBudget)

	var result queue.Result
	if shardCtx.Err() == nil { // otherwise the shard's next owner does the rest
		result = resultOf(recheck, err)
	}
	finished(result)
	if worthLogging(result.Err, attempt.Failures) && !worthLogging(attempt.LastError, attempt.Failures-1) {
		log.Error(errors.New(text.Plain(result.Err.Error(), 4000)), "Cannot reconcile, and will keep trying")
	}
	return result
}

// resultOf turns each contested write in err into a recheck, and keeps the other errors.
func resultOf(recheck time.Duration, err error) queue.Result {
	var others []error
	for _, err := range flatten(err) {
		if contested, is := errors.AsType[*writer.Contested](err); is {
			recheck = Sooner(recheck, contested.Wait)
		} else {
			others = append(others, err)
		}
	}
	err = errors.Join(others...)
	return queue.Result{Err: err, RequeueAfter: recheck, RetryAfter: kube.Delay(err)}
}

// flatten undoes errors.Join.
func flatten(err error) (all []error) {
	joined, isJoined := err.(interface{ Unwrap() []error }) // not errors.As: a wrapped error is one error
	if !isJoined {
		return []error{err}
	}
	for _, part := range joined.Unwrap() {
		all = append(all, flatten(part)...)
	}
	return all
}

// worthLogging is false for a write that has only lost a race with another, unless that keeps happening.
func worthLogging(err error, earlierFailures int) bool {
	if err == nil || errors.Is(err, context.Canceled) {
		return false
	}
	return !kube.Raced(err) || earlierFailures >= persistentAfter
}

// Sooner returns the shorter of two times until a recheck. Zero stands for never.
func Sooner(a, b time.Duration) time.Duration {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}
