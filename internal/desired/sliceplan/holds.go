package sliceplan

import (
	"slices"
	"strings"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// hold is why a VM with a pod gets no traffic. A greater one is less likely to answer.
type hold uint8

const (
	notHeld hold = iota
	migrating
	warming
	paused
)

func (h hold) finding(vm string) desired.Cause {
	switch h {
	case migrating:
		return desired.Causef(names.VMMigrating, "VM %s is avoided while it migrates", vm)
	case warming:
		return desired.Causef(names.VMWarmingUp, "VM %s is warming up", vm)
	default:
		return desired.Causef(names.VMPaused, "VM %s is paused", vm)
	}
}

func (s *endpointSet) holdOf(c choice) hold {
	_, isWarming := s.warmingSince(c)
	switch {
	case c.vmi.Paused, c.vmi.Unreadable && s.written[c.VM].Held && s.warming[c.VM].IsZero():
		return paused
	case isWarming:
		return warming
	case s.Policy.Endpoints.AvoidMigrating != nil && *s.Policy.Endpoints.AvoidMigrating && c.vmi.Migration == model.Leaving:
		return migrating
	default:
		return notHeld
	}
}

// waiveHolds sees that warmUp and avoidMigrating never leave a twin with no ready endpoint. It ends
// the warm-ups if need be, and returns the hold up to which endpoints take traffic all the same.
func (s *endpointSet) waiveHolds() hold {
	mildest := func() hold {
		found := paused
		for _, c := range s.chosen {
			if !c.Draining {
				found = min(found, s.holdOf(c))
			}
		}
		return found
	}
	s.warmUpWaived = mildest() == warming
	return min(mildest(), migrating)
}

// warmingSince reports whether the VM's kube-proxy may not know of its first pod yet. The start is
// stored on the slice, so a warm-up neither starts over nor ends early when kvfleet restarts.
func (s *endpointSet) warmingSince(c choice) (since time.Time, isWarming bool) {
	warmUp := s.Policy.Endpoints.WarmUp
	switch {
	case warmUp <= 0 || c.Draining || s.warmUpWaived:
		return since, false
	case c.firstPod:
		return s.Now, !s.alreadyReady(c)
	}
	since, found := s.warming[c.VM]
	// Abs bounds the wait if the start was written by a clock that is far ahead.
	return since, found && s.written[c.VM].Held && s.Now.Sub(since).Abs() < warmUp
}

// alreadyReady reports whether a slice that kvfleet takes over sends traffic to the endpoint.
func (s *endpointSet) alreadyReady(c choice) bool {
	address := c.Address.String()
	return slices.ContainsFunc(s.Written, func(slice *discoveryv1.EndpointSlice) bool {
		return !s.Manages(slice) && slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool {
			return slices.Contains(e.Addresses, address) && model.HealthOf(e.Conditions) == model.Ready
		})
	})
}

func (s *endpointSet) readWarming(slice *discoveryv1.EndpointSlice) {
	for entry := range strings.SplitSeq(slice.Annotations[names.WarmingAnnotation], ",") {
		if vm, start, found := strings.Cut(entry, "="); found {
			if s.warming == nil {
				s.warming = map[string]time.Time{}
			}
			s.warming[vm], _ = time.Parse(time.RFC3339Nano, start) // a garbled start ends the warm-up
		}
	}
}

func (p *FamilyPlan) warm(vm string, since time.Time) {
	if p.warming == nil {
		p.warming = map[string]time.Time{}
	}
	p.warming[vm] = since
}

// warmingAmong returns the value of the warming annotation for a slice with these entries.
func (p FamilyPlan) warmingAmong(entries []discoveryv1.Endpoint) string {
	var listed []string
	for _, e := range entries {
		if since, found := p.warming[e.TargetRef.Name]; found {
			listed = append(listed, e.TargetRef.Name+"="+since.UTC().Format(time.RFC3339Nano))
		}
	}
	return strings.Join(listed, ",")
}

// nextWarm returns how long it is until a warm-up ends, or zero if there is none.
func nextWarm(v desired.View, families []FamilyPlan) (wait time.Duration) {
	for _, family := range families {
		for _, since := range family.warming {
			if left := since.Add(v.Policy.Endpoints.WarmUp).Sub(v.Now); wait == 0 || left < wait {
				wait = left
			}
		}
	}
	return wait
}
