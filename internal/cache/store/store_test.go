package store_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvfleet/kvfleet/internal/cache/store"
)

var (
	key     = store.Key{Namespace: "one", Name: "a"}
	byValue = store.NewIndex(func(value *string) []string { return []string{*value} })
)

func entry(value, version string) store.Entry[string] {
	if value == "" {
		return store.Entry[string]{Version: version}
	}
	return store.Entry[string]{Value: &value, Version: version}
}

func show(value *string) string {
	if value == nil {
		return "nil"
	}
	return *value
}

// Each entry starts with the value "old", seen by the watch at version 10.
func TestWatchAndWrites(t *testing.T) {
	type step func(*store.Store[string])
	watch := func(value, version string) step {
		return func(t *store.Store[string]) { t.Observe(key, entry(value, version)) }
	}
	write := func(value, version string) step {
		return func(t *store.Store[string]) { t.Assume(key, entry(value, version)) }
	}
	relist := func(namespace string, entries map[store.Key]store.Entry[string]) step {
		return func(t *store.Store[string]) { t.Replace(namespace, entries, "5") }
	}
	beginList := func(t *store.Store[string]) { t.BeginList("") }
	elsewhere := func(t *store.Store[string]) { t.Observe(store.Key{Namespace: "two", Name: "b"}, entry("", "20")) }
	for _, test := range []struct {
		name  string
		steps []step
		want  string
		woken []string
	}{
		{"a change wakes", []step{watch("new", "11")}, "new", []string{"old>new"}},
		{"an equal entry does not", []step{watch("old", "11")}, "old", nil},
		{"a deletion wakes", []step{watch("", "11")}, "nil", []string{"old>nil"}},
		{
			"a write wakes, and its watch event does not",
			[]step{write("new", "11"), watch("new", "11")},
			"new", []string{"old>new"},
		},
		{
			"a late event does not undo a write",
			[]step{write("new", "12"), watch("between", "11")},
			"new", []string{"old>new"},
		},
		{
			"a late answer does not undo a deletion",
			[]step{watch("", "12"), write("new", "11")},
			"nil", []string{"old>nil"},
		},
		{"a dry run's answer is ignored", []step{write("new", ""), write("new", "10")}, "old", nil},
		{
			"a list wins even if versions went back",
			[]step{relist("", map[store.Key]store.Entry[string]{key: entry("restored", "3")})},
			"restored", []string{"old>restored"},
		},
		{
			"and the watch goes on from there",
			[]step{relist("", nil), watch("new", "6"), write("restored", "7")},
			"restored", []string{"old>nil", "nil>new", "new>restored"},
		},
		{
			"a list wins over a write from before a restore",
			[]step{write("new", "11"), beginList, relist("", nil)},
			"nil", []string{"old>new", "new>nil"},
		},
		{
			"but not over one that overtook it",
			[]step{beginList, write("new", "11"), relist("", nil)},
			"new", []string{"old>new"},
		},
		{
			"another namespace's watch hides no write",
			[]step{relist("one", nil), relist("two", nil), elsewhere, write("new", "11")},
			"new", []string{"old>nil", "nil>new"},
		},
		{"but a watch of all namespaces does", []step{elsewhere, write("new", "11")}, "old", nil},
		{"a list removes what it lacks", []step{relist("one", nil)}, "nil", []string{"old>nil"}},
		{"but only in its namespace", []step{relist("two", nil)}, "old", nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			entries := store.New(byValue)
			entries.Observe(key, entry("old", "10"))
			var woken []string
			entries.Subscribe(t.Context(), func(before, after *string) {
				woken = append(woken, fmt.Sprint(show(before), ">", show(after)))
			})
			for _, step := range test.steps {
				step(entries)
			}
			got := show(entries.Get(key))
			if got != test.want || !slices.Equal(woken, test.woken) {
				t.Errorf("got %s and woke for %v, want %s and %v", got, woken, test.want, test.woken)
			}
			for _, term := range []string{"old", "new", "between", "restored"} {
				if found := len(entries.Find(byValue, term)); (found == 1) != (term == test.want) {
					t.Errorf("the index has %d entries for %s", found, term)
				}
			}
		})
	}
}

func TestASubscriptionEndsWithItsContext(t *testing.T) {
	entries, calls := store.New[string](), 0
	ctx, cancel := context.WithCancel(t.Context())
	entries.Subscribe(ctx, func(_, _ *string) { calls++ })
	entries.Set(key, entry("first", "1"))
	cancel()
	entries.Set(key, entry("second", "2"))
	if calls != 1 {
		t.Errorf("got %d calls, want 1", calls)
	}
}

func TestASupersededRowWaitsForItsNextEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		entries, calls := store.New(byValue), 0
		entries.Set(key, entry("same", "2"))
		entries.Subscribe(t.Context(), func(_, _ *string) { calls++ })
		expect := func(when string, behind time.Duration, wantCalls int) {
			t.Helper()
			got := entries.Entry(key).Behind()
			if got != behind || calls != wantCalls {
				t.Errorf("%s: behind by %v after %d calls, want %v and %d", when, got, calls, behind, wantCalls)
			}
		}
		entries.MarkStale(key, "1")
		expect("the watch was first", 0, 0)
		entries.MarkStale(key, "2")
		expect("the write was first", 10*time.Second, 0)
		entries.Set(key, entry("same", "3"))
		expect("the watch has caught up", 0, 1)
		entries.MarkStale(key, "3")
		time.Sleep(time.Minute)
		expect("no event came", 0, 1)
	})
}
