// Package reflector keeps stores in step with the resources of an API server, and reports when it cannot.
//
// Reflector is the one list-and-watch loop. It returns at the first failure, and its caller decides
// what that means. A Group, which reads the infra or management cluster, retries and reports its
// stores as stale meanwhile. Package remote, which reads a tenant, closes the tenant's connection.
//
// client-go's reflector is not used because it hides failures: it retries a refused connection
// silently, waits for ever on a request that hangs, and resumes its watch on a server that was restored
// from a backup.
package reflector

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/watchdog"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/metrics"
)

// pageSize bounds how many whole objects are in memory at a time.
const pageSize = 250

var (
	// ErrRestored says that the server's resource version is older than one that it sent before.
	ErrRestored = errors.New("the server's resource versions went back, as after a restore from a backup")
	// ErrListTimeout says that a list was not complete within Reflector.ListTimeout.
	ErrListTimeout = errors.New("the list did not end in time")
)

// ListerWatcher sends the requests for one resource. It bounds the time that each may take.
type ListerWatcher interface {
	// List requests one page, and passes each of its objects to add.
	List(ctx context.Context, options metav1.ListOptions, add func(client.Object) error) (metav1.ListMeta, error)
	// Watch returns once the server has accepted the watch.
	Watch(ctx context.Context, options metav1.ListOptions) (Watcher, error)
	// RetryDelay returns how long to wait before a failed request is sent again, or 0 to give up.
	// The request has been sent tries times, and elapsed has passed since the first.
	RetryDelay(ctx context.Context, err error, tries int, elapsed time.Duration) time.Duration
}

// Watcher is an open watch.
type Watcher interface {
	// Next returns the next event. The error is io.EOF if the server has ended the watch normally or
	// no event has begun within timeout. An event of the type Error is returned as an error.
	Next(timeout time.Duration) (watch.EventType, client.Object, error)
	// Stop ends the watch. It may be called during Next, and more than once.
	Stop()
}

// Sink stores what a Reflector reads. An error from it stops the Reflector.
type Sink interface {
	// BeginList returns add, which is called with each object of a list, and commit, which is called
	// once the list is complete. Only commit may remove the objects that the list lacks.
	BeginList() (add func(client.Object) error, commit func(version string))
	// Observe applies one watch event.
	Observe(object client.Object, deleted bool) error
}

// Reflector fills a Sink from a ListerWatcher. Call List, optionally OpenWatch, and then Run, one after
// the other. After a failure, start again with List. The other methods may be called at any time.
type Reflector struct {
	// Name is the resource's name in errors and logs.
	Name string
	// Target is the cluster's label in metrics.
	Target kube.Target
	Source ListerWatcher
	Sink   Sink
	// ListTimeout bounds all the pages of a list together, unless it is zero.
	ListTimeout time.Duration

	watchdog watchdog.Watchdog

	mu sync.Mutex
	// version is the resource version up to which the Sink is filled.
	version string
	// watcher is nil while no watch is open.
	watcher Watcher
	// relistRequested is set from Relist until the next list begins.
	relistRequested bool
}

// List reads the latest version of every object into the Sink.
func (r *Reflector) List(ctx context.Context) error {
	if r.ListTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, r.ListTimeout, ErrListTimeout)
		defer cancel()
	}
	r.mu.Lock()
	r.relistRequested = false
	r.mu.Unlock()

	add, commit := r.Sink.BeginList()
	options := metav1.ListOptions{Limit: pageSize}
	for {
		page, err := r.listPage(ctx, options, add)
		if err != nil {
			return err
		}
		if page.Continue == "" {
			commit(page.ResourceVersion)
			r.setVersion(page.ResourceVersion)
			r.watchdog.Listed()
			return nil
		}
		options.Continue = page.Continue
	}
}

// OpenWatch starts a watch at the last version. Run does that too, so it is only for a caller that must
// know whether the resource can be watched before it goes on.
func (r *Reflector) OpenWatch(ctx context.Context) error {
	var watcher Watcher
	tries, err := r.withRetries(ctx, "watch", func() (err error) {
		watcher, err = r.Source.Watch(ctx, metav1.ListOptions{
			Watch:               true,
			ResourceVersion:     r.Version(),
			AllowWatchBookmarks: true,
			TimeoutSeconds:      new(r.watchdog.Open()),
		})
		return err
	})
	if err != nil {
		return err
	}
	if tries > 1 { // the server may have been restored while it refused the watch
		if err := r.checkVersion(ctx, r.Version()); err != nil {
			watcher.Stop()
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watcher = watcher
	return nil
}

// Run applies events to the Sink, and opens a new watch whenever one ends. It lists again when events
// may have been missed. It returns only with an error.
func (r *Reflector) Run(ctx context.Context) error {
	for step := watchdog.Resume; ; {
		var err error
		if step, err = r.watch(ctx, step); err != nil {
			return err
		}
		if err := r.prepareNextWatch(ctx, step); err != nil {
			return err
		}
	}
}

// watch applies the events of the watch that follows a step, and returns the next step.
func (r *Reflector) watch(ctx context.Context, step watchdog.Step) (watchdog.Step, error) {
	if r.watcher == nil {
		if err := r.OpenWatch(ctx); err != nil {
			return r.stepAfter(ctx, err)
		}
	}
	var checked <-chan error
	if step == watchdog.CheckVersion {
		checked = r.checkVersionBesideWatch(ctx)
	}
	ended := r.applyEvents()
	if checked != nil {
		if err := <-checked; err != nil {
			return 0, err
		}
	}
	return r.stepAfter(ctx, fmt.Errorf("watch %s: %w", r.Name, ended))
}

// checkVersionBesideWatch starts checkVersion, which stops the open watch if it fails. Events need not wait for
// the answer, because a server that is behind sends none. Only the watch after this one does.
func (r *Reflector) checkVersionBesideWatch(ctx context.Context) <-chan error {
	watcher, version, checked := r.watcher, r.Version(), make(chan error, 1)
	go func() {
		err := metrics.Contain(func() error { return r.checkVersion(ctx, version) })
		if err != nil {
			watcher.Stop()
		}
		checked <- err
	}()
	return checked
}

// stepAfter returns how to go on after a watch that ended with err, or could not be opened.
func (r *Reflector) stepAfter(ctx context.Context, err error) (watchdog.Step, error) {
	switch {
	case r.wantsRelist() && ctx.Err() == nil:
		return watchdog.Relist, nil
	case errors.Is(err, io.EOF):
		return r.watchdog.Ended(), nil
	case apierrors.IsResourceExpired(err), apierrors.IsGone(err):
		// This is no failure: without bookmarks, the version of a resource that does not change expires.
		return watchdog.Relist, nil
	default:
		return 0, err
	}
}

// applyEvents reads the open watch until it ends, and returns why it did.
func (r *Reflector) applyEvents() error {
	defer r.closeWatch()
	for !r.wantsRelist() {
		eventType, object, err := r.watcher.Next(r.watchdog.Timeout())
		if err != nil {
			return err
		}
		r.setVersion(object.GetResourceVersion())
		if eventType == watch.Bookmark {
			r.watchdog.BookmarkReceived()
			continue
		}
		r.watchdog.ChangeReceived()
		if err := r.Sink.Observe(object, eventType == watch.Deleted); err != nil {
			return err
		}
	}
	return io.EOF
}

// prepareNextWatch waits until the next request may be sent, and lists again if the step asks for it.
func (r *Reflector) prepareNextWatch(ctx context.Context, step watchdog.Step) error {
	if step == watchdog.ReplaceSilent {
		metrics.SilentWatches.WithLabelValues(string(r.Target)).Inc()
		// A tenant's silent watch shows in its status. In the log, a fleet of them would drown all else.
		if r.Target != kube.Tenant {
			logr.FromContextOrDiscard(ctx).Info("Replacing a watch that has gone silent")
		}
	}
	if err := kube.Sleep(ctx, r.watchdog.Backoff()); err != nil {
		return err
	}
	if step == watchdog.Resume || step == watchdog.CheckVersion {
		return nil
	}
	if err := r.checkVersion(ctx, r.Version()); err != nil {
		return err
	}
	return r.List(ctx)
}

// checkVersion returns ErrRestored if the server is behind a version that it has sent.
func (r *Reflector) checkVersion(ctx context.Context, sent string) error {
	page, err := r.listPage(ctx, metav1.ListOptions{Limit: 1}, func(client.Object) error { return nil })
	if err == nil && watchdog.WentBack(sent, page.ResourceVersion) {
		return ErrRestored
	}
	return err
}

func (r *Reflector) listPage(
	ctx context.Context, options metav1.ListOptions, add func(client.Object) error,
) (page metav1.ListMeta, err error) {
	_, err = r.withRetries(ctx, "list", func() (err error) {
		page, err = r.Source.List(ctx, options, add)
		return err
	})
	return page, err
}

// withRetries repeats a single request for as long as the Source says. If every refused request made
// the whole sync start over, it would rarely complete on a server that sheds some of its load.
func (r *Reflector) withRetries(ctx context.Context, verb string, send func() error) (tries int, err error) {
	began := time.Now()
	for tries = 1; ; tries++ {
		err = send()
		if err == nil {
			return tries, nil
		}
		err = fmt.Errorf("%s %s: %w", verb, r.Name, err)
		delay := r.Source.RetryDelay(ctx, err, tries, time.Since(began))
		if delay == 0 || kube.Sleep(ctx, delay) != nil {
			return tries, err
		}
	}
}

// Relist makes Run end its watch and list again. It does not wait for that.
func (r *Reflector) Relist() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.relistRequested = true
	if r.watcher != nil {
		r.watcher.Stop()
	}
}

// Version returns the last resource version that was read.
func (r *Reflector) Version() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.version
}

// Silent reports whether a watch has gone silent, and no later one has been seen to work.
func (r *Reflector) Silent() bool { return r.watchdog.Silent() }

func (r *Reflector) setVersion(version string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.version = version
}

func (r *Reflector) wantsRelist() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.relistRequested
}

func (r *Reflector) closeWatch() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watcher.Stop()
	r.watcher = nil
}
