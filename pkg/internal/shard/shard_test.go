package shard

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Replicas of two releases run side by side during an upgrade, and must agree on these.
func TestStoredLayout(t *testing.T) {
	layout := Layout{Instance: "kvfleet", Count: 16}
	if got := []int{layout.Of("default"), layout.Of("tenant-a"), layout.Of("tenant-b")}; !slices.Equal(got, []int{1, 15, 15}) {
		t.Errorf("the shards are %v", got)
	}
	if got := layout.Name(Ownership, 3); got != "kvfleet-shard-3-of-16" {
		t.Errorf("the Lease is called %s", got)
	}
}

// leases makes a member of each letter, oldest first, and a shard's holder of each letter but "-".
func leases(count int, members, holders string) (live []Lease) {
	for i, name := range members {
		live = append(live, Lease{Role: Membership, Count: count, Holder: string(name), Created: time.Unix(int64(i), 0)})
	}
	for i, name := range holders {
		if name != '-' {
			live = append(live, Lease{Role: Ownership, Count: count, Index: i, Holder: string(name)})
		}
	}
	return live
}

func TestAssign(t *testing.T) {
	younger := Lease{Role: Membership, Count: 8, Holder: "z", Created: time.Unix(99, 0)}
	older := Lease{Role: Membership, Count: 8, Holder: "z", Created: time.Unix(-1, 0)}
	for _, test := range []struct {
		name string
		live []Lease
		want string
	}{
		{"one replica takes all", leases(6, "a", ""), "aaaaaa"},
		{"a newcomer gets its share and no more moves", leases(6, "abc", "ababab"), "ababcc"},
		{"a leaver's shards are split", leases(6, "ac", "abcabc"), "aacacc"},
		{"more replicas than shards", leases(6, "abcdefg", "f-----"), "fabcde"},
		{"a younger replica with another count waits", append(leases(6, "a", ""), younger), "aaaaaa"},
		{"an older one is waited for", append(leases(6, "a", ""), older), ""},
	} {
		if got := strings.Join(assign(6, test.live), ""); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestAssignIsEvenAndStable(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 2))
		count, members, holders := 1+random.IntN(32), "abcdefg"[:1+random.IntN(7)], ""
		for range count {
			holders += string("abcdefg-"[random.IntN(8)])
		}
		owners := strings.Join(assign(count, leases(count, members, holders)), "")
		shares := map[rune]int{}
		for _, member := range members {
			shares[member] = strings.Count(owners, string(member))
		}
		sizes := slices.Collect(maps.Values(shares))
		if len(owners) != count || slices.Max(sizes)-slices.Min(sizes) > 1 || strings.Trim(owners, members) != "" {
			t.Fatalf("seed %d: %q among %q is not an even split", seed, owners, members)
		}
		if again := strings.Join(assign(count, leases(count, members, owners)), ""); again != owners {
			t.Fatalf("seed %d: %q would move on to %q", seed, owners, again)
		}
	}
}

func TestATermIsNeverRevived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		term := newTerm(t.Context(), 0, time.Now())
		time.Sleep(renewPeriod)
		renewed := time.Now()
		term.extend(renewed)
		ctx, done, _ := term.Begin()
		if deadline, _ := ctx.Deadline(); !deadline.Before(renewed.Add(LeaseDuration)) || !deadline.After(renewed) {
			t.Errorf("work may go on for %v after a renewal", deadline.Sub(renewed))
		}
		done()

		time.Sleep(writeWindow + time.Second)
		extended := term.extend(time.Now())
		if _, _, admitted := term.Begin(); extended || admitted || term.Context().Err() == nil {
			t.Error("the term goes on after a lapse")
		}
	})
}

func TestDrainWaitsForWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		term, finished := newTerm(t.Context(), 0, time.Now()), false
		ctx, done, _ := term.Begin()
		go func() {
			<-ctx.Done()
			time.Sleep(time.Second)
			finished = true
			done()
		}()
		term.drain()
		if _, _, admitted := term.Begin(); admitted || !finished {
			t.Errorf("after the drain: admitted %v, finished %v", admitted, finished)
		}
	})
}

func TestExpiryCountsFromFirstSight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		seen := &census{}
		look := func(times int, version string) string {
			for range times {
				time.Sleep(time.Second)
				seen = seen.next([]coordinationv1.Lease{{
					ObjectMeta: metav1.ObjectMeta{Name: "x", ResourceVersion: version, Labels: map[string]string{RoleLabel: string(Membership)}},
					Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("a"), RenewTime: &metav1.MicroTime{}},
				}}, time.Now())
			}
			return fmt.Sprint(len(seen.live), " live, ", len(seen.abandoned(16)), " abandoned")
		}
		const live, expired = "1 live, 0 abandoned", "0 live, 1 abandoned"
		got := []string{look(15, "1"), look(2, "1"), look(1, "2")}
		time.Sleep(time.Minute) // an outage
		if got = append(got, look(1, "2")); !slices.Equal(got, []string{live, expired, live, live}) {
			t.Errorf("got %q", got)
		}
	})
}
