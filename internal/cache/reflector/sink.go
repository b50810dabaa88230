package reflector

import (
	"errors"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/metrics"
)

// Destination makes the Sink for the objects of one namespace, or of all if that is empty.
type Destination func(namespace string) Sink

// Into returns a Destination that fills a store. transform returns what is kept of an object, or nil
// to leave the object out.
func Into[O client.Object, T any](into *store.Store[T], transform func(O) *T) Destination {
	return func(namespace string) Sink {
		return &storeSink[O, T]{store: into, namespace: namespace, transform: transform}
	}
}

// storeSink applies a list all at once, so that readers never see a part of it. A panic in transform or
// in a subscriber is only counted, because one odd object must not stop the watch of all the others.
type storeSink[O client.Object, T any] struct {
	store     *store.Store[T]
	namespace string
	transform func(O) *T
}

// BeginList implements Sink.
func (s *storeSink[O, T]) BeginList() (add func(client.Object) error, commit func(version string)) {
	s.store.BeginList(s.namespace)
	entries := map[store.Key]store.Entry[T]{}
	add = func(object client.Object) error {
		entry, err := s.entryOf(object, false)
		if entry.Value != nil {
			entries[client.ObjectKeyFromObject(object)] = entry
		}
		return err
	}
	commit = func(version string) {
		recoverPanic(func() { s.store.Replace(s.namespace, entries, version) })
	}
	return add, commit
}

// Observe implements Sink.
func (s *storeSink[O, T]) Observe(object client.Object, deleted bool) error {
	entry, err := s.entryOf(object, deleted)
	if err != nil {
		return err
	}
	recoverPanic(func() { s.store.Observe(client.ObjectKeyFromObject(object), entry) })
	return nil
}

func (s *storeSink[O, T]) entryOf(object client.Object, deleted bool) (store.Entry[T], error) {
	entry := store.Entry[T]{Version: object.GetResourceVersion()}
	typed, expected := object.(O)
	if !expected {
		return entry, fmt.Errorf("unexpected %T", object)
	}
	if !deleted {
		recoverPanic(func() { entry.Value = s.transform(typed) })
	}
	return entry, nil
}

func recoverPanic(work func()) {
	_ = metrics.Contain(func() error { // Contain has counted the panic
		work()
		return nil
	})
}

// multiSink passes everything to several Sinks, in order.
type multiSink []Sink

// BeginList implements Sink.
func (sinks multiSink) BeginList() (add func(client.Object) error, commit func(version string)) {
	adds := make([]func(client.Object) error, len(sinks))
	commits := make([]func(string), len(sinks))
	for i, sink := range sinks {
		adds[i], commits[i] = sink.BeginList()
	}
	add = func(object client.Object) (err error) {
		for _, addToOne := range adds {
			err = errors.Join(err, addToOne(object))
		}
		return err
	}
	commit = func(version string) {
		for _, commitOne := range commits {
			commitOne(version)
		}
	}
	return add, commit
}

// Observe implements Sink.
func (sinks multiSink) Observe(object client.Object, deleted bool) (err error) {
	for _, sink := range sinks {
		err = errors.Join(err, sink.Observe(object, deleted))
	}
	return err
}
