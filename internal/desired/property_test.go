package desired_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// shuffle gives the world random VMs of two tenants, Nodes that name any of them, and pods anywhere.
// It returns the routes that this should give, worked out without the core.
func (w *world) shuffle(random *rand.Rand, size int) (want []string) {
	w.vmis, w.nodes = map[string]*model.VMI{}, map[string]*model.Node{}
	w.Service.Balancer.Families = []corev1.IPFamily{v4, v6}[:1+random.IntN(2)]
	name := func(i int) string { return fmt.Sprint("vm-", i) }
	own := map[string]*model.VMI{}
	for i := range size {
		subnet := random.IntN(2)
		ipv4, ipv6 := fmt.Sprintf("10.%d.%d.%d", subnet, i/200, i%200+1), fmt.Sprintf("fd00:%d::%x", subnet, i+1)
		vmi := w.run(name(i), fmt.Sprint("host-", random.IntN(3)), ipv4, ipv6)
		switch random.IntN(8) {
		case 0:
			delete(w.vmis, name(i))
		case 1:
			vmi.Labels[names.ClusterLabel] = "green"
		default:
			vmi.Running, own[name(i)] = random.IntN(8) > 0, vmi
		}
	}
	var pods []model.Placement
	best := map[*model.VMI]model.Health{}
	for i := range size {
		vmi := own[name(i)]
		if other := name(random.IntN(size)); random.IntN(5) == 0 {
			w.nodes[name(i)].ProviderID = names.ProviderIDPrefix + other
			if own[other] != nil {
				vmi = own[other]
			}
		}
		for range random.IntN(4) {
			pod := []func(string) model.Placement{ready, ready, draining, unready}[random.IntN(4)](name(i))
			pods, best[vmi] = append(pods, pod), max(best[vmi], pod.Health)
		}
	}
	w.place(pods...)
	for vmi, health := range best {
		for family := range w.Service.Balancer.Families {
			if vmi != nil && vmi.Running && health != model.Unready {
				suffix := map[model.Health]string{model.Draining: " draining"}[health]
				ip := vmi.Networks[0].Addresses[family].IP
				want = append(want, fmt.Sprint(vmi.Key.Name, " ", ip, " ", vmi.Host, suffix))
			}
		}
	}
	slices.Sort(want)
	return want
}

// sliceOf says in which slice each VM's IPv4 endpoint is.
func (w *world) sliceOf() map[string]string {
	found := map[string]string{}
	for _, slice := range w.Written {
		for _, e := range slice.Endpoints {
			if corev1.IPFamily(slice.AddressType) == v4 {
				found[e.TargetRef.Name] = slice.Name
			}
		}
	}
	return found
}

func TestAnyHistoryConverges(t *testing.T) {
	for seed := range uint64(150) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random, w := rand.New(rand.NewPCG(seed, 1)), newWorld()
			size := 1 + random.IntN(12)
			if seed%15 == 0 {
				size = 300
			}
			for range 5 {
				before := w.sliceOf()
				want := w.shuffle(random, size)
				w.writeTwin()
				for _, change := range w.changes() {
					w.apply(change)
					if len(before) > 0 && len(want) > 0 && len(w.routes()) == 0 {
						t.Error("there was a moment without endpoints")
					}
					if len(change.Slice.Endpoints) > diff.MaxEndpoints {
						t.Errorf("a slice has %d endpoints", len(change.Slice.Endpoints))
					}
				}
				check(t, "routes", w.routes(), want)
				w.settle() // a slice that goes takes further rounds
				check(t, "writes of a second pass", w.settle(), nil)
				check(t, "twin of a second pass", twinplan.Compute(w.View).Twin, w.Twin)
				for vm, slice := range w.sliceOf() {
					if owner := w.vmis[vm].Labels[names.ClusterLabel]; owner != "blue" {
						t.Errorf("%s is an endpoint, but belongs to %s", vm, owner)
					}
					if was, stayed := before[vm]; stayed && was != slice {
						t.Errorf("%s moved from %s to %s", vm, was, slice)
					}
				}
			}
			w.loseTenant()
			check(t, "writes on losing the tenant", w.settle(), nil)
		})
	}
}

func BenchmarkOneChangeAmong250VMs(b *testing.B) {
	w := newWorld()
	w.fill(0, 250)
	w.settle()
	w.fill(1, 250)
	w.Inventory = uncontested{inventory{w}}
	b.ReportAllocs()
	for b.Loop() {
		if twinplan.Compute(w.View); len(w.changes()) != 1 {
			b.Fatal("want one write")
		}
	}
}

// uncontested spares the benchmark the world's search for claimants, which is an index in the cache.
type uncontested struct{ inventory }

func (uncontested) VMIsAt(netip.Addr) []*model.VMI           { return nil }
func (uncontested) Published(*model.VMI, netip.Addr) bool    { return false }
func (uncontested) LaunchersOf(*model.VMI) []*model.Launcher { return nil }
