package table

// Any reports whether a value that index lists under term matches. It stops at the first, and match
// must not use the table.
func (t *Table[T]) Any(index *Index[T], term string, match func(*T) bool) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for value := range t.postings[posting[T]{index, term}] {
		if match(value) {
			return true
		}
	}
	return false
}
