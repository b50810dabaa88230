// Package soak runs three replicas and thirty tenants through seeded changes and faults, while a
// checker that knows nothing of the controller records what the API servers store.
package soak

import (
	"flag"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const (
	tenantCount, namespaceCount, replicaCount = 30, 8, 3
	shardsFlag                                = "--shards=6"
	// settleLimit allows for a Lease that has to expire, and then for a tenant's back-off.
	settleLimit = 90 * time.Second
	// silenceLimit is how long kvfleet may take to notice a silent watch. Only every fifth seed
	// waits for that.
	silenceLimit = 3 * time.Minute
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seedCount = flag.Uint64("seeds", 1, "how many consecutive seeds to run")
	duration  = flag.Duration("duration", 40*time.Second, "how long the faults of each seed last")
)

func TestMain(m *testing.M) {
	if lab.Isolate() == nil { // otherwise the test that needs guests says why there are none
		if err := lab.BootAllGuests(); err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}

func TestSoak(t *testing.T) {
	lab.SkipWithoutGuests(t)
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) {
			t.Parallel()
			soak(t, seed)
		})
	}
}

func soak(t *testing.T, seed uint64) {
	began := time.Now()
	w := newWorld(t, seed, namespaceCount, tenantCount)
	s := newStorm(w)
	w.Must(w.settle(settleLimit))

	t.Logf("served after %.0f s", time.Since(began).Seconds())
	s.blow(*duration)
	t.Logf("the faults ended after %.0f s", time.Since(began).Seconds())
	limit := settleLimit
	if seed%5 == 0 {
		w.Must(w.settle(limit, s.servesEachTenantOnce))
		s.silenceForGood()
		limit = silenceLimit
	}
	calm := time.Now()
	if err := w.settle(limit, s.servesEachTenantOnce); err != nil {
		t.Errorf("no convergence within %v: %v", limit, err)
	}
	settled := time.Since(calm)
	history := w.recorder.history()
	for _, violation := range judge(history) {
		t.Error(violation)
	}
	parked, inherited := history.retention()
	t.Logf("%d twins were parked, and %d inherited", parked, inherited)
	t.Logf("%v; requests that met a fault: %v; %d stored versions checked; converged %.1f s after the last fault",
		s.tally, &s.hits, len(history.infra)+len(history.tenants), settled.Seconds())
	if t.Failed() {
		t.Logf("the steps, which `make soak SEED=%d DURATION=%v` repeats:\n%s", seed, *duration, &s.journal)
	}
}
