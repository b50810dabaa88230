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

func row(value, version string) store.Entry[string] {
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

// Each row starts with the value "old", seen by the watch at version 10.
func TestWatchAndWrites(t *testing.T) {
	type step func(*store.Store[string])
	watch := func(value, version string) step {
		return func(t *store.Store[string]) { t.Observe(key, row(value, version)) }
	}
	write := func(value, version string) step {
		return func(t *store.Store[string]) { t.Assume(key, row(value, version)) }
	}
	relist := func(namespace string, rows map[store.Key]store.Entry[string]) step {
		return func(t *store.Store[string]) { t.Replace(namespace, rows, "5") }
	}
	beginList := func(t *store.Store[string]) { t.BeginList("") }
	elsewhere := func(t *store.Store[string]) { t.Observe(store.Key{Namespace: "two", Name: "b"}, row("", "20")) }
	for _, test := range []struct {
		name  string
		steps []step
		want  string
		woken []string
	}{
		{"a change wakes", []step{watch("new", "11")}, "new", []string{"old>new"}},
		{"an equal row does not", []step{watch("old", "11")}, "old", nil},
		{"a deletion wakes", []step{watch("", "11")}, "nil", []string{"old>nil"}},
		{"neither a write nor its echo wakes", []step{write("new", "11"), watch("new", "11")}, "new", nil},
		{"a late event does not undo a write", []step{write("new", "12"), watch("between", "11")}, "new", nil},
		{"a late answer does not undo a deletion", []step{watch("", "12"), write("new", "11")}, "nil", []string{"old>nil"}},
		{"a dry run's answer is ignored", []step{write("new", ""), write("new", "10")}, "old", nil},
		{"a list wins even if versions went back", []step{relist("", map[store.Key]store.Entry[string]{key: row("restored", "3")})}, "restored", []string{"old>restored"}},
		{"and the watch goes on from there", []step{relist("", nil), watch("new", "6"), write("restored", "7")}, "restored", []string{"old>nil", "nil>new"}},
		{"a list wins over a write from before a restore", []step{write("new", "11"), beginList, relist("", nil)}, "nil", []string{"new>nil"}},
		{"but not over one that overtook it", []step{beginList, write("new", "11"), relist("", nil)}, "new", nil},
		{"another namespace's watch hides no write", []step{relist("one", nil), relist("two", nil), elsewhere, write("new", "11")}, "new", []string{"old>nil"}},
		{"but a watch of all namespaces does", []step{elsewhere, write("new", "11")}, "old", nil},
		{"a list removes what it lacks", []step{relist("one", nil)}, "nil", []string{"old>nil"}},
		{"but only in its namespace", []step{relist("two", nil)}, "old", nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			rows := store.New(byValue)
			rows.Observe(key, row("old", "10"))
			var woken []string
			rows.Subscribe(t.Context(), func(before, after *string) { woken = append(woken, fmt.Sprint(show(before), ">", show(after))) })
			for _, step := range test.steps {
				step(rows)
			}
			if got := show(rows.Get(key)); got != test.want || !slices.Equal(woken, test.woken) {
				t.Errorf("got %s and woke for %v, want %s and %v", got, woken, test.want, test.woken)
			}
			for _, term := range []string{"old", "new", "between", "restored"} {
				if found := len(rows.Find(byValue, term)); (found == 1) != (term == test.want) {
					t.Errorf("the index has %d rows for %s", found, term)
				}
			}
		})
	}
}

func TestASubscriptionEndsWithItsContext(t *testing.T) {
	rows, calls := store.New[string](), 0
	ctx, cancel := context.WithCancel(t.Context())
	rows.Subscribe(ctx, func(_, _ *string) { calls++ })
	rows.Set(key, row("first", "1"))
	cancel()
	rows.Set(key, row("second", "2"))
	if calls != 1 {
		t.Errorf("got %d calls, want 1", calls)
	}
}

func TestASupersededRowWaitsForItsNextEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rows, calls := store.New(byValue), 0
		rows.Set(key, row("same", "2"))
		rows.Subscribe(t.Context(), func(_, _ *string) { calls++ })
		expect := func(when string, behind time.Duration, wantCalls int) {
			t.Helper()
			if got := rows.Entry(key).Behind(); got != behind || calls != wantCalls {
				t.Errorf("%s: behind by %v after %d calls, want %v and %d", when, got, calls, behind, wantCalls)
			}
		}
		rows.MarkStale(key, "1")
		expect("the watch was first", 0, 0)
		rows.MarkStale(key, "2")
		expect("the write was first", 10*time.Second, 0)
		rows.Set(key, row("same", "3"))
		expect("the watch has caught up", 0, 1)
		rows.MarkStale(key, "3")
		time.Sleep(time.Minute)
		expect("no event came", 0, 1)
	})
}
