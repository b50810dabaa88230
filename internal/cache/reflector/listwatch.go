package reflector

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/kube"
)

const (
	// A request that takes longer than its timeout fails. The next one gets twice the time, up to the
	// server's own limit, so that a slow list succeeds in the end.
	initialRequestTimeout = 15 * time.Second
	maxRequestTimeout     = time.Minute
	// minWatchDuration is how long a watch that delivers no change must stay open to count as working. client-go
	// turns some failures to connect into a watch that is already closed.
	minWatchDuration = time.Second
)

var errWatchClosedAtOnce = errors.New("the watch was closed at once")

// clientListerWatcher is the ListerWatcher of the infra and management clusters. It uses an ordinary
// client, because those servers are trusted.
type clientListerWatcher struct {
	Resource
	namespace string
	// status is told when the server asks to wait, and when a watch works.
	status *status

	// served is the element of Lists that the server last answered for.
	served  client.ObjectList
	timeout time.Duration
	// watchWorks says that the open watch has lasted for minWatchDuration, or has delivered a change.
	watchWorks atomic.Bool
}

// List implements ListerWatcher.
func (lw *clientListerWatcher) List(
	ctx context.Context, options metav1.ListOptions, add func(client.Object) error,
) (metav1.ListMeta, error) {
	page, err := lw.requestPage(ctx, options)
	if err != nil {
		return metav1.ListMeta{}, err
	}
	if lw.watchWorks.Load() { // this checks the version beside that watch, and may have had to wait
		lw.status.recordWatching(ctx)
	}
	// Each item is copied, so that a store that keeps one object does not keep its whole page.
	err = meta.EachListItemWithAlloc(page, func(item runtime.Object) error {
		object, isObject := item.(client.Object)
		if !isObject {
			return fmt.Errorf("unexpected %T", item)
		}
		return add(object)
	})
	return metav1.ListMeta{ResourceVersion: page.GetResourceVersion(), Continue: page.GetContinue()}, err
}

// requestPage tries each API version of the resource for a first page, and stays with the one that is served.
func (lw *clientListerWatcher) requestPage(
	ctx context.Context, options metav1.ListOptions,
) (page client.ObjectList, err error) {
	candidates := lw.Lists
	if options.Continue != "" {
		candidates = []client.ObjectList{lw.served}
	}
	for _, empty := range candidates {
		page = empty.DeepCopyObject().(client.ObjectList)
		request, cancel := context.WithCancel(ctx)
		err = lw.withTimeout(cancel, func() error { return lw.Client.List(request, page, lw.clientOptions(options)) })
		cancel()
		if err == nil {
			lw.served = empty
		}
		if !apierrors.IsNotFound(err) {
			break
		}
	}
	return page, err
}

// Watch implements ListerWatcher.
func (lw *clientListerWatcher) Watch(ctx context.Context, options metav1.ListOptions) (Watcher, error) {
	request, cancel := context.WithCancel(ctx)
	w := &clientWatcher{ctx: request, cancel: cancel, source: lw}
	err := lw.withTimeout(cancel, func() (err error) {
		empty := lw.served.DeepCopyObject().(client.ObjectList)
		w.events, err = lw.Client.Watch(request, empty, lw.clientOptions(options))
		return err
	})
	if err != nil {
		w.Stop()
		return nil, err
	}
	w.becameStable = time.After(minWatchDuration)
	return w, nil
}

// RetryDelay implements ListerWatcher. It repeats a request whenever the server answers with Retry-After.
func (lw *clientListerWatcher) RetryDelay(ctx context.Context, err error, _ int, _ time.Duration) time.Duration {
	delay := kube.Delay(err)
	if delay > 0 {
		lw.status.recordFailure(ctx, err)
	}
	return delay
}

// withTimeout calls send, and calls cancel if that takes too long. A context with a deadline would not
// do, since it would also end a watch that has been accepted.
func (lw *clientListerWatcher) withTimeout(cancel context.CancelFunc, send func() error) error {
	timer := time.AfterFunc(lw.timeout, cancel)
	err := send()
	if !timer.Stop() {
		err = fmt.Errorf("no answer within %v", lw.timeout)
		lw.timeout = min(2*lw.timeout, maxRequestTimeout)
	}
	return err
}

func (lw *clientListerWatcher) clientOptions(raw metav1.ListOptions) *client.ListOptions {
	raw.LabelSelector, raw.FieldSelector = lw.Labels, lw.Fields
	return &client.ListOptions{Namespace: lw.namespace, Limit: raw.Limit, Continue: raw.Continue, Raw: &raw}
}

// clientWatcher is a client-go watch as a Watcher.
type clientWatcher struct {
	ctx    context.Context
	cancel context.CancelFunc
	events watch.Interface
	source *clientListerWatcher
	// becameStable fires after minWatchDuration.
	becameStable <-chan time.Time
}

// Next implements Watcher.
func (w *clientWatcher) Next(timeout time.Duration) (watch.EventType, client.Object, error) {
	timedOut := time.After(timeout)
	for {
		select {
		case <-w.ctx.Done():
			return "", nil, w.ctx.Err()
		case <-w.becameStable:
			w.recordWorking()
		case <-timedOut:
			return "", nil, io.EOF
		case event, open := <-w.events.ResultChan():
			object, isObject := event.Object.(client.Object)
			switch {
			case !open && !w.source.watchWorks.Load():
				return "", nil, errWatchClosedAtOnce
			case !open:
				return "", nil, io.EOF
			case event.Type == watch.Error || !isObject:
				return "", nil, apierrors.FromObject(event.Object)
			case event.Type != watch.Bookmark:
				w.recordWorking()
			}
			return event.Type, object, nil
		}
	}
}

func (w *clientWatcher) recordWorking() {
	if !w.source.watchWorks.Swap(true) {
		w.source.status.recordWatching(w.ctx)
	}
}

// Stop implements Watcher.
func (w *clientWatcher) Stop() {
	w.source.watchWorks.Store(false)
	w.cancel()
	if w.events != nil {
		w.events.Stop()
	}
}
