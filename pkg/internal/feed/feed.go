// Package feed keeps tables in step with resources of the infra or management cluster.
package feed

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/table"
)

const (
	retryPause  = time.Second
	absentPause = 5 * time.Second
)

// Source is a resource to watch.
type Source struct {
	Name   string
	Client client.WithWatch
	// Lists are empty lists of the resource. Of several versions, the first that is served is used.
	Lists          []client.ObjectList
	Labels, Fields string
	// Optional picks out the errors with which kvfleet does without the resource.
	Optional func(error) bool
}

// feed keeps a table in step with one resource in one namespace, or in all.
type feed struct {
	Source
	namespace string
	store     cache.ReflectorStore

	mu sync.Mutex
	// started is when the current attempt began, and asOf when the last one did that filled the table.
	started, asOf time.Time
	restart       context.CancelFunc
	failure       error
}

// New watches from in each namespace. read turns an object into its row, or into nil.
func New[O client.Object, T any](from Source, namespaces []string, into *table.Table[T], read func(O) *T) (feeds Feeds) {
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	for _, namespace := range namespaces {
		f := &feed{Source: from, namespace: namespace}
		f.store = &store[O, T]{feed: f, table: into, read: read}
		feeds = append(feeds, f)
	}
	return feeds
}

func (f *feed) run(ctx context.Context) {
	log, reported := logr.FromContextOrDiscard(ctx).WithValues("resource", f.Name, "namespace", f.namespace), false
	for ctx.Err() == nil {
		pause, err := retryPause, f.attempt(ctx)
		absent := err != nil && f.Optional != nil && f.Optional(err)
		switch {
		case errors.Is(err, context.Canceled):
			pause = 0
		case absent:
			pause = absentPause
			f.filled()
			if !reported {
				log.Info("Doing without a resource until it can be read", "cause", err.Error())
			}
		case err != nil:
			f.failed(err)
			if !reported {
				log.Error(err, "Cannot watch a resource")
			}
		}
		reported = err != nil && !errors.Is(err, context.Canceled)
		select {
		case <-f.begin(ctx).Done():
		case <-time.After(pause):
		}
	}
}

// begin returns a context that ends when the feed is told to start over.
func (f *feed) begin(ctx context.Context) context.Context {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.restart != nil {
		f.restart()
	}
	f.started = time.Now()
	ctx, f.restart = context.WithCancel(ctx)
	return ctx
}

// attempt lists and then watches, until that fails or must start over.
func (f *feed) attempt(ctx context.Context) (err error) {
	ctx = logr.NewContext(f.begin(ctx), logr.Discard())
	for _, list := range f.Lists {
		// The default back-off would leave the cache stale for up to a minute after an outage.
		backoff := &wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: math.MaxInt32, Cap: 2 * time.Second}
		reflector := cache.NewReflectorWithOptions(f.listWatch(list), nil, f.store, cache.ReflectorOptions{Name: f.Name, TypeDescription: f.Name, Backoff: backoff})
		if err = reflector.ListAndWatchWithContext(ctx); !apierrors.IsNotFound(err) {
			break
		}
	}
	if ctx.Err() != nil {
		return context.Canceled
	}
	return err
}

func (f *feed) listWatch(empty client.ObjectList) *cache.ListWatch {
	narrow := func(raw metav1.ListOptions) *client.ListOptions {
		raw.LabelSelector, raw.FieldSelector = f.Labels, f.Fields
		return &client.ListOptions{Namespace: f.namespace, Limit: raw.Limit, Continue: raw.Continue, Raw: &raw}
	}
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.ResourceVersion = "" // "0" would accept a list of any age
			list := empty.DeepCopyObject().(client.ObjectList)
			return list, f.Client.List(ctx, list, narrow(options))
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return f.Client.Watch(ctx, empty.DeepCopyObject().(client.ObjectList), narrow(options))
		},
	}
}

func (f *feed) filled() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.asOf, f.failure = f.started, nil
}

func (f *feed) failed(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failure = err
}

// freshSince reports whether the table was listed after that moment, and has it listed if not.
func (f *feed) freshSince(moment time.Time) (fresh bool, failure error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.asOf.After(moment) {
		return true, nil
	}
	if f.restart != nil && f.started.Before(moment) {
		f.restart()
	}
	return false, f.failure
}

// Feeds are the watches behind a set of tables.
type Feeds []*feed

// Start runs the watches until ctx ends.
func (feeds Feeds) Start(ctx context.Context) error {
	var running sync.WaitGroup
	for _, f := range feeds {
		running.Go(func() { f.run(ctx) })
	}
	running.Wait()
	return nil
}

// ErrNotSynced says that a table is still being listed.
var ErrNotSynced = errors.New("not synced yet")

// Check returns nil if every table was listed after the moment, which may be the zero time. If not,
// it sees that they will be, and returns the cause or ErrNotSynced.
func (feeds Feeds) Check(moment time.Time) (err error) {
	for _, f := range feeds {
		switch fresh, failure := f.freshSince(moment); {
		case failure != nil:
			err = failure
		case !fresh && err == nil:
			err = fmt.Errorf("%s: %w", f.Name, ErrNotSynced)
		}
	}
	return err
}

// Wait returns once Check passes or fails for a cause.
func (feeds Feeds) Wait(ctx context.Context, moment time.Time) error {
	return wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		if err := feeds.Check(moment); !errors.Is(err, ErrNotSynced) {
			return true, err
		}
		return false, nil
	})
}
