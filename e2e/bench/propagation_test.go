//go:build bench

package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// BenchmarkPropagation times a pod leaving a VM, and then joining it again, until the infra slice shows it. The
// two are reported apart, because a VM's first pod waits for a health check and takes a second write. Samples of the
// floor and the relay alternate with the controller's, which gets a change every 200 ms.
func BenchmarkPropagation(b *testing.B) {
	const pause, budget = 200 * time.Millisecond / 3, 15 * time.Second
	most := setting(b, "SAMPLES", "30")
	sideBySide(b, func(b *testing.B, c controller) {
		for _, vms := range sizes(b, "VMS", "3,100", 2) {
			b.Run(fmt.Sprint("vms=", vms), func(b *testing.B) {
				w := newWorld(b, c, lab.Options{})
				p := w.newProbe(vms)
				w.coldStart(p.served)
				p.serveFloors()
				w.awaitRest()
				w.resetRequests()
				defer w.profile("changes")()

				var all series
				result := inRounds(b, func(int) figures {
					var leaves, joins series
					for began := time.Now(); len(joins.took) < most && time.Since(began) < budget; {
						p.sample(&leaves, pause)
						p.sample(&joins, pause)
					}
					all.add(leaves)
					all.add(joins)
					measured := leaves.medians()
					for unit, value := range joins.medians() {
						measured[unit+"-join"] = value
					}
					return measured
				})
				requests, n := w.requests().Without("events"), float64(len(all.took))
				result["reads/change"] = float64(len(requests.Reads())) / n
				result["writes/change"] = float64(len(requests.Writes())) / n
				result["max-ms"], result["changes"] = all.took.ms(100), n
				result.report(b)
			})
		}
	})
}

// probe is a Service that the controller serves, and like ones for the floor and the relay.
type probe struct {
	*world
	served        *workload
	bare, relayed copied
	relay         *relay
}

func (w *world) newProbe(vms int) *probe {
	tenant := w.addTenant(nil, vms)
	alike := func() copied { return copied{workload: deploy(w.buildTenant(nil, 0), "web", tenant.VMs)} }
	return &probe{
		world: w, served: deploy(tenant, "web", tenant.VMs), bare: alike(), relayed: alike(), relay: w.newRelay(),
	}
}

// serveFloors must come after the controller has served its Service.
func (p *probe) serveFloors() {
	p.serveLike(&p.bare, p.served)
	p.serveLike(&p.relayed, p.served)
	p.relay.watch(p.clientOf(p.relayed.Tenant.Proxy), &discoveryv1.EndpointSliceList{}, "")
}

// sample moves a pod of each of the three Services, each after a pause.
func (p *probe) sample(into *series, pause time.Duration) {
	time.Sleep(pause)
	into.took = append(into.took, p.timeUntilServed([]*workload{p.served}, p.served.toggle))

	bare := p.bare.sliceAfterToggle()
	time.Sleep(pause)
	into.floor = append(into.floor, p.timeUntilServed([]*workload{p.bare.workload}, func() {
		p.bare.toggle()
		p.Must(p.Lab.Infra.Update(p.Context(), bare))
	}))

	relayed := p.relayed.sliceAfterToggle()
	time.Sleep(pause)
	write := func(client.Object) { p.relay.write(relayed) }
	took := p.relay.timeUntilServed([]*workload{p.relayed.workload}, p.relayed.toggle, write)
	into.relayed = append(into.relayed, took)
}

func (c *copied) sliceAfterToggle() *discoveryv1.EndpointSlice {
	next := c.slice.DeepCopy()
	if len(c.on) == len(c.all) {
		next.Endpoints = slices.DeleteFunc(next.Endpoints, c.isLast)
	}
	return next
}
