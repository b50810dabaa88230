// Package reflector keeps tables in step with resources of the infra or management cluster, and says when
// it cannot.
//
// client-go's reflector would hide that: it retries a refused connection without a word, waits for
// ever on a request that hangs, and resumes its watch on a server that was restored from a backup.
package reflector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/cache/watchdog"
	"github.com/kvfleet/kvfleet/internal/kube"
)

const (
	firstPause, longestPause = 250 * time.Millisecond, 2 * time.Second
	absentPause              = 5 * time.Second
)

// Resource is a resource to watch.
type Resource struct {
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
	Resource
	namespace string
	sink      sink

	// These four belong to the feed's goroutine.
	dog watchdog.Watchdog
	// served is the one of Lists that was last listed, and version how far it has been read.
	served  client.ObjectList
	version string
	// patience is how long a request may take.
	patience time.Duration

	mu sync.Mutex
	// started is when the current attempt began, and asOf when the last one did that filled the table.
	started, asOf time.Time
	restart       context.CancelFunc
	// failure is why there is no watch, since failing. absent says that Optional accepts it.
	failure error
	failing time.Time
	absent  bool
	// listed is set by the first list, and restored when one last had an older version than was known.
	listed   bool
	restored time.Time
}

// NewGroup watches from in each namespace. read turns an object into its row, or into nil.
func NewGroup[O client.Object, T any](from Resource, namespaces []string, into *store.Store[T], read func(O) *T) (feeds Group) {
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	for _, namespace := range namespaces {
		feeds = append(feeds, &feed{Resource: from, namespace: namespace, patience: firstPatience, sink: &storeSink[O, T]{into, namespace, read}})
	}
	return feeds
}

func (f *feed) run(ctx context.Context) {
	ctx = logr.NewContext(kube.NoWaiting(ctx), logr.FromContextOrDiscard(ctx).WithValues("resource", f.Name, "namespace", f.namespace))
	for pause := firstPause; ctx.Err() == nil; {
		attempt, began := f.begin(ctx), time.Now()
		err := f.listAndWatch(attempt)
		if time.Since(began) > longestPause {
			pause = firstPause
		}
		switch {
		case attempt.Err() != nil:
		case err == nil:
			_ = kube.Sleep(attempt, f.dog.Pause())
		case f.Optional != nil && f.Optional(err):
			f.doWithout(ctx, err)
			_ = kube.Sleep(attempt, absentPause)
		default:
			f.failed(ctx, err)
			_ = kube.Sleep(ctx, kube.Delay(err))
			_ = kube.Sleep(attempt, wait.Jitter(pause, 0.5))
			pause = min(2*pause, longestPause)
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
	if f.absent || kube.Delay(f.failure) > 0 && f.lastingFailure() == nil {
		return false, nil
	}
	return false, f.failure
}

// Group are the watches behind a set of tables.
type Group []*feed

// Start runs the watches until ctx ends.
func (feeds Group) Start(ctx context.Context) error {
	var group sync.WaitGroup
	for _, f := range feeds {
		group.Go(func() {
			running.Store(f, nil)
			defer running.Delete(f)
			f.run(ctx)
		})
	}
	group.Wait()
	return nil
}

// running has each *feed that runs as a key.
var running sync.Map

// Running returns the feeds of the whole process, so that none is left out of the reports on Health.
func Running() (feeds Group) {
	for f := range running.Range {
		feeds = append(feeds, f.(*feed))
	}
	slices.SortFunc(feeds, func(a, b *feed) int { return cmp.Compare(a.namespace, b.namespace) })
	return feeds
}

// ErrNotSynced says that a table is still being listed.
var ErrNotSynced = errors.New("not synced yet")

// Check returns nil if every table was listed after the moment, which may be the zero time. If not,
// it sees that they will be, and returns the cause or ErrNotSynced.
func (feeds Group) Check(moment time.Time) (err error) {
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
func (feeds Group) Wait(ctx context.Context, moment time.Time) error {
	return wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		if err := feeds.Check(moment); !errors.Is(err, ErrNotSynced) {
			return true, err
		}
		return false, nil
	})
}
