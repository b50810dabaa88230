// Package store is the cache behind every watch: typed rows, with indexes.
//
// It differs from an informer's store in three ways that a fleet needs. Rows are small structs, not
// API objects. A change that leaves the row equal wakes nobody. And the answer to a write can be
// put in ahead of the watch, so that the next reconcile does not write again.
package store

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// Key is an object's namespace and name.
type Key = types.NamespacedName

// Entry is a value and the resourceVersion that it was read at. Values are never changed in place.
type Entry[T any] struct {
	Value   *T
	Version string
	// superseded is when a later version came to be known of, if one has.
	superseded *time.Time
}

// catchUpTime bounds the wait for a later version, since a conflict may have had another cause.
const catchUpTime = 10 * time.Second

// Behind returns how long to wait for the watch before writing at the row's version again, or zero.
// Such a write would only fail, and load a server that already lags.
func (r Entry[T]) Behind() time.Duration {
	if r.superseded == nil {
		return 0
	}
	return max(0, catchUpTime-time.Since(*r.superseded))
}

type subscriber[T any] struct {
	done   <-chan struct{}
	notify func(before, after *T)
}

// Store holds the objects of one resource. It is safe for concurrent use.
type Store[T any] struct {
	mu          sync.RWMutex
	rows        map[Key]Entry[T]
	indexes     []*Index[T]
	postings    postings[T]
	subscribers []subscriber[T]
	// watches has an entry for each namespace with a watch of its own, or one under "" for all.
	watches map[string]*progress
}

// progress is how far one watch has come. One namespace's can be far ahead of another's.
type progress struct {
	// version is the last that the watch delivered.
	version string
	// written are the rows that were remembered since BeginList. It is nil while no list is under way.
	written map[Key]struct{}
}

// New returns an empty table.
func New[T any](indexes ...*Index[T]) *Store[T] {
	return &Store[T]{indexes: indexes}
}

// Get returns the value at key, or nil.
func (t *Store[T]) Get(key Key) *T { return t.Entry(key).Value }

// Entry returns the value at key together with its version.
func (t *Store[T]) Entry(key Key) Entry[T] {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.rows[key]
}

// Len counts the rows.
func (t *Store[T]) Len() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.rows)
}

// All returns every value, in no order.
func (t *Store[T]) All() []*T {
	t.mu.RLock()
	defer t.mu.RUnlock()
	values := make([]*T, 0, len(t.rows))
	for _, row := range t.rows {
		values = append(values, row.Value)
	}
	return values
}

// Keys returns every key, in no order.
func (t *Store[T]) Keys() []Key {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Keys(t.rows))
}

// Find returns the values that index lists under term, in no order.
func (t *Store[T]) Find(index *Index[T], term string) []*T {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.postings.find(index.digest(term))
}

// Any reports whether a value that index lists under term matches. It stops at the first, and match
// must not use the table.
func (t *Store[T]) Any(index *Index[T], term string, match func(*T) bool) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	key := index.digest(term)
	if set := t.postings.several[key]; set != nil {
		return slices.ContainsFunc(set.values, match)
	}
	value := t.postings.single[key]
	return value != nil && match(value)
}

// Count is the length of what Find would return.
func (t *Store[T]) Count(index *Index[T], term string) int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.postings.count(index.digest(term))
}

// Sum returns the weight of the rows under term, for an index from NewSum.
func (t *Store[T]) Sum(index *Index[T], term string) int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.postings.sums[index.digest(term)]
}

// Subscribe calls notify after each change until ctx ends, with nil for a row that is absent. The
// call is made on the watch's goroutine and must not block.
func (t *Store[T]) Subscribe(ctx context.Context, notify func(before, after *T)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.subscribers = append(slices.DeleteFunc(slices.Clone(t.subscribers), subscriber[T].ended), subscriber[T]{ctx.Done(), notify})
}

// Both returns a subscriber that calls visit with a changed row as it is and as it was, where there is one.
func Both[T any](visit func(*T)) func(before, after *T) {
	return func(before, after *T) {
		for _, row := range [...]*T{after, before} {
			if row != nil {
				visit(row)
			}
		}
	}
}

// Set applies one watch event, in a table that is never told to Assume. A nil value deletes the row.
func (t *Store[T]) Set(key Key, row Entry[T]) {
	t.mu.Lock()
	t.unlockAndNotify(t.set(nil, key, row))
}

// Observe is Set, but leaves a row that was remembered at this or a later version.
func (t *Store[T]) Observe(key Key, row Entry[T]) {
	t.mu.Lock()
	t.watchOf(key).version = row.Version
	var changes []change[T]
	known := t.rows[key].Version
	if echo := row.Value != nil && known == row.Version; !echo && !newer(known, row.Version) {
		changes = t.set(changes, key, row)
	}
	t.unlockAndNotify(changes)
}

// Assume puts in the answer to a write, unless the watch has already passed it: the row may have
// been deleted since. Subscribers hear of it now, and not again when the watch delivers it.
func (t *Store[T]) Assume(key Key, row Entry[T]) {
	t.mu.Lock()
	var changes []change[T]
	watch := t.watchOf(key)
	if newer(row.Version, watch.version) && !newer(t.rows[key].Version, row.Version) {
		changes = t.set(nil, key, row)
		if watch.written != nil {
			watch.written[key] = struct{}{}
		}
	}
	t.unlockAndNotify(changes)
}

func (t *Store[T]) watchOf(key Key) *progress {
	if own := t.watches[key.Namespace]; own != nil {
		return own
	}
	return t.watchIn("")
}

func (t *Store[T]) watchIn(namespace string) *progress {
	if t.watches[namespace] == nil {
		put(&t.watches, namespace, &progress{})
	}
	return t.watches[namespace]
}

// MarkStale notes that the object has moved on from this version. The next event for the row then
// wakes the subscribers, even if it changes nothing else.
func (t *Store[T]) MarkStale(key Key, version string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if row, found := t.rows[key]; found && row.Version == version {
		row.superseded = new(time.Now())
		t.rows[key] = row
	}
}

// BeginList says that a list for Replace is about to be requested.
func (t *Store[T]) BeginList(namespace string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.watchIn(namespace).written = map[Key]struct{}{}
}

// Replace applies a complete list, of one namespace or, if that is empty, of all. The list wins even
// over later versions, which a restored server no longer has. Only the answer to a write that came
// after BeginList can outrank it.
func (t *Store[T]) Replace(namespace string, rows map[Key]Entry[T], version string) {
	t.mu.Lock()
	watch := t.watchIn(namespace)
	overtaken := func(key Key) bool {
		_, written := watch.written[key]
		return written && newer(t.rows[key].Version, version)
	}
	var changes []change[T]
	for key := range t.rows {
		if _, listed := rows[key]; !listed && (namespace == "" || namespace == key.Namespace) && !overtaken(key) {
			changes = t.set(changes, key, Entry[T]{})
		}
	}
	for key, row := range rows {
		if !overtaken(key) {
			changes = t.set(changes, key, row)
		}
	}
	*watch = progress{version: version}
	t.unlockAndNotify(changes)
}

// Retain drops the rows that keep refuses, and wakes nobody. It builds the table anew, since a Go map
// does not shrink.
func (t *Store[T]) Retain(keep func(*T) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	rows := t.rows
	t.rows, t.postings = nil, postings[T]{}
	for key, row := range rows {
		if keep(row.Value) {
			put(&t.rows, key, row)
			t.reindex(nil, row.Value)
		}
	}
}

type change[T any] struct{ before, after *T }

func (t *Store[T]) set(changes []change[T], key Key, row Entry[T]) []change[T] {
	before, awaited := t.rows[key].Value, t.rows[key].superseded != nil
	if !awaited && reflect.DeepEqual(before, row.Value) {
		row.Value = before
	} else {
		t.reindex(before, row.Value)
		changes = append(changes, change[T]{before, row.Value})
	}
	if row.Value == nil {
		delete(t.rows, key)
	} else {
		put(&t.rows, key, row)
	}
	return changes
}

func (t *Store[T]) reindex(before, after *T) {
	for _, index := range t.indexes {
		if before != nil {
			t.postings.enter(index, before, -1)
		}
		if after != nil {
			t.postings.enter(index, after, +1)
		}
	}
}

func (t *Store[T]) unlockAndNotify(changes []change[T]) {
	subscribers := t.subscribers
	t.mu.Unlock()
	for _, s := range subscribers {
		if !s.ended() {
			for _, c := range changes {
				s.notify(c.before, c.after)
			}
		}
	}
}

func (s subscriber[T]) ended() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

// newer is false for versions that cannot be compared, which leaves the last word to the watch.
func newer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}
