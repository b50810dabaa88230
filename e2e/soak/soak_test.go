// Package soak runs three replicas and thirty tenants through seeded changes and faults, while a
// checker that knows nothing of the controller records what the API servers store.
package soak

import (
	"context"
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
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seedCount = flag.Uint64("seeds", 1, "how many consecutive seeds to run")
	duration  = flag.Duration("duration", 40*time.Second, "how long the faults of each seed last")

	sharedLab *lab.Lab
)

func TestMain(m *testing.M) {
	var err error
	if sharedLab, err = lab.Start(context.Background(), lab.Options{}); err != nil {
		log.Fatal(err)
	}
	m.Run()
	if err := sharedLab.Stop(); err != nil {
		log.Print(err)
	}
}

func TestSoak(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) {
			t.Parallel()
			soak(t, seed)
		})
	}
}

func soak(t *testing.T, seed uint64) {
	w := newWorld(t, seed, namespaceCount, tenantCount)
	s := newStorm(w)
	w.Must(w.settle(settleLimit))

	s.blow(*duration)
	calm := time.Now()
	if err := w.settle(settleLimit, s.servesEachTenantOnce); err != nil {
		t.Errorf("no convergence within %v: %v", settleLimit, err)
	}
	settled := time.Since(calm)
	history := w.recorder.history()
	for _, violation := range judge(history) {
		t.Error(violation)
	}
	t.Logf("%v; %d requests failed on purpose; %d stored versions checked; converged %.1f s after the last fault",
		s.tally, s.failed.Load(), len(history), settled.Seconds())
	if t.Failed() {
		t.Logf("the steps, which `make soak SEED=%d DURATION=%v` repeats:\n%s", seed, *duration, &s.journal)
	}
}
