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

	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/leases"
)

// liveLeases makes a member of each letter, oldest first, and a shard's holder of each letter but "-".
func liveLeases(count int, members, holders string) (live []leases.Lease) {
	for i, name := range members {
		live = append(live, leases.Lease{
			Role: leases.Membership, Count: count, Holder: string(name), Created: time.Unix(int64(i), 0),
		})
	}
	for i, name := range holders {
		if name != '-' {
			live = append(live, leases.Lease{Role: leases.Ownership, Count: count, Index: i, Holder: string(name)})
		}
	}
	return live
}

func TestAssign(t *testing.T) {
	younger := leases.Lease{Role: leases.Membership, Count: 8, Holder: "z", Created: time.Unix(99, 0)}
	older := leases.Lease{Role: leases.Membership, Count: 8, Holder: "z", Created: time.Unix(-1, 0)}
	oldestLeaves := liveLeases(6, "abc", "abcabc")
	oldestLeaves[0].Leaving = true
	for _, test := range []struct {
		name string
		live []leases.Lease
		want string
	}{
		{"one replica takes all", liveLeases(6, "a", ""), "aaaaaa"},
		{"a newcomer gets its share and no more moves", liveLeases(6, "abc", "ababab"), "ababcc"},
		{"a leaver's shards are split", liveLeases(6, "ac", "abcabc"), "aacacc"},
		{"a replica that is shutting down gets none", oldestLeaves, "bbccbc"},
		{"more replicas than shards", liveLeases(6, "abcdefg", "f-----"), "fabcde"},
		{"a younger replica with another count waits", append(liveLeases(6, "a", ""), younger), "aaaaaa"},
		{"an older one is waited for", append(liveLeases(6, "a", ""), older), ""},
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
		owners := strings.Join(assign(count, liveLeases(count, members, holders)), "")
		shares := map[rune]int{}
		for _, member := range members {
			shares[member] = strings.Count(owners, string(member))
		}
		sizes := slices.Collect(maps.Values(shares))
		if len(owners) != count || slices.Max(sizes)-slices.Min(sizes) > 1 || strings.Trim(owners, members) != "" {
			t.Fatalf("seed %d: %q among %q is not an even split", seed, owners, members)
		}
		if again := strings.Join(assign(count, liveLeases(count, members, owners)), ""); again != owners {
			t.Fatalf("seed %d: %q would move on to %q", seed, owners, again)
		}
	}
}

func TestOwnershipIsNeverRevived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		owned := newOwnership(t.Context(), 0, time.Now())
		ctx, done, _ := owned.Begin()
		defer done()
		for range 20 {
			time.Sleep(renewPeriod)
			owned.extend(time.Now())
		}
		if ctx.Err() != nil || !kube.MayWrite(ctx) {
			t.Fatal("a slow write is cut off though the Lease is renewed")
		}

		time.Sleep(writeWindow + time.Millisecond)
		if ctx.Err() == nil || kube.MayWrite(ctx) {
			t.Error("work goes on until the Lease can expire")
		}
		extended := owned.extend(time.Now())
		_, _, admitted := owned.Begin()
		if extended || admitted || owned.Context().Err() == nil {
			t.Error("the Ownership goes on after a lapse")
		}
	})
}

func TestDrainWaitsForWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		owned, finished := newOwnership(t.Context(), 0, time.Now()), false
		ctx, done, _ := owned.Begin()
		go func() {
			<-ctx.Done()
			time.Sleep(time.Second)
			finished = true
			done()
		}()
		owned.drain()
		_, _, admitted := owned.Begin()
		if admitted || !finished {
			t.Errorf("after the drain: admitted %v, finished %v", admitted, finished)
		}
	})
}

func TestExpiryCountsFromFirstSight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		observed := &observedLeases{}
		// look lists a shard Lease of another count, which stays at this version, once a second.
		look := func(times int, version string) string {
			lease := coordinationv1.Lease{
				ObjectMeta: metav1.ObjectMeta{
					Name: "x", ResourceVersion: version, Labels: leases.Layout{Count: 1}.Labels(leases.Ownership, 0),
				},
				Spec: coordinationv1.LeaseSpec{HolderIdentity: new("a"), RenewTime: &metav1.MicroTime{}},
			}
			for range times {
				time.Sleep(time.Second)
				observed = observed.next([]coordinationv1.Lease{lease}, time.Now())
			}
			return fmt.Sprint(len(observed.live), " live, ", len(observed.abandoned(16)), " abandoned")
		}
		const live, expired = "1 live, 0 abandoned", "0 live, 1 abandoned"
		got := []string{look(15, "1"), look(2, "1"), look(1, "2")}
		time.Sleep(time.Minute) // an outage
		got = append(got, look(1, "2"))
		if !slices.Equal(got, []string{live, expired, live, live}) {
			t.Errorf("got %q", got)
		}
	})
}
