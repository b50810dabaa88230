package feed

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/metrics"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
)

// store is a table of any type, as a feed fills it.
type store interface {
	// beginList returns add, which takes each object of a list, and commit, which replaces the rows.
	beginList() (add func(runtime.Object) error, commit func(version string))
	observe(object runtime.Object, deleted bool) error
}

type tableStore[O client.Object, T any] struct {
	table     *table.Table[T]
	namespace string
	read      func(O) *T
}

func (s *tableStore[O, T]) rowOf(item runtime.Object, deleted bool) (table.Key, table.Row[T], error) {
	object, expected := item.(O)
	if !expected {
		return table.Key{}, table.Row[T]{}, fmt.Errorf("unexpected %T", item)
	}
	key, row := client.ObjectKeyFromObject(object), table.Row[T]{Version: object.GetResourceVersion()}
	if !deleted {
		// One odd object must not fail the list of all: the panic is counted, and its row left out.
		_ = metrics.Contain(func() error { row.Value = s.read(object); return nil })
	}
	return key, row, nil
}

func (s *tableStore[O, T]) observe(object runtime.Object, deleted bool) error {
	key, row, err := s.rowOf(object, deleted)
	if err == nil {
		_ = metrics.Contain(func() error { s.table.Observe(key, row); return nil }) // a subscriber's panic is counted
	}
	return err
}

func (s *tableStore[O, T]) beginList() (add func(runtime.Object) error, commit func(version string)) {
	s.table.BeginList(s.namespace)
	rows := map[table.Key]table.Row[T]{}
	add = func(object runtime.Object) error {
		key, row, err := s.rowOf(object, false)
		if row.Value != nil {
			rows[key] = row
		}
		return err
	}
	return add, func(version string) {
		_ = metrics.Contain(func() error { s.table.Replace(s.namespace, rows, version); return nil })
	}
}
