package sliceplan

import (
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// hold is why a chosen VM gets no traffic. A VM with a greater one is less likely to answer.
type hold uint8

const (
	notHeld hold = iota
	migrating
	excluded
	machineDeleting
	evacuating
	warming
	proxyNotReady
	notReady
	silent
	restarted
	deleting
	paused
)

// holds says how each hold is reported. A routine one warns nobody.
var holds = [...]struct {
	reason  names.Reason
	routine bool
	message string
}{
	migrating:       {names.VMMigrating, true, "is avoided while it migrates"},
	excluded:        {names.NodeExcluded, true, "has a Node that is excluded from load balancers"},
	machineDeleting: {names.MachineDeleting, true, "has a Machine that is being deleted"},
	evacuating:      {names.VMEvacuating, true, "is being evacuated from its host"},
	warming:         {names.VMWarmingUp, true, "is warming up"},
	proxyNotReady:   {names.ProxyNotReady, true, "answers its health check with the status 503"},
	notReady:        {names.VMNotReady, false, "is not ready"},
	silent:          {names.VMSilent, false, "has stopped answering its health check"},
	restarted:       {names.VMRestarted, true, "has started again, and its guest is not back yet"},
	deleting:        {names.VMDeleting, true, "is being deleted"},
	paused:          {names.VMPaused, false, "is paused"},
}

// HoldReasons returns the reason of each kind of hold.
func HoldReasons() (reasons []names.Reason) {
	for _, h := range holds[migrating:] {
		reasons = append(reasons, h.reason)
	}
	return reasons
}

func holdWith(reason names.Reason) hold {
	for h := migrating; h <= paused; h++ {
		if holds[h].reason == reason {
			return h
		}
	}
	return notHeld
}

func (h hold) cause(vm string) desired.Cause {
	return desired.Causef(holds[h].reason, "VM %s %s", vm, holds[h].message)
}

// StoredHolds returns, by VM, why the held endpoints of one of kvfleet's slices take no traffic.
func StoredHolds(slice *discoveryv1.EndpointSlice) map[string]desired.Cause {
	causes := map[string]desired.Cause{}
	for vm, reason := range entriesOf(slice, names.HeldAnnotation) {
		if h := holdWith(names.Reason(reason)); h != notHeld {
			causes[vm] = h.cause(vm)
		}
	}
	return causes
}

// applyHolds holds back each VM that has a hold, unless no other VM with one of its ports is likelier to answer.
func (s *endpointSet) applyHolds(chosen []*choice) {
	for _, c := range chosen {
		c.hold = max(s.holdByVMI(c), s.holdByNode(c), s.holdByMachine(c), s.holdAfterRestart(c))
		s.startWarmUp(c)
	}
	s.holdSilent(chosen)

	// If a warming VM is needed for traffic, its warm-up ends for good, because a ready VM never warms up again.
	// That changes the ranks, so which VMs are needed is then worked out a second time.
	isNeeded := s.needed(chosen)
	for _, c := range chosen {
		if isNeeded(c) {
			c.warmUp = notHeld
		}
	}
	isNeeded = s.needed(chosen)
	for _, c := range chosen {
		if c.worstHold() == notHeld || isNeeded(c) {
			continue
		}
		c.Held = true
		put(&s.plan.annotations.held, c.VM, string(holds[c.worstHold()].reason))
		s.continueWarmUp(c)
		if !c.vmi.Unreadable { // an unreadable VMI's hold is only copied from the slice
			s.note(c, c.worstHold().cause(c.VM))
		}
	}
}

func (c *choice) worstHold() hold { return max(c.hold, c.warmUp) }

// rank orders the VMs that could take a port's traffic. A draining VM comes after every VM with a ready pod,
// because data planes use it only when no endpoint is ready.
func (c *choice) rank() hold {
	switch {
	case c.worstHold() == paused:
		return 2 * paused
	case c.Draining:
		return paused + c.worstHold()
	default:
		return c.worstHold()
	}
}

// needed returns a test of whether a VM must take traffic despite its holds: it is not paused, and for one of
// its ports no other VM has a milder hold.
func (s *endpointSet) needed(chosen []*choice) func(*choice) bool {
	bestOfGroup := map[int]hold{}
	for _, c := range chosen {
		if best, found := bestOfGroup[c.PortGroup]; !found || c.rank() < best {
			bestOfGroup[c.PortGroup] = c.rank()
		}
	}
	bestOfPort := map[string]hold{}
	for group, rank := range bestOfGroup {
		for _, port := range s.plan.PortGroups[group] {
			name := ptr.Deref(port.Name, "")
			if best, found := bestOfPort[name]; !found || rank < best {
				bestOfPort[name] = rank
			}
		}
	}
	neededUpTo := map[int]hold{}
	for group := range bestOfGroup {
		for _, port := range s.plan.PortGroups[group] {
			neededUpTo[group] = max(neededUpTo[group], bestOfPort[ptr.Deref(port.Name, "")])
		}
	}
	return func(c *choice) bool { return c.worstHold() != paused && c.rank() <= neededUpTo[c.PortGroup] }
}

// storedHold returns the hold that the VM's slice records.
func (s *endpointSet) storedHold(c *choice) hold {
	if c.isNew || !s.written[c.VM].Held {
		return notHeld
	}
	return holdWith(names.Reason(s.stored.held[c.VM]))
}

// keepStored returns h if the VM's slice records it. It is for a hold whose cause cannot be read at the moment.
func (s *endpointSet) keepStored(c *choice, h hold) hold {
	if s.storedHold(c) == h {
		return h
	}
	return notHeld
}

func (s *endpointSet) holdByVMI(c *choice) hold {
	vmi := c.vmi
	switch {
	case vmi.Paused:
		return paused
	case vmi.Deleting:
		return deleting
	case vmi.Unreadable:
		return s.holdWhileUnreadable(c)
	case vmi.NotReady && s.believesReadiness(c):
		return notReady
	case vmi.Evacuating:
		return evacuating
	case vmi.Migration == model.Leaving && s.avoidsMigrating(vmi):
		return migrating
	default:
		return notHeld
	}
}

// holdWhileUnreadable keeps a hold that came from the VMI. A slice that records no reason counts as paused.
func (s *endpointSet) holdWhileUnreadable(c *choice) hold {
	switch stored := s.storedHold(c); stored {
	case migrating, evacuating, notReady, paused:
		return stored
	case notHeld:
		if s.written[c.VM].Held && s.stored.warming[c.VM] == "" {
			return paused
		}
	default:
	}
	return notHeld
}

// readyAfterMigration is how long the target's launcher has to pass its readiness probe.
const readyAfterMigration = 30 * time.Second

// believesReadiness is false around a migration, when the VMI's Ready condition follows a launcher that is
// starting or ending, while the guest answers.
func (s *endpointSet) believesReadiness(c *choice) bool {
	if s.storedHold(c) == notReady {
		return true
	}
	if c.vmi.Migration != model.NotMigrating {
		return false
	}
	return c.vmi.MigrationEnded == 0 || s.hasPassed(time.Unix(c.vmi.MigrationEnded, 0), readyAfterMigration)
}

// avoidsMigrating is true by default for a VM that gets a new address. Its connections break, and packets go to
// the old address until every host knows the new one.
func (s *endpointSet) avoidsMigrating(vmi *model.VMI) bool {
	network := vmi.Network(s.Policy.VMs.Network)
	return ptr.Deref(s.Policy.Endpoints.AvoidMigrating, network != nil && network.BehindPod)
}

func (s *endpointSet) holdByNode(c *choice) hold {
	switch {
	case c.node == nil:
		return s.keepStored(c, excluded)
	case c.node.Excluded:
		return excluded
	default:
		return notHeld
	}
}

// holdByMachine starts no hold once the whole Cluster is being deleted. Its Machines then follow one by one, and the
// last would end the hold of the first. That would move an announced address away and back, and lose requests.
func (s *endpointSet) holdByMachine(c *choice) hold {
	isDeleting, known := false, false
	if s.Machines != nil && !s.BeingDeleted {
		isDeleting, known = s.Machines.Deleting(c.VM)
	}
	switch {
	case !known:
		return s.keepStored(c, machineDeleting)
	case isDeleting:
		return machineDeleting
	default:
		return notHeld
	}
}

// hasPassed reports whether period has passed since start. If it has not, the plan is computed again when it has.
// A start far in the future came from a clock that is ahead, and counts as passed.
func (s *endpointSet) hasPassed(start time.Time, period time.Duration) bool {
	elapsed := s.Now.Sub(start)
	if elapsed.Abs() >= period {
		return true
	}
	s.plan.recheck = sooner(s.plan.recheck, period-elapsed)
	return false
}
