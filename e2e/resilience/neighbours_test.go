package resilience

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// manyTwinsPolicy lifts the default quota, which the Services that requireUnhurt adds would use up.
const manyTwinsPolicy = "defaults: {services: {maxLoadBalancers: 10000, maxNodePorts: 50000}}"

// neighbourLimit is the promised second. On a busy machine, staying below kvfleet's time-outs of 10 s
// still shows that it waited for nobody.
func neighbourLimit() time.Duration {
	if measuring {
		return time.Second
	}
	return 8 * time.Second
}

// requireUnhurt times pod moves and new Services of a site that is already served.
func (s *site) requireUnhurt(beside string) {
	f := s.Fleet
	f.T.Helper()
	limit, rounds := neighbourLimit(), 2
	if measuring {
		rounds = 30
	}
	var moves, addresses []time.Duration
	for range rounds {
		time.Sleep(200 * time.Millisecond)
		moves = append(moves, timed(f, lab.Patience, s.movePod, s.routed))
		var added *lab.Service
		addresses = append(
			addresses,
			timed(
				f,
				lab.Patience,
				func() { added = s.NewService(f.Lab.Unique("web")) },
				func() error { return added.HasAddress() },
			),
		)
	}
	slices.Sort(moves)
	slices.Sort(addresses)
	f.T.Logf("figure: beside %s, a pod move takes %v (worst %v), and a new Service's address %v (worst %v)",
		beside, moves[rounds/2], moves[rounds-1], addresses[rounds/2], addresses[rounds-1])
	if max(moves[rounds-1], addresses[rounds-1]) > limit {
		f.T.Errorf("that is more than %v", limit)
	}
}

// atLeast holds when the proxy has had so many requests that match.
func atLeast(count int, proxy *lab.Proxy, match func(lab.Request) bool) lab.Check {
	return func() error {
		if got := len(proxy.Requests().Where(match)); got < count {
			return fmt.Errorf("%d requests so far, want %d", got, count)
		}
		return nil
	}
}

// announceMany adds tenants that have only a Secret, with this kubeconfig.
func announceMany(like *lab.Tenant, count int, kubeconfig []byte) {
	for range count {
		like.PutSecret(
			like.Fleet.Lab.Unique("tenant"),
			"kubeconfig",
			kubeconfig,
			map[string]string{lab.KubeconfigLabel: "true"},
		)
	}
}

// Each kind of bad tenant joins those before it. The test takes times, so it runs beside no other.
func TestNeighbourIsUnhurt(t *testing.T) {
	const hanging = 10
	f := sharedLab.NewFleet(t)
	neighbour, mute := newSite(f), f.BuildTenant(lab.TenantOptions{})
	mute.Proxy.Inject(lab.Hang)
	announceMany(mute, hanging, mute.Proxy.Kubeconfig())
	f.Run(f.Config(manyTwinsPolicy))
	f.Eventually(atLeast(1, mute.Proxy, lab.Request.IsRead))
	f.Within(neighbourLimit(), neighbour.routed)
	f.Eventually(neighbour.served)
	announceMany(mute, hanging, mute.Proxy.Kubeconfig())
	f.Eventually(atLeast(2*hanging, mute.Proxy, lab.Request.IsRead))
	neighbour.requireUnhurt("20 tenants that hang on connect")

	var stuck []*site
	for range 3 {
		stuck = append(stuck, hangOnWrites(f))
	}
	neighbour.requireUnhurt("3 more that hang on writes")

	flooder := newSite(f)
	f.Eventually(flooder.served)
	flooder.floodDuring(func() { neighbour.requireUnhurt("one more that flaps an endpoint") })

	flooder.movePod()
	for _, s := range stuck {
		s.Proxy.Up()
		s.Proxy.Cut()
	}
	for _, s := range append(stuck, flooder) {
		f.Eventually(s.served)
	}
}

func hangOnWrites(f *lab.Fleet) *site {
	s := buildSite(f, lab.TenantOptions{})
	s.Proxy.Inject(lab.Fault(lab.Hang).When(lab.Request.IsWrite))
	for i := range 4 {
		s.NewService(fmt.Sprint("more-", i))
	}
	s.NewVM().Join(lab.Uninitialized)
	s.AnnounceByCluster()
	f.Eventually(atLeast(2, s.Proxy, lab.Request.IsWrite))
	return s
}

// floodDuring moves the pod 100 times a second while work runs.
func (s *site) floodDuring(work func()) {
	f := s.Fleet
	ctx, stop := context.WithTimeout(f.Context(), 2*time.Minute)
	var flaps atomic.Int64
	var flooding sync.WaitGroup
	start, ticker := time.Now(), time.NewTicker(time.Second/100)
	defer ticker.Stop()
	defer flooding.Wait()
	defer stop()
	f.Infra.ResetRequests()
	// Several writers keep up the rate when one answer takes longer than a tick.
	for range 4 {
		flooding.Go(func() {
			for ; ctx.Err() == nil; <-ticker.C {
				pod := s.VMs[flaps.Add(1)%2].ReadyPod()
				_ = s.Server.Update(
					f.Context(),
					s.web.Slice("main", corev1.IPv4Protocol, pod),
				) // one that fails is a flap less
			}
		})
	}
	f.Eventually(
		atLeast(10, f.Infra, func(r lab.Request) bool { return r.Resource == "endpointslices" && r.Verb == "update" }),
	)
	work()
	f.T.Logf("figure: it flapped %.0f times a second", float64(flaps.Load())/time.Since(start).Seconds())
}
