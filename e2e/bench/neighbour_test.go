//go:build bench

package bench

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// BenchmarkNeighbour times one tenant's propagation, in turns with and without another that floods
// from an API server of its own. That server shares the machine's cores, and the floor shows how
// much of the difference is due to that.
func BenchmarkNeighbour(b *testing.B) {
	const pause = 10 * time.Millisecond
	perRound, perSecond := setting(b, "SAMPLES", "100"), setting(b, "FLOOD", "200")
	w := newWorld(b, kvfleet, lab.Options{TenantServers: 2})
	p, flooder := w.newProbe(3), w.addTenant(w.Lab.Tenants[1], 3)
	noisy := make([]*workload, 20)
	w.each(len(noisy), builders, func(i int) { noisy[i] = deploy(flooder, fmt.Sprint("noisy-", i), flooder.VMs) })
	w.coldStart(append(noisy, p.served)...)
	p.serveFloors()
	defer w.profile("changes")()

	var quiet, flooded series
	var changes, writes int
	var flooding time.Duration
	result := inRounds(b, func(int) figures {
		w.awaitRest()
		for range perRound {
			p.sample(&quiet, pause)
		}
		w.resetRequests()
		var round series
		began := time.Now()
		changes += w.flood(noisy, perSecond, func() {
			for range perRound {
				p.sample(&round, pause)
			}
		})
		flooding += time.Since(began)
		writes += len(w.Infra.Requests().Writes().Where(func(r lab.Request) bool {
			return r.Namespace == flooder.Namespace
		}))
		w.awaitServed(noisy...)
		flooded.add(round)
		return round.ratios(99)
	})
	if writes == 0 {
		b.Fatal("the flood never reached kvfleet")
	}
	// A round has few samples for a 99th percentile, so these figures are over all rounds together.
	maps.Copy(result, figures{
		"quiet-p99-ms": quiet.took.ms(99), "flooded-p99-ms": flooded.took.ms(99),
		"x-quiet":            flooded.took.ms(99) / quiet.took.ms(99),
		"floor-quiet-p99-ms": quiet.floor.ms(99), "floor-flooded-p99-ms": flooded.floor.ms(99),
		"floor-x-quiet":      flooded.floor.ms(99) / quiet.floor.ms(99),
		"relay-quiet-p99-ms": quiet.relayed.ms(99), "relay-flooded-p99-ms": flooded.relayed.ms(99),
		"flood-changes/s": float64(changes) / flooding.Seconds(),
		"flood-writes/s":  float64(writes) / flooding.Seconds(),
	})
	result.report(b)
}

// flood moves the workloads' pods for as long as during runs, and returns the number of changes.
func (w *world) flood(workloads []*workload, perSecond int, during func()) int {
	ctx, stop := context.WithTimeout(w.Context(), limit)
	pace := rate.NewLimiter(rate.Limit(perSecond), 1)
	var changes atomic.Int64
	var group sync.WaitGroup
	for _, noisy := range workloads {
		group.Go(func() {
			for pace.Wait(ctx) == nil {
				noisy.toggle()
				changes.Add(1)
			}
		})
	}
	defer group.Wait()
	defer stop()
	during()
	return int(changes.Load())
}
