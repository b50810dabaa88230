package store

import (
	"hash/maphash"
	"slices"
)

// Index finds entries by the terms that its function gives for each.
type Index[T any] struct {
	terms func(*T) []string
	// weigh is nil unless the index keeps sums.
	weigh func(*T) int
	seeds [2]maphash.Seed
}

// NewIndex returns an index that any number of stores can use.
func NewIndex[T any](terms func(*T) []string) *Index[T] {
	return &Index[T]{terms: terms, seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}}
}

// NewSum returns an index that keeps, for Store.Sum, only the weight of the entries under each term.
func NewSum[T any](terms func(*T) []string, weigh func(*T) int) *Index[T] {
	index := NewIndex(terms)
	index.weigh = weigh
	return index
}

// digest is the hash of one term of one index. It is stored in place of the term, which is usually larger.
// It has 128 bits and random seeds, so a tenant cannot cause a collision.
type digest [2]uint64

func (i *Index[T]) digest(term string) digest {
	return digest{maphash.String(i.seeds[0], term), maphash.String(i.seeds[1], term)}
}

// postings has the values under each term, for all indexes of a store. Most terms have a single value,
// which needs no allocation.
type postings[T any] struct {
	single  map[digest]*T
	several map[digest]*valueSet[T]
	sums    map[digest]int
}

// update adds a value under each of its terms if sign is +1, and removes it if sign is -1.
func (p *postings[T]) update(index *Index[T], value *T, sign int) {
	for _, text := range index.terms(value) {
		term := index.digest(text)
		switch {
		case index.weigh != nil:
			put(&p.sums, term, p.sums[term]+sign*index.weigh(value))
			if p.sums[term] == 0 {
				delete(p.sums, term)
			}
		case sign > 0:
			p.add(term, value)
		default:
			p.remove(term, value)
		}
	}
}

func (p *postings[T]) find(term digest) []*T {
	if value := p.single[term]; value != nil {
		return []*T{value}
	}
	if set := p.several[term]; set != nil {
		return slices.Clone(set.values)
	}
	return nil
}

func (p *postings[T]) count(term digest) int {
	if p.single[term] != nil {
		return 1
	}
	if set := p.several[term]; set != nil {
		return len(set.values)
	}
	return 0
}

func (p *postings[T]) add(term digest, value *T) {
	first, set := p.single[term], p.several[term]
	switch {
	case set != nil:
		set.add(value)
	case first == nil:
		put(&p.single, term, value)
	case first != value:
		delete(p.single, term)
		put(&p.several, term, &valueSet[T]{values: []*T{first, value}})
	}
}

func (p *postings[T]) remove(term digest, value *T) {
	if p.single[term] == value {
		delete(p.single, term)
	} else if set := p.several[term]; set != nil {
		set.remove(value)
		if len(set.values) == 1 {
			delete(p.several, term)
			put(&p.single, term, set.values[0])
		}
	}
}

// put allocates the map only for its first entry. Most stores are small, and there are several for each tenant.
func put[K comparable, V any](into *map[K]V, key K, value V) {
	if *into == nil {
		*into = map[K]V{}
	}
	(*into)[key] = value
}

// valueSet is a list that gets a map of positions once it is too long to search.
type valueSet[T any] struct {
	values    []*T
	positions map[*T]int
}

// maxLinearSearch is the most values that a valueSet holds without a map.
const maxLinearSearch = 64

func (s *valueSet[T]) position(value *T) int {
	if s.positions == nil {
		return slices.Index(s.values, value)
	}
	if i, found := s.positions[value]; found {
		return i
	}
	return -1
}

func (s *valueSet[T]) add(value *T) {
	if s.position(value) >= 0 {
		return
	}
	s.values = append(s.values, value)
	if s.positions != nil || len(s.values) > maxLinearSearch {
		for i := len(s.positions); i < len(s.values); i++ {
			put(&s.positions, s.values[i], i)
		}
	}
}

func (s *valueSet[T]) remove(value *T) {
	i, last := s.position(value), len(s.values)-1
	if i < 0 {
		return
	}
	if s.positions != nil {
		s.positions[s.values[last]] = i
		delete(s.positions, value)
	}
	s.values[i], s.values[last] = s.values[last], nil
	s.values = s.values[:last]
}
