package feed

import (
	"fmt"

	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/metrics"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
)

// store lets a client-go reflector fill a table.
type store[O client.Object, T any] struct {
	feed  *feed
	table *table.Table[T]
	read  func(O) *T
}

type entry[T any] struct {
	key table.Key
	row table.Row[T]
}

// entryOf takes an object, or an entry that the reflector has had Transformer make of one.
func (s *store[O, T]) entryOf(item any) (e entry[T], err error) {
	switch item := item.(type) {
	case entry[T]:
		return item, nil
	case O:
		e = entry[T]{key: client.ObjectKeyFromObject(item), row: table.Row[T]{Version: item.GetResourceVersion()}}
		// One odd object must not fail the list of all: the panic is counted, and its row left out.
		_ = metrics.Contain(func() error { e.row.Value = s.read(item); return nil })
		return e, nil
	default:
		return e, fmt.Errorf("unexpected %T among %s", item, s.feed.Name)
	}
}

// Transformer shrinks each object of a streamed list as it arrives, not when the list is whole.
func (s *store[O, T]) Transformer() cache.TransformFunc {
	return func(item any) (any, error) { return s.entryOf(item) }
}

func (s *store[O, T]) Add(item any) error { return s.Update(item) }

func (s *store[O, T]) Update(item any) error {
	e, err := s.entryOf(item)
	if err != nil {
		return err
	}
	return s.observe(e)
}

func (s *store[O, T]) Delete(item any) error {
	e, err := s.entryOf(item)
	if err != nil {
		return err
	}
	e.row.Value = nil
	return s.observe(e)
}

func (s *store[O, T]) observe(e entry[T]) error {
	return metrics.Contain(func() error { s.table.Observe(e.key, e.row); return nil })
}

func (s *store[O, T]) Replace(items []any, version string) error {
	rows := make(map[table.Key]table.Row[T], len(items))
	for _, item := range items {
		e, err := s.entryOf(item)
		if err != nil {
			return err
		}
		if e.row.Value != nil {
			rows[e.key] = e.row
		}
	}
	defer s.feed.filled()
	return metrics.Contain(func() error { s.table.Replace(s.feed.namespace, rows, version); return nil })
}

func (s *store[O, T]) Resync() error { return nil }
