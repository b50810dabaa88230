//go:build cluster

package cluster

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// selectorPatience is how long a selector Service gets to recover, once the twin has.
const selectorPatience = 15 * time.Second

func TestMigration(t *testing.T) {
	if *kvfleetImage == "" || *migrations < 1 {
		t.Fatal("set IMG to kvfleet's image, and MIGRATIONS to 1 or more")
	}
	s := newSite(t)
	tenant := s.startTenant(t)
	s.newRelease(t).install(t)

	t.Run("Masquerade", func(t *testing.T) {
		moves := newTrial(t, tenant, kubevirtv1.DefaultMasqueradeNetworkInterface(), "masquerade").run(t)
		twin, selector := median(moves, twinOutage), median(moves, selectorOutage)
		t.Logf("figure: the twin's median outage is %.2f of the selector's", twin.Seconds()/selector.Seconds())
		if twin > selector/2 {
			t.Error("the twin's outage is more than half the selector's")
		}
	})

	t.Run("Bridge", func(t *testing.T) {
		if !*bridge {
			t.Skip("BRIDGE is not true")
		}
		newTrial(t, tenant, kubevirtv1.DefaultBridgeNetworkInterface(), "bridge").run(t)
	})

	t.Run("TwoBackends", func(t *testing.T) {
		tr := newTrial(t, tenant, kubevirtv1.DefaultMasqueradeNetworkInterface(), "moving", "staying")
		for i, m := range tr.run(t) {
			if len(m.twin.avoidable) > 0 {
				t.Errorf("migration %d: connections to the twin failed that began %v after the guest resumed",
					i+1, m.twin.avoidable)
			}
		}
	})
}

// stay is a time during which a guest may have been at a place. Those of a migration's source and
// target overlap by the time in which neither was seen to have the guest.
type stay struct {
	place
	// until is zero while the guest is there.
	from, until time.Time
}

// trial migrates the first of the twin's VMs under steady requests.
type trial struct {
	*site
	vms            []*vm
	twin, selector *corev1.Service
	start          time.Time
	stays          map[string][]stay // by VM, oldest first
}

func newTrial(t *testing.T, tenant *tenant, nic *kubevirtv1.Interface, names ...string) *trial {
	tr := &trial{site: tenant.site, start: time.Now(), stays: map[string][]stay{}}
	for _, name := range names {
		tr.vms = append(tr.vms, tr.createVM(t, name, nic))
	}
	tr.selector = tr.expose(t, names[0], nodePort)
	tenant.runOn(t, tr.vms...)
	for _, v := range tr.vms {
		tr.prober.aim(v)
		tr.stays[v.name] = []stay{{place: v.settle(t)}}
	}
	tr.twin = tenant.twin(t)
	tr.prober.aim(tr.vms[0], append(tr.stayingAddresses(), tr.twin.Spec.ClusterIP, tr.selector.Spec.ClusterIP)...)
	tr.awaitTwin(t)
	return tr
}

// run prints what each migration cost, checks the twin's slices, and deletes the VMs.
func (tr *trial) run(t *testing.T) (moves []move) {
	for i := range *migrations {
		moves = append(moves, tr.migrate(t))
		t.Logf("migration %d: %s", i+1, moves[i])
	}
	logFigures(t, moves)
	tr.checkWrites(t)
	for _, v := range tr.vms {
		v.delete(t)
	}
	await(t, "the twin to lose the deleted VMs", func() error { return lab.Equal("endpoints", tr.endpoints(), nil) })
	return moves
}

func (tr *trial) current(v *vm) *stay { return &tr.stays[v.name][len(tr.stays[v.name])-1] }

func (tr *trial) stayingAddresses() (addresses []string) {
	for _, v := range tr.vms[1:] {
		addresses = append(addresses, tr.current(v).address)
	}
	return addresses
}

func (tr *trial) migrate(t *testing.T) move {
	v := tr.vms[0]
	tr.awaitSelector(t)
	start := time.Now()
	source, m := tr.current(v), v.beginMigration(t)
	v.awaitEnd(t, m, kubevirtv1.MigrationSucceeded)
	target := stay{from: v.awaitCopying(t, m).at}
	source.until = time.Now()
	target.place = v.settle(t)
	tr.awaitTwin(t, target.place)
	if err := lab.Poll(interrupted, selectorPatience, tr.prober.steady(tr.selector.Spec.ClusterIP)); err != nil {
		t.Logf("the selector Service has not recovered, so its outage is longer than shown: %v", err)
	}

	// Where the address changes, the guest's own answers show when it moved.
	if source.address != target.address {
		before := tr.prober.sent(start, source.address).answered()
		after := tr.prober.sent(start, target.address).answered()
		if len(before) == 0 {
			t.Fatalf("%s never answered at %s", v.name, source.place)
		}
		target.from, source.until = before[len(before)-1].Start, after[0].End
	}
	pause, resumed := tr.prober.sent(target.from.Add(-steadyPeriod), source.address, target.address).outage()
	tr.stays[v.name] = append(tr.stays[v.name], target)
	return move{
		to: target.place, pause: pause, twin: tr.cost(tr.twin, start, target, resumed),
		selector: tr.cost(tr.selector, start, target, resumed),
	}
}

func (tr *trial) cost(service *corev1.Service, start time.Time, target stay, resumed time.Time) cost {
	sent := tr.prober.sent(start, service.Spec.ClusterIP)
	c := cost{sent: len(sent)}
	// An emulated guest sometimes stalls. The requests sent straight to each running guest show when.
	direct := append(tr.prober.sent(start, tr.stayingAddresses()...), tr.prober.sent(resumed, target.address)...)
	for _, request := range sent {
		if request.Answer != "" {
			continue
		}
		c.failed++
		if !direct.failedAround(request.Start) {
			c.avoidable = append(c.avoidable, request.Start.Sub(resumed).Round(time.Millisecond))
		}
	}
	c.outage, _ = sent.outage()
	for _, w := range tr.journal.slicesOf(service) {
		if w.at.After(target.from) && slices.Contains(readyPlaces(w.object), target.place) {
			c.lag = w.at.Sub(resumed)
			break
		}
	}
	return c
}

// awaitSelector waits until the selector Service answers steadily. Where a VM keeps its address, an
// ended launcher can stay in the slice and hide the ready one from kube-proxy, until it is deleted.
func (tr *trial) awaitSelector(t *testing.T) {
	steady := tr.prober.steady(tr.selector.Spec.ClusterIP)
	if steady() != nil {
		must(t, tr.DeleteAllOf(interrupted, &corev1.Pod{}, client.InNamespace(tr.name),
			client.MatchingLabels{podLabel: tr.vms[0].name},
			client.MatchingFields{"status.phase": string(corev1.PodSucceeded)}))
	}
	await(t, "the selector Service", steady)
}

// awaitTwin waits until the twin names just the VMs' places, and answers steadily.
// moved replaces the first VM's place.
func (tr *trial) awaitTwin(t *testing.T, moved ...place) {
	t.Helper()
	want := slices.Clone(moved)
	for _, v := range tr.vms[len(moved):] {
		want = append(want, tr.current(v).place)
	}
	await(t, "the twin to follow", lab.All(func() error {
		got := tr.endpoints()
		if len(got) != len(want) || slices.ContainsFunc(want, func(p place) bool { return !slices.Contains(got, p) }) {
			return fmt.Errorf("the twin's ready endpoints are %v, and the guests %v", got, want)
		}
		return nil
	}, tr.prober.steady(tr.twin.Spec.ClusterIP)))
}

func (tr *trial) endpoints() (places []place) {
	for _, slice := range latest(tr.journal.slicesOf(tr.twin)) {
		places = append(places, readyPlaces(slice)...)
	}
	return places
}

// checkWrites requires every endpoint that kvfleet wrote to be where its guest was at that time.
func (tr *trial) checkWrites(t *testing.T) {
	checked, wrong := 0, 0
	for _, w := range tr.journal.slicesOf(tr.twin) {
		if w.at.Before(tr.start) {
			continue
		}
		checked++
		for _, endpoint := range w.object.Endpoints {
			name, written := ptr.Deref(endpoint.TargetRef, corev1.ObjectReference{}).Name, placeIn(endpoint)
			if !slices.ContainsFunc(tr.stays[name], func(s stay) bool {
				return s.place == written && w.at.After(s.from) && (s.until.IsZero() || w.at.Before(s.until))
			}) {
				wrong++
				t.Errorf("at %s kvfleet wrote %s for VM %q, which was not there",
					w.at.Format("15:04:05.000"), written, name)
			}
		}
	}
	t.Logf("figure: %d writes of the twin's slice, with %d endpoints where no guest was", checked, wrong)
}

func placeIn(endpoint discoveryv1.Endpoint) place {
	return place{host: ptr.Deref(endpoint.NodeName, ""), address: endpoint.Addresses[0]}
}

func readyPlaces(slice *discoveryv1.EndpointSlice) (places []place) {
	for _, endpoint := range slice.Endpoints {
		if ptr.Deref(endpoint.Conditions.Ready, true) {
			places = append(places, placeIn(endpoint))
		}
	}
	return places
}
