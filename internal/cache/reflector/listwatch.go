package reflector

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/watchdog"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/metrics"
)

const (
	// pageSize bounds how many whole objects are in memory at a time.
	pageSize = 250
	// A request that takes too long is a failure. The next gets twice the time, up to the server's
	// own limit, so that a slow list succeeds in the end.
	firstPatience, longestPatience = 15 * time.Second, time.Minute
	settleTime                     = time.Second
)

var errCutShort = errors.New("the watch was closed at once")

// listAndWatch fills the table and keeps it in step. It returns nil if the table must be listed again.
// So it must after any failure: the server may have been restored, and passed our version since.
func (f *feed) listAndWatch(ctx context.Context) (err error) {
	for _, empty := range f.Lists {
		if err = f.list(ctx, empty); !apierrors.IsNotFound(err) {
			break
		}
	}
	for err == nil {
		var step watchdog.Step
		switch step, err = f.watch(ctx); {
		case apierrors.IsResourceExpired(err), apierrors.IsGone(err):
			return nil
		case err != nil:
			return fmt.Errorf("watch %s: %w", f.Name, err)
		case step == watchdog.ReplaceSilent:
			logr.FromContextOrDiscard(ctx).Info("Replacing a watch that has gone silent")
			metrics.SilentWatches.WithLabelValues(string(kube.Infra)).Inc()
			return nil
		case step == watchdog.Relist:
			return nil
		case step == watchdog.CheckVersion:
			var page client.ObjectList
			page, err = f.page(ctx, f.served, &client.ListOptions{Namespace: f.namespace, Limit: 1})
			if err == nil && watchdog.WentBack(f.version, page.GetResourceVersion()) {
				return nil
			}
			_ = kube.Sleep(ctx, f.dog.Pause())
		}
	}
	return fmt.Errorf("list %s: %w", f.Name, err)
}

// list reads the latest version of every object, and shrinks each page as it arrives.
func (f *feed) list(ctx context.Context, empty client.ObjectList) error {
	add, commit := f.sink.beginList()
	for token := ""; ; {
		options := f.options(metav1.ListOptions{})
		options.Limit, options.Continue = pageSize, token
		page, err := f.page(ctx, empty, options)
		if err != nil {
			return err
		}
		// With copies, a row that keeps its object does not keep the whole page.
		if err := meta.EachListItemWithAlloc(page, add); err != nil {
			return err
		}
		if token = page.GetContinue(); token == "" {
			commit(page.GetResourceVersion())
			f.filled(ctx, watchdog.WentBack(f.version, page.GetResourceVersion()))
			f.served, f.version, f.patience = empty, page.GetResourceVersion(), firstPatience
			f.dog.Listed()
			return nil
		}
	}
}

// page waits out Retry-After itself, or a long list on a busy server would start over and over.
func (f *feed) page(ctx context.Context, empty client.ObjectList, options *client.ListOptions) (client.ObjectList, error) {
	for {
		page := empty.DeepCopyObject().(client.ObjectList)
		request, cancel := context.WithCancel(ctx)
		err := f.patiently(cancel, func() error { return f.Client.List(request, page, options) })
		cancel()
		if !f.holdBack(ctx, "list", err) {
			return page, err
		}
	}
}

// holdBack waits as long as err asks, if it does, and reports whether to send the request again.
func (f *feed) holdBack(ctx context.Context, verb string, err error) bool {
	delay := kube.Delay(err)
	if delay == 0 {
		return false
	}
	f.failed(ctx, fmt.Errorf("%s %s: %w", verb, f.Name, err))
	_ = kube.Sleep(ctx, delay)
	return ctx.Err() == nil
}

// patiently calls send, and cancel if that takes too long.
func (f *feed) patiently(cancel context.CancelFunc, send func() error) error {
	timer := time.AfterFunc(f.patience, cancel)
	err := send()
	if !timer.Stop() {
		err = fmt.Errorf("no answer within %v", f.patience)
		f.patience = min(2*f.patience, longestPatience)
	}
	return err
}

func (f *feed) options(raw metav1.ListOptions) *client.ListOptions {
	raw.LabelSelector, raw.FieldSelector = f.Labels, f.Fields
	return &client.ListOptions{Namespace: f.namespace, Raw: &raw}
}

// watch applies the events of one watch, and says how to go on.
func (f *feed) watch(ctx context.Context) (watchdog.Step, error) {
	request, cancel := context.WithCancel(ctx)
	defer cancel()
	var events watch.Interface
	err := f.patiently(cancel, func() (err error) {
		events, err = f.Client.Watch(request, f.served.DeepCopyObject().(client.ObjectList), f.options(metav1.ListOptions{
			ResourceVersion: f.version, AllowWatchBookmarks: true, TimeoutSeconds: new(f.dog.Open()),
		}))
		return err
	})
	if events != nil {
		defer events.Stop()
	}
	if f.holdBack(ctx, "watch", err) {
		return watchdog.CheckVersion, nil
	} else if err != nil {
		return 0, err
	}
	return f.follow(ctx, events)
}

func (f *feed) follow(ctx context.Context, events watch.Interface) (watchdog.Step, error) {
	// A watch counts as working once it has lasted a moment. client-go turns some failures to
	// connect into a watch that is already closed.
	settled, overdue, working := time.After(settleTime), time.After(f.dog.Patience()), false
	for {
		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-settled:
			working = true
			f.watching(ctx)
		case <-overdue:
			return f.dog.Ended(), nil
		case event, open := <-events.ResultChan():
			switch {
			case !open && !working:
				return 0, errCutShort
			case !open:
				return f.dog.Ended(), nil
			}
			if err := f.apply(event); err != nil {
				return 0, err
			}
		}
	}
}

func (f *feed) apply(event watch.Event) error {
	object, isObject := event.Object.(client.Object)
	if event.Type == watch.Error || !isObject {
		return apierrors.FromObject(event.Object)
	}
	f.version = object.GetResourceVersion()
	f.dog.Heard()
	if event.Type == watch.Bookmark {
		return nil
	}
	return f.sink.observe(object, event.Type == watch.Deleted)
}
