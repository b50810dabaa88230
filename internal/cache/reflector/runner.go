package reflector

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kvfleet/kvfleet/internal/cache/watchdog"
	"github.com/kvfleet/kvfleet/internal/kube"
)

// absentRetryPeriod is how often an optional resource is looked for while it cannot be read.
const absentRetryPeriod = 5 * time.Second

// failureBackoff spaces the attempts of a Reflector that keeps failing.
var failureBackoff = wait.Backoff{
	Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.5, Cap: 2 * time.Second, Steps: math.MaxInt,
}

// runner runs the Reflector of one resource in one namespace, or in all, and starts it again when it fails.
type runner struct {
	reflector Reflector
	source    clientListerWatcher
	status    status
}

func newRunner(resource Resource, namespace string, sink Sink) *runner {
	r := &runner{}
	r.source = clientListerWatcher{
		Resource: resource, namespace: namespace, status: &r.status, timeout: initialRequestTimeout,
	}
	r.reflector = Reflector{Name: resource.Name, Target: kube.Infra, Source: &r.source, Sink: sink}
	return r
}

// run returns when ctx has ended. Every attempt begins with a list: during a failure the server may have
// been restored from a backup, and have passed the last version again since.
func (r *runner) run(ctx context.Context) {
	log := logr.FromContextOrDiscard(ctx).WithValues("resource", r.source.Name, "namespace", r.source.namespace)
	ctx = logr.NewContext(kube.NoWaiting(ctx), log)
	backoff := failureBackoff
	for ctx.Err() == nil {
		attempt, began := r.status.beginAttempt(ctx), time.Now()
		err := r.listAndWatch(attempt)
		if time.Since(began) > failureBackoff.Cap {
			backoff = failureBackoff
		}
		switch {
		case attempt.Err() != nil: // ctx has ended, or Check has asked for a new list
		case errors.Is(err, ErrRestored): // the next list records the restore
		case r.source.Optional != nil && r.source.Optional(err):
			r.status.recordAbsent(ctx, err)
			_ = kube.Sleep(attempt, absentRetryPeriod)
		default:
			r.status.recordFailure(ctx, err)
			_ = kube.Sleep(ctx, kube.Delay(err)) // not even Check may cut Retry-After short
			_ = kube.Sleep(attempt, backoff.Step())
		}
	}
}

func (r *runner) listAndWatch(ctx context.Context) error {
	before := r.reflector.Version()
	if err := r.reflector.List(ctx); err != nil {
		return err
	}
	r.source.timeout = initialRequestTimeout
	r.status.recordListed(ctx, watchdog.WentBack(before, r.reflector.Version()))
	return r.reflector.Run(ctx)
}
