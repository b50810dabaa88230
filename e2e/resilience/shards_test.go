package resilience

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const afterShutdown, afterCrash = 10 * time.Second, 30 * time.Second

// holders counts the Leases of one role, "shard" or "replica", that have not expired, by replica.
func holders(f *lab.Fleet, role string) (map[string]int, error) {
	var leases coordinationv1.LeaseList
	asked := time.Now()
	err := f.Lab.Infra.List(
		f.Context(),
		&leases,
		client.InNamespace(lab.SystemNamespace),
		client.MatchingLabels{"kvfleet.io/instance": f.Instance},
	)
	held := map[string]int{}
	for _, lease := range leases.Items {
		replica, _, _ := strings.Cut(ptr.Deref(lease.Spec.HolderIdentity, ""), "_")
		if replica != "" && strings.HasPrefix(lease.Name, f.Instance+"-"+role) &&
			asked.Sub(lease.Spec.RenewTime.Time) < time.Duration(*lease.Spec.LeaseDurationSeconds)*time.Second {
			held[replica]++
		}
	}
	return held, err
}

func hasJoined(f *lab.Fleet, r *lab.Replica) lab.Check {
	return func() error {
		members, err := holders(f, "replica")
		if err != nil {
			return err
		}
		return lab.Equal("membership Leases of "+r.ID, members[r.ID], 1)
	}
}

// audited is a replica that fails the test if it writes to the infra cluster without a live shard Lease.
type audited struct {
	*lab.Replica
	infra *lab.Proxy
	// cutOff keeps it from its Leases and from nothing else, which tempts it most to go on writing.
	cutOff atomic.Bool
	writes atomic.Int64
}

func runAudited(f *lab.Fleet, flags ...string) *audited {
	a := &audited{}
	var unfenced atomic.Pointer[lab.Request]
	a.Replica, a.infra = f.RunApart(flags...)
	a.infra.Inject(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		switch request := lab.ParseRequest(r); {
		case request.Resource == "leases" && a.cutOff.Load():
			lab.Hang(w, r, server)
			return
		case request.Resource != "leases" && request.IsWrite():
			a.writes.Add(1)
			// A write that was called off meanwhile may have been sent in time.
			if held, err := holders(f, "shard"); err == nil && held[a.ID] == 0 && r.Context().Err() == nil {
				unfenced.Store(&request)
			}
		}
		server.ServeHTTP(w, r)
	})
	f.T.Cleanup(func() {
		if request := unfenced.Load(); request != nil {
			f.T.Errorf("%s sent %v without a Lease", a.ID, *request)
		}
	})
	return a
}

// notBoth holds unless the tenant is served twice. Since next is asked first, a handover between
// the two questions cannot pass for that.
func notBoth(next, previous *audited) lab.Check {
	return func() error {
		if next.HasTenants(1, "engaged")() == nil && previous.HasTenants(1, "engaged")() == nil {
			return fmt.Errorf("%s and %s both serve the tenant", next.ID, previous.ID)
		}
		return nil
	}
}

// pair starts a replica that serves a site, and then one that has nothing to do yet.
func pair(f *lab.Fleet, secondFlags ...string) (s *site, first, second *audited) {
	s = newSite(f)
	first = runAudited(f)
	f.Eventually(s.served)
	second = runAudited(f, secondFlags...)
	f.Eventually(hasJoined(f, second.Replica))
	return s, first, second
}

func TestCutOffReplicaStopsWritingAndComesBack(t *testing.T) {
	f := newWaitingFleet(t)
	s, first, second := pair(f)
	twinKept := s.keepsTwin()

	first.cutOff.Store(true)
	f.Within(afterCrash, s.churn, second.HasTenants(1, "engaged"))
	f.Consistently(2*time.Second, s.churn, first.HasTenants(0, "engaged"))
	f.Eventually(s.routed, first.Healthy)

	first.cutOff.Store(false)
	second.Stop()
	s.movePod()
	f.Eventually(s.routed, twinKept, first.HasTenants(1, "engaged"))
}

func TestFrozenReplicaWakesWithoutWriting(t *testing.T) {
	t.Parallel()
	for name, flag := range map[string]string{"same shard count": "--shards=1", "other shard count": "--shards=3"} {
		t.Run(name, func(t *testing.T) {
			f := newWaitingFleet(t)
			s, first, second := pair(f, flag)
			twinKept := s.keepsTwin()

			first.Signal(syscall.SIGSTOP)
			took := timed(f, afterCrash, s.movePod, s.routed)
			t.Logf("figure: served again %v after the freeze", took)

			// The frozen replica wakes to a backlog of events, and then to new ones.
			s.VMs[s.at].Migrate()
			s.web.Edit(lab.DualStack)
			first.Signal(syscall.SIGCONT)
			f.Eventually(s.churn, first.HasTenants(0, "engaged"))
			f.Consistently(4*time.Second, s.churn, notBoth(first, second))

			second.Stop()
			s.movePod()
			f.Eventually(s.routed, twinKept, first.HasTenants(1, "engaged"))
		})
	}
}

func TestHandoverAfterACrashAndAfterAShutdown(t *testing.T) {
	f := newWaitingFleet(t)
	s, first, second := pair(f)
	uninterrupted := s.web.Uninterrupted()
	took := timed(f, afterCrash, func() { first.Kill(); s.movePod() }, s.routed)
	t.Logf("figure: served again %v after SIGKILL", took)

	third := runAudited(f)
	f.Eventually(hasJoined(f, third.Replica))
	took = timed(f, afterShutdown, func() { second.Signal(syscall.SIGTERM) }, third.HasTenants(1, "engaged"))
	t.Logf("figure: served again %v after SIGTERM", took)
	second.Stop()
	s.movePod()
	f.Eventually(s.routed, uninterrupted)
}

func TestChangeOfShardCountServesNoTenantTwice(t *testing.T) {
	f := newWaitingFleet(t)
	s, old, next := pair(f, "--shards=3")
	uninterrupted := s.web.Uninterrupted()
	f.Consistently(5*time.Second, s.churn, next.HasTenants(0, "engaged"), old.HasTenants(1, "engaged"))
	f.Must(lab.Equal("writes of the waiting replica", next.writes.Load(), 0))

	took := timed(f, lab.Patience, func() { old.Signal(syscall.SIGTERM) }, next.HasTenants(1, "engaged"))
	written := old.writes.Load()
	f.Consistently(time.Second, s.churn, notBoth(next, old))
	old.Stop()
	f.Must(lab.Equal("writes of the old replica", old.writes.Load(), written))
	f.Eventually(s.routed, uninterrupted)
	t.Logf("figure: served with the new count %v after the last old replica's SIGTERM", took)
}

func TestShardsAreSharedEvenly(t *testing.T) {
	const flag = "--shards=8"
	f := newFleet(t)
	var sites []*site
	for range 5 {
		s := buildSite(f, lab.TenantOptions{Namespace: f.NewNamespace()})
		s.AnnounceByCluster()
		sites = append(sites, s)
	}
	var replicas []*lab.Replica
	requireShares := func(want ...int) {
		t.Helper()
		f.Eventually(func() error {
			held, err := holders(f, "shard")
			if err != nil {
				return err
			}
			return lab.Equal("shards of each replica", slices.Sorted(maps.Values(held)), want)
		}, eachConnectedOnce(replicas, sites))
		for _, s := range sites {
			s.movePod()
			f.Eventually(s.served)
		}
	}

	for _, shares := range [][]int{{8}, {4, 4}, {2, 3, 3}} {
		replicas = append(replicas, f.Run(flag))
		requireShares(shares...)
	}
	replicas[0].Stop()
	replicas = replicas[1:]
	requireShares(4, 4)
}

func eachConnectedOnce(replicas []*lab.Replica, sites []*site) lab.Check {
	return func() error {
		connections := make([]float64, len(sites))
		for _, r := range replicas {
			metrics, err := r.Metrics()
			if err != nil {
				return err
			}
			for i, s := range sites {
				connections[i] += metrics.Sum("kvfleet_tenant_connected", "tenant="+s.ID())
			}
		}
		return lab.Equal("connections to each tenant", connections, slices.Repeat([]float64{1}, len(sites)))
	}
}
