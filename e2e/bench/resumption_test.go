//go:build bench

package bench

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// BenchmarkResumption times the write that reports a guest running on its migration's target, until
// the infra slice shows it there. The VMs of the floor and the relay are in namespaces that kvfleet
// does not watch, so that its work on their events does not slow them.
func BenchmarkResumption(b *testing.B) {
	const vms = 3
	perRound := setting(b, "SAMPLES", "25")
	unwatched := newWorld(b, kvfleet, lab.Options{})
	w := unwatched.sibling(b)
	tenant := w.addTenant(nil, vms)
	served := deploy(tenant, "web", tenant.VMs)
	w.coldStart(served)
	alike := func() *copied {
		tenant := unwatched.buildTenant(nil, vms)
		c := &copied{workload: deploy(tenant, "web", tenant.VMs)}
		unwatched.serveLike(c, served)
		return c
	}
	bare, relayed, relay := alike(), alike(), w.newRelay()
	relay.watch(relay.infra, &kubevirtv1.VirtualMachineInstanceList{}, relayed.Tenant.Namespace)
	w.awaitRest()
	w.resetRequests()
	defer w.profile("migrations")()

	result := inRounds(b, func(int) figures {
		var round series
		for range perRound {
			w.migrateLast(served, func(resume func()) {
				round.took = append(round.took, w.timeUntilServed([]*workload{served}, resume))
			})
			w.migrateLast(bare.workload, func(resume func()) {
				next := followVMs(bare.slice.DeepCopy(), bare.all)
				round.floor = append(round.floor, w.timeUntilServed([]*workload{bare.workload}, func() {
					resume()
					w.Must(w.Lab.Infra.Update(w.Context(), next))
				}))
			})
			w.migrateLast(relayed.workload, func(resume func()) {
				next := followVMs(relayed.slice.DeepCopy(), relayed.all)
				took := relay.timeUntilServed([]*workload{relayed.workload}, resume, func(vmi client.Object) {
					if hasResumed(vmi) {
						relay.write(next)
					}
				})
				round.relayed = append(round.relayed, took)
			})
		}
		return round.medians()
	})
	w.awaitRest()
	toInfra, n := w.Infra.Requests().Unscheduled().Without("events"), float64(rounds(b)*perRound)
	result["infra-reads/migration"] = float64(len(toInfra.Reads())) / n
	result["infra-writes/migration"] = float64(len(toInfra.Writes())) / n
	result.report(b)
}

// migrateLast migrates the workload's last VM, and leaves it to measure to report the resumption.
// resume is one write, with no read before it that would pad all three times alike.
func (w *world) migrateLast(on *workload, measure func(resume func())) {
	const pause = 50 * time.Millisecond
	vm := on.all[len(on.all)-1]
	migration := vm.BeginMigration()
	vmi, err := lab.Get[lab.VMI](w.Lab.Infra, vm.Tenant.VMNamespace, vm.Name)
	w.Must(err)
	vmi.Status.MigrationState.TargetNodeDomainReadyTimestamp = new(metav1.Now())
	expectAt(vm, migration.To)
	time.Sleep(pause)
	measure(func() { w.Must(w.Lab.Infra.Update(w.Context(), vmi)) })
	migration.Complete()
	vm.Edit(func(vmi *lab.VMI) { vmi.Status.ActivePods = nil }) // or the VMI would grow with each sample
}

func hasResumed(vmi client.Object) bool {
	state := vmi.(*lab.VMI).Status.MigrationState
	return state != nil && state.TargetNodeDomainReadyTimestamp != nil && state.EndTimestamp == nil
}
