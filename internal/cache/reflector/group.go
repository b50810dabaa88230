package reflector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/store"
)

// ErrNotSynced says that a resource is still being listed.
var ErrNotSynced = errors.New("not synced yet")

// Resource is a resource of the infra or management cluster.
type Resource struct {
	Name   string
	Client client.WithWatch
	// Lists has an empty list for each API version of the resource. The first that is served is used.
	Lists []client.ObjectList
	// Labels and Fields are selectors for the server.
	Labels, Fields string
	// Optional, if set, says which errors mean that kvfleet is to work without the resource.
	Optional func(error) bool
}

// Group is a set of Reflectors that are started, awaited and reported on together. Each of them retries
// until the Group is stopped. Groups are combined by appending them.
type Group []*runner

// NewGroup returns a Group that fills a store from each of the namespaces, or from all if there are none.
// transform returns what is kept of an object, or nil to leave the object out.
func NewGroup[O client.Object, T any](
	from Resource, namespaces []string, into *store.Store[T], transform func(O) *T,
) Group {
	return NewGroupInto(from, namespaces, Into(into, transform))
}

// NewGroupInto is NewGroup for one watch that fills several stores. The destinations are given the same
// object, in order, so one whose transform modifies or keeps the object must come last.
func NewGroupInto(from Resource, namespaces []string, destinations ...Destination) Group {
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	var group Group
	for _, namespace := range namespaces {
		var sinks multiSink
		for _, destination := range destinations {
			sinks = append(sinks, destination(namespace))
		}
		group = append(group, newRunner(from, namespace, sinks))
	}
	return group
}

// running has each *runner of the process that has been started as a key.
var running sync.Map

// Running returns all Reflectors of the process's Groups that run now, so that no report on Health can
// leave one out.
func Running() (group Group) {
	for r := range running.Range {
		group = append(group, r.(*runner))
	}
	slices.SortFunc(group, func(a, b *runner) int { return cmp.Compare(a.source.namespace, b.source.namespace) })
	return group
}

// Start runs the Reflectors until ctx ends.
func (g Group) Start(ctx context.Context) error {
	var started sync.WaitGroup
	for _, r := range g {
		started.Go(func() {
			running.Store(r, nil)
			defer running.Delete(r)
			r.run(ctx)
		})
	}
	started.Wait()
	return nil
}

// Check returns nil if every resource was listed after the moment, which may be the zero time. Otherwise
// it has the others listed again, and returns a failure that prevents that, or else ErrNotSynced.
func (g Group) Check(moment time.Time) (err error) {
	for _, r := range g {
		listed, failure := r.status.listedSince(moment)
		switch {
		case failure != nil:
			err = failure
		case !listed && err == nil:
			err = fmt.Errorf("%s: %w", r.source.Name, ErrNotSynced)
		}
	}
	return err
}

// Wait calls Check until it returns something other than ErrNotSynced, and returns that.
func (g Group) Wait(ctx context.Context, moment time.Time) error {
	return wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		if err := g.Check(moment); !errors.Is(err, ErrNotSynced) {
			return true, err
		}
		return false, nil
	})
}

// Ready returns nil if every resource has been listed, and each one that is not optional can still be read.
func (g Group) Ready() error {
	var failures []error
	for _, r := range g {
		if health, absent := r.status.health(); !absent {
			failures = append(failures, health.Stale)
		}
	}
	return cmp.Or(errors.Join(failures...), g.Check(time.Time{}))
}

// Health says whether what is stored of one resource can be trusted.
type Health struct {
	Resource string
	// Stale is why it cannot, or nil.
	Stale error
	// Restored is when the resource's versions last went back, or zero if they never have.
	Restored time.Time
}

// Health returns one entry for each resource, over all of its namespaces, sorted by name.
func (g Group) Health() []Health {
	byResource := map[string]Health{}
	for _, r := range g {
		name := r.source.Name
		own, _ := r.status.health()
		if own.Stale == nil && r.reflector.Silent() {
			own.Stale = fmt.Errorf("watch %s: it has gone silent", name)
		}
		merged := byResource[name]
		merged.Resource, merged.Stale = name, cmp.Or(merged.Stale, own.Stale)
		if own.Restored.After(merged.Restored) {
			merged.Restored = own.Restored
		}
		byResource[name] = merged
	}
	return slices.SortedFunc(maps.Values(byResource), func(a, b Health) int {
		return cmp.Compare(a.Resource, b.Resource)
	})
}
