package store_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/kvfleet/kvfleet/internal/cache/store"
)

type tagged struct {
	name string
	tags []string
}

var (
	byTag      = store.NewIndex(func(v *tagged) []string { return v.tags })
	tagLengths = store.NewSum(
		func(v *tagged) []string { return v.tags[:1] },
		func(v *tagged) int { return len(v.name) },
	)
	byName = store.NewIndex(func(v *tagged) []string { return []string{v.name} })
)

// The tags are skewed, so that some terms have one entry and some a hundred. They repeat within an entry,
// and are also names, which must not mix the two indexes up.
func TestAnIndexAgreesWithASearch(t *testing.T) {
	random, entries := rand.New(rand.NewPCG(1, 2)), store.New(byTag, byName, tagLengths)
	tag := func() string { return fmt.Sprint(int(random.ExpFloat64() * 2)) }
	for step := range 6000 {
		value := &tagged{name: fmt.Sprint(random.IntN(300)), tags: []string{tag(), tag(), tag()}}
		entry := store.Entry[tagged]{Value: value}
		key := store.Key{Name: entry.Value.name}
		emptying := step/1500%2 == 1
		if emptying || random.IntN(5) == 0 {
			entry.Value = nil
		}
		entries.Set(key, entry)
		if step%1000 == 999 {
			entries.Retain(func(v *tagged) bool { return v.name < "5" })
		}
		term, sum := tag(), 0
		for _, v := range entries.All() {
			if v.tags[0] == term {
				sum += len(v.name)
			}
		}
		if got := entries.Sum(tagLengths, term); got != sum {
			t.Fatalf("step %d: the sum for %s is %d, want %d", step, term, got, sum)
		}
		want := slices.DeleteFunc(entries.All(), func(v *tagged) bool { return !slices.Contains(v.tags, term) })
		got := entries.Find(byTag, term)
		anyMissing := slices.ContainsFunc(want, func(v *tagged) bool { return !slices.Contains(got, v) })
		if len(got) != len(want) || entries.Count(byTag, term) != len(want) || anyMissing {
			t.Fatalf("step %d: %d entries for %s, want %d", step, len(got), term, len(want))
		}
	}
}

// BenchmarkRow reports the heap of an entry with a term of its own and one that it shares with four others.
func BenchmarkRow(b *testing.B) {
	const count = 50_000
	values := make([]tagged, count)
	for i := range values {
		values[i] = tagged{name: fmt.Sprint("name-", i), tags: []string{fmt.Sprint("tag-", i/5)}}
	}
	var before, after runtime.MemStats
	var entries *store.Store[tagged]
	runtime.GC()
	runtime.ReadMemStats(&before)
	for b.Loop() {
		entries = store.New(byTag, byName)
		for i := range values {
			entries.Set(store.Key{Name: values[i].name}, store.Entry[tagged]{Value: &values[i]})
		}
	}
	runtime.GC()
	runtime.ReadMemStats(&after)
	b.ReportMetric(float64(after.HeapAlloc-before.HeapAlloc)/float64(entries.Len()), "heap-B/entry")
}
