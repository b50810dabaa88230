// Package store is the cache behind every watch: typed entries with indexes.
//
// It differs from an informer's store in three ways. Its values are small structs, not API objects.
// Subscribers are not told of a change that leaves a value equal. And the response to a write can be
// stored before the watch delivers it, so that the next reconcile does not repeat the write.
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

// Entry is a value and the resourceVersion that it was read at. Values are never modified in place.
type Entry[T any] struct {
	Value   *T
	Version string
	// staleSince is when MarkStale was called, or nil.
	staleSince *time.Time
}

// catchUpTime bounds the wait for a later version. None may come, since a conflict can have other causes.
const catchUpTime = 10 * time.Second

// Behind returns how long to wait for the watch to replace a stale entry, or zero if it is not stale.
// A write based on a stale entry would only fail, and add load to a server that already lags.
func (e Entry[T]) Behind() time.Duration {
	if e.staleSince == nil {
		return 0
	}
	return max(0, catchUpTime-time.Since(*e.staleSince))
}

type subscriber[T any] struct {
	done   <-chan struct{}
	notify func(before, after *T)
}

// Store holds the objects of one resource. It is safe for concurrent use.
type Store[T any] struct {
	mu          sync.RWMutex
	entries     map[Key]Entry[T]
	indexes     []*Index[T]
	postings    postings[T]
	subscribers []subscriber[T]
	// watches has an entry for each namespace with a watch of its own, or one under "" for all.
	watches map[string]*progress
}

// progress is how far one watch has come. The watch of one namespace can be far ahead of another's.
type progress struct {
	// version is the last resourceVersion that the watch delivered.
	version string
	// assumed has the keys that Assume has set since BeginList. It is nil while no list is under way.
	assumed map[Key]struct{}
}

// New returns an empty store.
func New[T any](indexes ...*Index[T]) *Store[T] {
	return &Store[T]{indexes: indexes}
}

// Get returns the value at key, or nil.
func (s *Store[T]) Get(key Key) *T { return s.Entry(key).Value }

// Entry returns the value at key together with its version.
func (s *Store[T]) Entry(key Key) Entry[T] {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.entries[key]
}

// Len counts the entries.
func (s *Store[T]) Len() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.entries)
}

// All returns every value, in no order.
func (s *Store[T]) All() []*T {
	s.mu.RLock()
	defer s.mu.RUnlock()
	values := make([]*T, 0, len(s.entries))
	for _, entry := range s.entries {
		values = append(values, entry.Value)
	}
	return values
}

// Keys returns every key, in no order.
func (s *Store[T]) Keys() []Key {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Keys(s.entries))
}

// Find returns the values that index lists under term, in no order.
func (s *Store[T]) Find(index *Index[T], term string) []*T {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.postings.find(index.digest(term))
}

// Any reports whether a value that index lists under term matches. It stops at the first, and match
// must not use the store.
func (s *Store[T]) Any(index *Index[T], term string, match func(*T) bool) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	key := index.digest(term)
	if set := s.postings.several[key]; set != nil {
		return slices.ContainsFunc(set.values, match)
	}
	value := s.postings.single[key]
	return value != nil && match(value)
}

// Count is the length of what Find would return.
func (s *Store[T]) Count(index *Index[T], term string) int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.postings.count(index.digest(term))
}

// Sum returns the weight of the entries under term, for an index from NewSum.
func (s *Store[T]) Sum(index *Index[T], term string) int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.postings.sums[index.digest(term)]
}

// Subscribe calls notify after each change until ctx ends, with nil for an entry that is absent. notify
// runs on the goroutine that made the change, and must not block.
func (s *Store[T]) Subscribe(ctx context.Context, notify func(before, after *T)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The slice is copied because unlockAndNotify reads it without the lock.
	s.subscribers = slices.DeleteFunc(slices.Clone(s.subscribers), subscriber[T].ended)
	s.subscribers = append(s.subscribers, subscriber[T]{ctx.Done(), notify})
}

// Both returns a subscriber that calls visit with the new value and then with the old one, unless nil.
func Both[T any](visit func(*T)) func(before, after *T) {
	return func(before, after *T) {
		for _, value := range [...]*T{after, before} {
			if value != nil {
				visit(value)
			}
		}
	}
}

// Set applies one watch event to a store on which Assume is never called. A nil value deletes the entry.
func (s *Store[T]) Set(key Key, entry Entry[T]) {
	s.mu.Lock()
	s.unlockAndNotify(s.set(nil, key, entry))
}

// Observe is Set, but keeps an entry that Assume has stored at this or a later version.
func (s *Store[T]) Observe(key Key, entry Entry[T]) {
	s.mu.Lock()
	s.watchOf(key).version = entry.Version
	var changes []change[T]
	known := s.entries[key].Version
	alreadyStored := entry.Value != nil && known == entry.Version
	if !alreadyStored && !newer(known, entry.Version) {
		changes = s.set(changes, key, entry)
	}
	s.unlockAndNotify(changes)
}

// Assume stores the response to a write, unless the watch is already past its version: the object may have
// been deleted since. Subscribers hear of it now, and not again when the watch delivers it.
func (s *Store[T]) Assume(key Key, entry Entry[T]) {
	s.mu.Lock()
	var changes []change[T]
	watch := s.watchOf(key)
	if newer(entry.Version, watch.version) && !newer(s.entries[key].Version, entry.Version) {
		changes = s.set(nil, key, entry)
		if watch.assumed != nil {
			watch.assumed[key] = struct{}{}
		}
	}
	s.unlockAndNotify(changes)
}

// watchOf returns the progress of the watch that delivers the key.
func (s *Store[T]) watchOf(key Key) *progress {
	if own := s.watches[key.Namespace]; own != nil {
		return own
	}
	return s.watchIn("")
}

func (s *Store[T]) watchIn(namespace string) *progress {
	if s.watches[namespace] == nil {
		put(&s.watches, namespace, &progress{})
	}
	return s.watches[namespace]
}

// MarkStale records that the server has a later version of the object than this one. Subscribers are
// then told of the next event for the object, even if its value stays equal.
func (s *Store[T]) MarkStale(key Key, version string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry, found := s.entries[key]
	if found && entry.Version == version {
		entry.staleSince = new(time.Now())
		s.entries[key] = entry
	}
}

// BeginList says that a list for Replace is about to be requested.
func (s *Store[T]) BeginList(namespace string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchIn(namespace).assumed = map[Key]struct{}{}
}

// Replace applies a complete list of one namespace, or of all if that is empty. The list also replaces
// entries with later versions, because a server that was restored from a backup no longer has those. The
// only entries that stay are those which Assume stored after BeginList, at a later version than the list's.
func (s *Store[T]) Replace(namespace string, listed map[Key]Entry[T], version string) {
	s.mu.Lock()
	watch := s.watchIn(namespace)
	newerThanList := func(key Key) bool {
		_, assumed := watch.assumed[key]
		return assumed && newer(s.entries[key].Version, version)
	}
	var changes []change[T]
	for key := range s.entries {
		_, isListed := listed[key]
		inScope := namespace == "" || namespace == key.Namespace
		if inScope && !isListed && !newerThanList(key) {
			changes = s.set(changes, key, Entry[T]{})
		}
	}
	for key, entry := range listed {
		if !newerThanList(key) {
			changes = s.set(changes, key, entry)
		}
	}
	*watch = progress{version: version}
	s.unlockAndNotify(changes)
}

// Retain drops the entries for which keep is false, without telling subscribers. It rebuilds the store,
// since a Go map does not shrink.
func (s *Store[T]) Retain(keep func(*T) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entries := s.entries
	s.entries, s.postings = nil, postings[T]{}
	for key, entry := range entries {
		if keep(entry.Value) {
			put(&s.entries, key, entry)
			s.reindex(nil, entry.Value)
		}
	}
}

type change[T any] struct{ before, after *T }

// set stores an entry, and appends to changes if subscribers must be told.
func (s *Store[T]) set(changes []change[T], key Key, entry Entry[T]) []change[T] {
	before, wasStale := s.entries[key].Value, s.entries[key].staleSince != nil
	if !wasStale && reflect.DeepEqual(before, entry.Value) {
		entry.Value = before
	} else {
		s.reindex(before, entry.Value)
		changes = append(changes, change[T]{before, entry.Value})
	}
	if entry.Value == nil {
		delete(s.entries, key)
	} else {
		put(&s.entries, key, entry)
	}
	return changes
}

func (s *Store[T]) reindex(before, after *T) {
	for _, index := range s.indexes {
		if before != nil {
			s.postings.update(index, before, -1)
		}
		if after != nil {
			s.postings.update(index, after, +1)
		}
	}
}

func (s *Store[T]) unlockAndNotify(changes []change[T]) {
	subscribers := s.subscribers
	s.mu.Unlock()
	for _, sub := range subscribers {
		if !sub.ended() {
			for _, c := range changes {
				sub.notify(c.before, c.after)
			}
		}
	}
}

func (sub subscriber[T]) ended() bool {
	select {
	case <-sub.done:
		return true
	default:
		return false
	}
}

// newer is false for versions that cannot be compared, so that the watch decides.
func newer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}
