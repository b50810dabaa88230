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

const drainedPerTenant = 2

// BenchmarkDrain migrates, all at once, the two VMs that each of 100 tenants has on one host. Each tenant has a
// Local and a Cluster Service.
func BenchmarkDrain(b *testing.B) {
	const tenants = 100
	d := &drain{world: newWorld(b, kvfleet, lab.Options{DefaultControllerRates: true})}
	for range tenants {
		tenant := d.addTenant(nil, 3)
		cluster := deploy(tenant, "cluster", tenant.VMs, lab.ClusterPolicy)
		d.vms = append(d.vms, tenant.VMs[:drainedPerTenant]...)
		d.moved = append(d.moved, deploy(tenant, "local", tenant.VMs), cluster)
		d.clusterTwins = append(d.clusterTwins, cluster)
	}
	d.coldStart(d.moved...)
	d.stage(b, "bare", d.againstBareWrites)
	d.stage(b, "selectors", d.againstSelectors)
}

type drain struct {
	*world
	vms        []*lab.VM
	migrations []*lab.Migration
	// moved are the workloads on those VMs, and clusterTwins those of them whose policy is Cluster.
	moved, clusterTwins []*workload
}

// againstSelectors times the last Cluster twin while KubeVirt makes all its remaining writes: first with
// kvfleet's slices, and then with selectors.
func (d *drain) againstSelectors(b *testing.B) figures {
	measure := func() figures {
		d.start()
		defer d.stop()
		d.awaitEngaged()
		return inRounds(b, func(int) figures {
			d.begin()
			d.awaitQuietSlices()
			return figures{"s": d.timeUntilServed(d.clusterTwins, d.completeAtOnce).Seconds()}
		})
	}
	d.stop()
	own := measure()["s"]
	d.policy += `  - {namespace: "*", policy: {endpoints: {cluster: Selector}}}`
	selected := measure()["s"]
	return figures{"slices-s": own, "selectors-s": selected, "x-selectors": own / selected}
}

// awaitQuietSlices waits until nobody has written a slice for so long that kube-controller-manager has its whole
// burst of requests again.
func (d *drain) awaitQuietSlices() {
	const quiet = 3 * time.Second
	d.Within(limit, func() error {
		return lab.Equal("whether the slices are quiet", time.Since(d.lastChange()) > quiet, true)
	})
}

func (d *drain) completeAtOnce() {
	d.each(len(d.vms), len(d.vms), func(i int) { d.migrations[i].Complete() })
}

// againstBareWrites times the last slice, from the reports that the guests have resumed. The writes are counted
// over all of KubeVirt's steps. Each round then stops kvfleet, and times the same reports with each slice written
// once: by hand, and by a relay. The three times of a round are close together, because a machine's speed drifts.
func (d *drain) againstBareWrites(b *testing.B) figures {
	relay := d.newRelay()
	result := inRounds(b, func(int) figures {
		measured := d.byController()
		d.stop()
		d.begin()
		bare, relayed := d.byHand().Seconds(), d.byRelay(relay).Seconds()
		d.complete()
		d.rewriteSlices()
		d.start()
		d.awaitEngaged()
		measured["bare-s"], measured["x-bare"] = bare, measured["drain-s"]/bare
		measured["relay-s"], measured["x-relay"] = relayed, measured["drain-s"]/relayed
		return measured
	})
	result["vms"], result["slices"] = float64(len(d.vms)), float64(len(d.moved))
	return result
}

func (d *drain) begin() {
	d.migrations = make([]*lab.Migration, len(d.vms))
	d.each(len(d.vms), builders, func(i int) { d.migrations[i] = d.vms[i].BeginMigration() })
}

func (d *drain) complete() { d.each(len(d.vms), builders, func(i int) { d.migrations[i].Complete() }) }

func (d *drain) byController() figures {
	d.begin()
	d.awaitRest()
	d.resetRequests()
	save, before := d.profile("drain"), d.cpuTime()
	took := d.timeUntilServed(d.moved, func() {
		d.each(len(d.vms), len(d.vms), func(i int) { d.migrations[i].Resume() })
	})
	cpu := d.cpuTime() - before
	save()
	d.complete()
	d.awaitRest()
	toInfra := d.Infra.Requests().Unscheduled().Without("events")
	toSlices := toInfra.Without("endpoints").Writes()
	return figures{
		"drain-s": took.Seconds(), "cpu-s": cpu.Seconds(), "infra-reads": float64(len(toInfra.Reads())),
		"slice-writes": float64(len(toSlices)), "endpoints-writes": float64(len(toInfra.Writes()) - len(toSlices)),
	}
}

// resumeAgain returns the same requests as Resume makes, for yet another place. With no controller
// running, one migration can so serve for both baselines.
func (d *drain) resumeAgain() (resume func()) {
	for _, vm := range d.vms {
		expectAt(vm, vm.NextPlace(""))
	}
	time.Sleep(time.Second) // lets the servers come to rest, and makes the timestamp a new one
	return func() {
		d.each(len(d.vms), len(d.vms), func(i int) {
			d.vms[i].Edit(func(vmi *lab.VMI) {
				vmi.Status.MigrationState.TargetNodeDomainReadyTimestamp = new(metav1.Now())
			})
		})
	}
}

func (d *drain) byHand() time.Duration {
	resume := d.resumeAgain()
	return d.timeUntilServed(d.moved, func() {
		resume()
		d.rewriteSlices()
	})
}

func (d *drain) rewriteSlices() {
	d.each(len(d.moved), len(d.moved), func(i int) {
		for _, slice := range d.slicesOf(d.moved[i]) {
			d.Must(d.Lab.Infra.Update(d.Context(), followVMs(slice, d.moved[i].on)))
		}
	})
}

// byRelay writes a tenant's slices once its watch has shown both of the tenant's guests resumed.
func (d *drain) byRelay(r *relay) time.Duration {
	defer r.watch(r.infra, &kubevirtv1.VirtualMachineInstanceList{}, "")()
	byNamespace, resumed := map[string][]*workload{}, map[string]int{}
	for _, w := range d.moved {
		byNamespace[w.Tenant.Namespace] = append(byNamespace[w.Tenant.Namespace], w)
	}
	return r.timeUntilServed(d.moved, d.resumeAgain(), func(vmi client.Object) {
		resumed[vmi.GetNamespace()]++
		if resumed[vmi.GetNamespace()] != drainedPerTenant {
			return
		}
		for _, w := range byNamespace[vmi.GetNamespace()] {
			for _, slice := range d.slicesOf(w) {
				go r.write(followVMs(slice, w.on))
			}
		}
	})
}
