package fleet

import "sync"

// Notes is a small map for concurrent use. Its zero value is empty, and an empty one takes no memory.
type Notes[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]V
}

// Get returns the note at key.
func (n *Notes[K, V]) Get(key K) (value V, found bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	value, found = n.entries[key]
	return value, found
}

// Set replaces the note at key.
func (n *Notes[K, V]) Set(key K, value V) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.entries == nil {
		n.entries = map[K]V{}
	}
	n.entries[key] = value
}

// Forget removes the note at key, if there is one.
func (n *Notes[K, V]) Forget(key K) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if delete(n.entries, key); len(n.entries) == 0 {
		n.entries = nil
	}
}

// All yields every note, and holds the lock meanwhile.
func (n *Notes[K, V]) All(yield func(K, V) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for key, value := range n.entries {
		if !yield(key, value) {
			return
		}
	}
}

func (n *Notes[K, V]) clear() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.entries = nil
}
