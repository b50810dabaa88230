package soak

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// faults are those in force on the way to a server. Each ends by itself, whatever came after it.
type faults struct {
	mu     sync.Mutex
	active []*lab.Fault
}

func (f *faults) add(fault lab.Fault) (lift func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.active = append(f.active, &fault)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.active = without(f.active, &fault)
	}
}

// apply is the lab.Fault that sends a request through all of them.
func (f *faults) apply(w http.ResponseWriter, r *http.Request, server http.Handler) {
	f.mu.Lock()
	active := slices.Clone(f.active)
	f.mu.Unlock()
	for _, fault := range active {
		behind := server
		server = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*fault)(w, r, behind) })
	}
	server.ServeHTTP(w, r)
}

// hits counts the requests that met a fault, by the fault's name.
type hits struct {
	mu     sync.Mutex
	byName map[string]int
}

func (h *hits) count(name string, fault lab.Fault) lab.Fault {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		h.mu.Lock()
		h.byName[name]++
		h.mu.Unlock()
		fault(w, r, server)
	}
}

func (h *hits) String() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return fmt.Sprint(h.byName)
}

func (s *storm) errorStatus() lab.Fault {
	codes := []int{http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusServiceUnavailable}
	return s.hits.count("error", lab.Status(pick(s.world, codes)))
}

func (s *storm) shed() lab.Fault { return s.hits.count("shed", lab.Shed(1+s.random.IntN(4))) }

func (s *storm) lostReply() lab.Fault { return s.hits.count("reply lost", lab.LoseReply) }

// twoOfThree spares every third request, so that work of several requests breaks off halfway.
func twoOfThree(fault lab.Fault) lab.Fault {
	var seen atomic.Int64
	return fault.When(func(lab.Request) bool { return seen.Add(1)%3 != 0 })
}

// disturbReplica strikes what one replica asks of the infra cluster.
func (s *storm) disturbReplica(fault lab.Fault) {
	s.within(3, pick(s.world, s.replicas).faults.add(twoOfThree(fault)))
}

// disturbTenant also gives kvfleet something to write there, or the fault would meet no request.
func (s *storm) disturbTenant(t *tenant, fault lab.Fault) {
	t.Proxy.Inject(twoOfThree(fault))
	s.within(5, t.Proxy.Up)
	pick(s.world, []func(*tenant){s.addService, s.deleteService})(t)
}

func (s *storm) tenantOutage(t *tenant) {
	t.Proxy.Down()
	s.within(15, t.Proxy.Up)
}

// webhook strikes every replica's writes of Services, slices or both in the tenant's namespace, and
// gives kvfleet some to make.
func (s *storm) webhook(t *tenant, fault lab.Fault) (lift func()) {
	resources := pick(s.world, [][]string{{"services"}, {"endpointslices"}, {"services", "endpointslices"}})
	lift = s.infraFaults.add(fault.When(func(r lab.Request) bool {
		return r.IsWrite() && r.Namespace == t.Namespace && slices.Contains(resources, r.Resource)
	}))
	s.movePods(t)
	pick(s.world, []func(*tenant){s.addService, s.editService, s.deleteService, s.recreateService})(t)
	return lift
}

func (s *storm) refuseWrites(t *tenant) {
	s.within(10, s.webhook(t, s.hits.count("write refused", lab.Status(http.StatusForbidden))))
}

// stallWrites can outlast the replica that sent them, or its Lease. They land all the same.
func (s *storm) stallWrites(t *tenant) {
	release := make(chan struct{})
	lift := s.webhook(t, s.hits.count("write stalled", lab.Stall(release)))
	s.within(20, func() {
		lift()
		close(release)
	})
}

// silence ends when the connections break, as a middlebox's time-out makes them.
func (s *storm) silence(proxy *lab.Proxy) {
	proxy.Silence()
	s.within(15, proxy.Cut)
}

// silenceForGood leaves it to kvfleet to notice that the watches of one replica and of a few tenants
// are silent. The changes that follow are those that it misses until then.
func (s *storm) silenceForGood() {
	s.note("silence for good")
	pick(s.world, s.replicas).infra.Silence()
	for _, t := range s.tenants[:3] {
		t.Proxy.Silence()
	}
	for _, t := range s.tenants {
		s.movePods(t)
		pick(s.world, t.VMs).Migrate()
	}
}

// restoreInfra takes the infra cluster back by two seconds in which only the tenants have changed.
// What it loses is then all kvfleet's to write again.
func (s *storm) restoreInfra() {
	s.note("back up the infra cluster")
	backup, err := s.Lab.BackUpInfra()
	s.Must(err)
	for range 2 * stepsPerSecond {
		pick(
			s.world,
			[]func(*tenant){s.movePods, s.addService, s.editService, s.deleteService, s.recreateService},
		)(
			pick(s.world, s.tenants),
		)
		time.Sleep(time.Second / stepsPerSecond)
	}
	s.note("restore the infra cluster")
	// kvfleet gets no answer until the recorder watches again.
	defer s.infraFaults.add(lab.Status(http.StatusServiceUnavailable))()
	s.recorder.across(func() { s.Must(s.Lab.RestoreInfra(backup)) })
}
