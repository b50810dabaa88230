// Package syncmap has a small typed map for concurrent use.
package syncmap

import (
	"maps"
	"sync"
)

// Map is a map with a lock. Its zero value is empty, and an empty Map allocates nothing, which matters
// because there are several for each tenant.
type Map[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]V
}

// Get returns the value at key.
func (m *Map[K, V]) Get(key K) (value V, found bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	value, found = m.entries[key]
	return value, found
}

// Set replaces the value at key.
func (m *Map[K, V]) Set(key K, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries == nil {
		m.entries = map[K]V{}
	}
	m.entries[key] = value
}

// Delete removes the value at key, if there is one.
func (m *Map[K, V]) Delete(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.entries, key)
	if len(m.entries) == 0 {
		m.entries = nil
	}
}

// Clear removes every value.
func (m *Map[K, V]) Clear() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.entries = nil
}

// All yields every key and value. It holds the lock meanwhile, so the loop must not use the Map.
func (m *Map[K, V]) All(yield func(K, V) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.All(m.entries)(yield)
}
