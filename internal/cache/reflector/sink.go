package reflector

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/metrics"
)

// sink is a table of any type, as a feed fills it.
type sink interface {
	// beginList returns add, which takes each object of a list, and commit, which replaces the rows.
	beginList() (add func(runtime.Object) error, commit func(version string))
	observe(object runtime.Object, deleted bool) error
}

type storeSink[O client.Object, T any] struct {
	store     *store.Store[T]
	namespace string
	read      func(O) *T
}

func (s *storeSink[O, T]) rowOf(item runtime.Object, deleted bool) (store.Key, store.Entry[T], error) {
	object, expected := item.(O)
	if !expected {
		return store.Key{}, store.Entry[T]{}, fmt.Errorf("unexpected %T", item)
	}
	key, row := client.ObjectKeyFromObject(object), store.Entry[T]{Version: object.GetResourceVersion()}
	if !deleted {
		// One odd object must not fail the list of all: the panic is counted, and its row left out.
		_ = metrics.Contain(func() error { row.Value = s.read(object); return nil })
	}
	return key, row, nil
}

func (s *storeSink[O, T]) observe(object runtime.Object, deleted bool) error {
	key, row, err := s.rowOf(object, deleted)
	if err == nil {
		_ = metrics.Contain(func() error { s.store.Observe(key, row); return nil }) // a subscriber's panic is counted
	}
	return err
}

func (s *storeSink[O, T]) beginList() (add func(runtime.Object) error, commit func(version string)) {
	s.store.BeginList(s.namespace)
	rows := map[store.Key]store.Entry[T]{}
	add = func(object runtime.Object) error {
		key, row, err := s.rowOf(object, false)
		if row.Value != nil {
			rows[key] = row
		}
		return err
	}
	return add, func(version string) {
		_ = metrics.Contain(func() error { s.store.Replace(s.namespace, rows, version); return nil })
	}
}
