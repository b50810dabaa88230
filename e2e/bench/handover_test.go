//go:build bench

package bench

import (
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// pendingMove is a migration that has begun, and a Service on its VM.
type pendingMove struct {
	*lab.Migration
	workload *workload
}

// beginMoves begins to migrate one VM in each of up to count tenants.
func (f *fleet) beginMoves(count int) []pendingMove {
	moves := make([]pendingMove, min(count, len(f.tenants)))
	f.each(len(moves), builders, func(i int) {
		moves[i] = pendingMove{f.tenants[i].VMs[0].BeginMigration(), f.workloads[i*servicesPerTenant]}
	})
	f.awaitRest()
	return moves
}

func (f *fleet) completeMoves(moves []pendingMove) {
	f.each(len(moves), builders, func(i int) { moves[i].Complete() })
}

func (f *fleet) runThreeReplicas() {
	for len(f.replicas) < 3 {
		f.start()
	}
	f.awaitEngaged()
}

// rollingRestart replaces three replicas as a Deployment does, while one guest after another resumes on another
// host. It times each from that report to its slice, and also from the API server's answer to the report, since
// the restart slows the server too. The same with no restart is the baseline.
func (f *fleet) rollingRestart(*testing.B) figures {
	const baselineMoves, interval = 20, 100 * time.Millisecond
	f.runThreeReplicas()
	moves := f.beginMoves(400)
	resumeInTurn := func(moves []pendingMove, done <-chan struct{}) (took, afterAnswer samples) {
		var resumed, answered []time.Time
		for i := 0; i < len(moves) && !isClosed(done); i++ {
			resumed = append(resumed, time.Now())
			moves[i].Resume()
			answered = append(answered, time.Now())
			time.Sleep(interval)
		}
		for i, at := range resumed {
			served := f.awaitServed(moves[i].workload)
			took, afterAnswer = append(took, served.Sub(at)), append(afterAnswer, served.Sub(answered[i]))
		}
		return took, afterAnswer
	}
	first := min(baselineMoves, len(moves)/2)
	baseline, _ := resumeInTurn(moves[:first], nil)

	rolled, began := make(chan struct{}), time.Now()
	old := f.replicas
	f.replicas, f.processes = nil, nil
	var rolling time.Duration
	go func() {
		defer close(rolled)
		for _, r := range old {
			f.start()
			f.Within(limit, f.replicas[len(f.replicas)-1].Ready)
			r.Stop()
		}
		rolling = time.Since(began)
	}()
	during, afterAnswer := resumeInTurn(moves[first:], rolled)
	<-rolled
	f.awaitEngaged()
	f.completeMoves(moves)
	return figures{
		"p50-ms": during.ms(50), "p99-ms": during.ms(99), "max-ms": during.ms(100), "moves": float64(len(during)),
		"after-answer-max-ms": afterAnswer.ms(100), "baseline-max-ms": baseline.ms(100), "rolling-s": rolling.Seconds(),
	}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// crash kills one of three replicas just as guests resume on other hosts. It times the last slice from the
// expiry of that replica's last Lease.
func (f *fleet) crash(*testing.B) figures {
	f.runThreeReplicas()
	moves := f.beginMoves(50)
	victim := f.replicas[0]
	f.replicas, f.processes = slices.Delete(f.replicas, 0, 1), slices.Delete(f.processes, 0, 1)
	victim.Kill()
	killed, expiry := time.Now(), f.lastLeaseExpiry(victim.ID)

	workloads := make([]*workload, len(moves))
	for i, move := range moves {
		move.Resume()
		workloads[i] = move.workload
	}
	last := f.awaitServed(workloads...)
	f.awaitEngaged()
	f.completeMoves(moves)
	return figures{"after-expiry-s": last.Sub(expiry).Seconds(), "after-kill-s": last.Sub(killed).Seconds()}
}

func (f *fleet) lastLeaseExpiry(replicaID string) (last time.Time) {
	var leases coordinationv1.LeaseList
	f.Must(f.Lab.Infra.List(f.Context(), &leases, client.MatchingLabels{"kvfleet.io/lease": "shard"}))
	for _, lease := range leases.Items {
		if !strings.HasPrefix(ptr.Deref(lease.Spec.HolderIdentity, ""), replicaID+"_") {
			continue
		}
		expiry := lease.Spec.RenewTime.Add(time.Duration(*lease.Spec.LeaseDurationSeconds) * time.Second)
		if expiry.After(last) {
			last = expiry
		}
	}
	if last.IsZero() {
		f.T.Fatalf("%s held no Lease", replicaID)
	}
	return last
}
