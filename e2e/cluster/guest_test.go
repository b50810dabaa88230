//go:build cluster

package cluster

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/remotecommand"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// TestGuestOutage restarts one of a Service's two VMs, and then crashes its guest. The tenant shows
// its Node and its pod as ready throughout, as a real one does for most of a minute.
func TestGuestOutage(t *testing.T) {
	if *kvfleetImage == "" {
		t.Fatal("set IMG to kvfleet's image")
	}
	s := newSite(t)
	tenant := s.startTenant(t)
	s.newRelease(t).install(t)
	tr := newTrial(t, tenant, kubevirtv1.DefaultMasqueradeNetworkInterface(), "failing", "staying")
	t.Run("Restart", tr.restart)
	t.Run("FrozenGuest", tr.freeze)
}

// restart deletes the first VM's VMI, which KubeVirt then starts again. No connection may fail.
func (tr *trial) restart(t *testing.T) {
	v, began := tr.vms[0], time.Now()
	earlier := latest(v.versions())[0]
	must(t, tr.Delete(interrupted, &lab.VMI{ObjectMeta: tr.meta(v.name)}))
	await(t, "a new VMI to run", func() error {
		vmis := latest(v.versions())
		isNew := len(vmis) == 1 && vmis[0].UID != earlier.UID
		return lab.Equal("it runs", isNew && vmis[0].IsRunning(), true)
	})
	running := time.Now()
	booted := v.settle(t)
	tr.stays[v.name] = append(tr.stays[v.name], stay{place: booted, from: running})
	tr.awaitTwin(t)

	firstAnswer := tr.prober.sent(running, booted.address).answered()[0].End
	t.Logf("figure: the guest first answered %.1f s after its VMI ran", firstAnswer.Sub(running).Seconds())
	if failed := tr.logFailures(t, began); failed > 0 {
		t.Errorf("%d connections to the twin failed", failed)
	}
}

// freeze crashes the first VM's kernel. Its VMI goes on running, so only a health check can tell.
func (tr *trial) freeze(t *testing.T) {
	frozen, staying := tr.current(tr.vms[0]).place, tr.current(tr.vms[1]).place
	began := time.Now()
	streams := remotecommand.StreamOptions{Stdin: strings.NewReader(""), Stderr: t.Output()}
	must(t, tr.exec(interrupted, "prober", streams, "nc", "-w", "1", frozen.address, fmt.Sprint(crashPort)))
	await(t, "the twin to hold the guest back", func() error {
		return lab.Equal("ready endpoints", tr.endpoints(), []place{staying})
	})
	writes := tr.journal.slicesOf(tr.twin)
	await(t, "the twin to answer steadily", tr.prober.steady(tr.twin.Spec.ClusterIP))
	must(t, lab.Equal("the VMI's phase", latest(tr.vms[0].versions())[0].Status.Phase, kubevirtv1.Running))

	answers := tr.prober.sent(began.Add(-steadyPeriod), frozen.address).answered()
	took := writes[len(writes)-1].at.Sub(answers[len(answers)-1].End)
	t.Logf("figure: the guest was held %.1f s after its last answer", took.Seconds())
	tr.logFailures(t, began)
}

// logFailures prints and returns the number of failed connections to the twin since a time. The times
// of the failures and of the twin's writes show whether kvfleet or kube-proxy was late.
func (tr *trial) logFailures(t *testing.T, since time.Time) int {
	for _, w := range tr.journal.slicesOf(tr.twin) {
		if w.at.After(since) {
			t.Logf("after %.2f s the ready endpoints were %v", w.at.Sub(since).Seconds(), readyPlaces(w.object))
		}
	}
	sent := tr.prober.sent(since, tr.twin.Spec.ClusterIP)
	var failed []time.Duration
	for _, request := range sent {
		if request.Answer == "" {
			failed = append(failed, request.Start.Sub(since))
		}
	}
	t.Logf("figure: %d of %d connections to the twin failed", len(failed), len(sent))
	if len(failed) > 0 {
		t.Logf("the first began after %.2f s, and the last after %.2f s",
			failed[0].Seconds(), failed[len(failed)-1].Seconds())
	}
	return len(failed)
}
