package soak

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const stepsPerSecond = 10

// storm changes a world and injects faults. It counts time in steps and never looks at what kvfleet
// did, so a seed gives the same steps on any machine.
type storm struct {
	*world
	replicas []*replica
	step     int
	// repairs end the faults, by the step at which they are due.
	repairs map[int][]func()
	// busy are the VMs in the middle of a migration, a pause or a deletion.
	busy sets.Set[*lab.VM]
	// infraFaults strike every replica.
	infraFaults faults

	tally   map[string]int
	journal strings.Builder
	hits    hits
}

// replica is one of the Deployment's places, which a new process fills when the last has ended.
type replica struct {
	*lab.Replica
	infra    *lab.Proxy
	faults   faults
	out      bool
	stopping sync.WaitGroup
}

type action struct {
	name   string
	weight int
	do     func(*tenant)
}

func newStorm(w *world) *storm {
	s := &storm{
		world:   w,
		repairs: map[int][]func(){},
		busy:    sets.New[*lab.VM](),
		tally:   map[string]int{},
		hits:    hits{byName: map[string]int{}},
	}
	for range replicaCount {
		r := &replica{}
		r.faults.add(s.infraFaults.apply)
		s.start(r)
		s.replicas = append(s.replicas, r)
	}
	return s
}

// deck holds each action as often as its weight: 200 cards, so all occur within 20 seconds.
func (s *storm) deck() (deck []action) {
	for _, a := range []action{
		{"move pods", 37, s.movePods},
		{"migrate VM", 20, s.migrateVM},
		{"pause VM", 4, s.pauseVM},
		{"silence VM", 5, s.silenceVM},
		{"restart VM", 5, s.restartVM},
		{"replace VM", 5, s.replaceVM},
		{"add Service", 10, s.addService},
		{"edit Service", 22, s.editService},
		{"delete Service", 6, s.deleteService},
		{"recreate Service", 5, s.recreateService},
		{"reinstall Service", 11, s.reinstallService},
		{"change type", 3, s.changeServiceType},
		{"replace tenant", 2, s.replaceTenant},
		{"rotate Secret", 6, s.rotateSecret},
		{"tenant outage", 5, s.tenantOutage},
		{"tenant errors", 5, func(t *tenant) { s.disturbTenant(t, s.errorStatus()) }},
		{"tenant sheds", 3, func(t *tenant) { s.disturbTenant(t, s.shed()) }},
		{"tenant replies lost", 6, func(t *tenant) { s.disturbTenant(t, s.lostReply()) }},
		{"tenant watches cut", 8, func(t *tenant) { t.Proxy.Cut() }},
		{"tenant watches silent", 3, func(t *tenant) { s.silence(t.Proxy) }},
		{"infra errors", 4, func(*tenant) { s.disturbReplica(s.errorStatus()) }},
		{"infra sheds", 3, func(*tenant) { s.disturbReplica(s.shed()) }},
		{"infra replies lost", 6, func(*tenant) { s.disturbReplica(s.lostReply()) }},
		{"infra writes refused", 4, s.refuseWrites},
		{"infra writes stalled", 5, s.stallWrites},
		{"infra watches cut", 2, func(*tenant) { pick(s.world, s.replicas).infra.Cut() }},
		{"infra watches silent", 1, func(*tenant) { s.silence(pick(s.world, s.replicas).infra) }},
		{"stop replica", 1, s.onReplica(s.stop)},
		{"kill replica", 1, s.onReplica(s.kill)},
		{"kill replica while recreating", 1, s.killWhileRecreating},
		{"freeze replica", 1, s.onReplica(s.freeze)},
	} {
		deck = append(deck, slices.Repeat([]action{a}, a.weight)...)
	}
	s.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return deck
}

// blow plays one card at each step, restores the infra cluster once, and then ends every fault.
func (s *storm) blow(duration time.Duration) {
	ticker := time.NewTicker(time.Second / stepsPerSecond)
	defer ticker.Stop()
	var deck []action
	steps := int(duration.Seconds() * stepsPerSecond)
	for restoreAt := s.random.IntN(steps); s.step < steps; s.step++ {
		<-ticker.C
		s.repair()
		if s.step == restoreAt {
			s.restoreInfra()
		}
		if len(deck) == 0 {
			deck = s.deck()
		}
		card, t := deck[0], pick(s.world, s.tenants)
		deck = deck[1:]
		s.tally[card.name]++
		s.note(card.name + " (" + t.ID() + ")")
		card.do(t)
	}
	for ; len(s.repairs) > 0; s.step++ {
		s.repair()
	}
}

func (s *storm) note(step string) {
	fmt.Fprintln(&s.journal, time.Now().Format("15:04:05.000"), step)
}

func (s *storm) repair() {
	for _, repair := range s.repairs[s.step] {
		repair()
	}
	delete(s.repairs, s.step)
}

// within schedules repair at a random step of the next seconds.
func (s *storm) within(seconds int, repair func()) {
	due := s.step + 1 + s.random.IntN(seconds*stepsPerSecond)
	s.repairs[due] = append(s.repairs[due], repair)
}

// reinstallService deletes a Service, and makes it again a few seconds later.
func (s *storm) reinstallService(t *tenant) {
	deleted := s.takeService(t)
	deleted.Delete()
	s.within(8, func() {
		if slices.Contains(s.tenants, t) {
			s.succeed(t, deleted)
		}
	})
}

// killWhileRecreating kills a replica just as a third of the tenants give it twins to park or hand on.
func (s *storm) killWhileRecreating(t *tenant) {
	for range len(s.tenants) / 3 {
		pick(s.world, []func(*tenant){s.recreateService, s.reinstallService})(pick(s.world, s.tenants))
	}
	s.onReplica(s.kill)(t)
}

// onReplica strikes a replica that is in service. If none is, the card is lost.
func (s *storm) onReplica(strike func(*replica)) func(*tenant) {
	return func(*tenant) {
		if running := slices.DeleteFunc(
			slices.Clone(s.replicas),
			func(r *replica) bool { return r.out },
		); len(
			running,
		) > 0 {
			r := pick(s.world, running)
			r.out = true
			strike(r)
		}
	}
}

func (s *storm) start(r *replica) {
	r.stopping.Wait()
	r.Replica, r.infra = s.RunApart(shardsFlag, s.config)
	// A process that cannot read the infra cluster at its start exits, and here no kubelet starts it again.
	process, infra := r.Replica, r.infra
	go func() {
		_ = lab.Poll(s.Context(), 10*time.Second, process.Healthy)
		infra.Inject(r.faults.apply)
	}()
	r.out = false
}

func (s *storm) stop(r *replica) {
	process := r.Replica
	r.stopping.Go(func() {
		// A process that has only just started has no handler for the signal yet.
		_ = lab.Poll(s.Context(), 5*time.Second, process.Healthy)
		process.Stop()
	})
	s.within(6, func() { s.start(r) })
}

func (s *storm) kill(r *replica) {
	if state := r.Exited(); state != nil {
		s.T.Errorf("%s ended by itself: %v", r.ID, state)
	}
	r.Kill()
	s.within(4, func() { s.start(r) })
}

// freeze lasts past the Lease's 15 seconds in two cases of five.
func (s *storm) freeze(r *replica) {
	r.Signal(syscall.SIGSTOP)
	s.within(25, func() {
		r.Signal(syscall.SIGCONT)
		r.out = false
	})
}

// servesEachTenantOnce holds when the replicas together engage every tenant, know of no other, and
// have contained no panic.
func (s *storm) servesEachTenantOnce() error {
	var engaged, known, panics float64
	for _, r := range s.replicas {
		metrics, err := r.Metrics()
		if err != nil {
			return err
		}
		engaged += metrics.Sum("kvfleet_tenants", "state=engaged")
		known += metrics.Sum("kvfleet_tenants")
		panics += metrics.Sum("kvfleet_panics_total")
	}
	return lab.Equal(
		"tenants engaged, tenants known, panics",
		[]float64{engaged, known, panics},
		[]float64{tenantCount, tenantCount, 0},
	)
}
