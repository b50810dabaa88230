package remote

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/kube"
)

// storeEntryBytes estimates the memory of a store's entry beyond its value: its key, version and indexes.
const storeEntryBytes = 512

// limitedSink fills one store of a tenant's cache, within the tenant's limits. It stores each object of
// a list as it arrives, so that the limits hold during the list too.
type limitedSink[O client.Object, T any] struct {
	store      *store.Store[T]
	maxObjects int
	// transform returns what is kept of an object, or nil, and weigh estimates the bytes that this takes.
	transform func(O) *T
	weigh     func(*T) int

	// conn and name are set by newReflector.
	conn *Connection
	name string
}

// newReflector returns a Reflector that fills the sink from one resource of the connection's tenant.
func newReflector[O client.Object, T any](c *Connection, from *resource, into *limitedSink[O, T]) *reflector.Reflector {
	into.conn, into.name = c, from.kind+"s"
	return &reflector.Reflector{
		Name:        into.name,
		Target:      kube.Tenant,
		Source:      &listerWatcher{resource: from, conn: c},
		Sink:        into,
		ListTimeout: syncTimeout,
	}
}

// BeginList implements reflector.Sink.
func (s *limitedSink[O, T]) BeginList() (add func(client.Object) error, commit func(version string)) {
	unlisted := sets.New(s.store.Keys()...)
	add = func(object client.Object) error {
		unlisted.Delete(client.ObjectKeyFromObject(object))
		return s.Observe(object, false)
	}
	commit = func(string) {
		for key := range unlisted {
			_ = s.set(key, store.Entry[T]{}) // a deletion cannot exceed a limit
		}
	}
	return add, commit
}

// Observe implements reflector.Sink.
func (s *limitedSink[O, T]) Observe(object client.Object, deleted bool) error {
	entry := store.Entry[T]{Version: object.GetResourceVersion()}
	if !deleted {
		entry.Value = s.transform(object.(O))
	}
	return s.set(client.ObjectKeyFromObject(object), entry)
}

func (s *limitedSink[O, T]) set(key store.Key, entry store.Entry[T]) error {
	before := s.store.Get(key)
	isNew := before == nil && entry.Value != nil
	if isNew && s.store.Len() >= s.maxObjects {
		return fmt.Errorf("%w: more than %d %s", ErrLimit, s.maxObjects, s.name)
	}
	if err := s.conn.addCachedBytes(s.weight(entry.Value) - s.weight(before)); err != nil {
		return err
	}
	s.store.Set(key, entry)
	return nil
}

func (s *limitedSink[O, T]) weight(value *T) int {
	if value == nil {
		return 0
	}
	return storeEntryBytes + s.weigh(value)
}
