package table

import "slices"

// Any reports whether a value that index lists under term matches. It stops at the first, and match
// must not use the table.
func (t *Table[T]) Any(index *Index[T], term string, match func(*T) bool) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	key := index.digest(term)
	if set := t.postings.several[key]; set != nil {
		return slices.ContainsFunc(set.values, match)
	}
	value := t.postings.single[key]
	return value != nil && match(value)
}
