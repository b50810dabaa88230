package sliceplan

import (
	"net/netip"
	"time"

	"github.com/kvfleet/kvfleet/internal/model"
)

// A new endpoint warms up, because the guest's kube-proxy may learn of a pod later than the hosts learn of the
// endpoint. The start is stored on the slice, so a warm-up neither starts over nor ends early when kvfleet restarts.

// startWarmUp sets the choice's warmUp, unless it is warm.
func (s *endpointSet) startWarmUp(c *choice) {
	if c.Draining {
		return
	}
	start, err := time.Parse(time.RFC3339Nano, s.stored.warming[c.VM])
	// A guest that has just come back from a restart has a new kube-proxy too.
	cameBack := s.storedHold(c) == restarted && c.hold != restarted
	switch {
	case c.isNew && s.isReadyElsewhere(c.Address):
		return
	case c.isNew, cameBack:
		start = s.Now
	case err != nil, !s.written[c.VM].Held:
		return
	}
	c.warmingSince = start

	answer := s.startupAnswer(c)
	switch {
	case answer == model.OK:
	case !s.hasPassed(start, s.Policy.Endpoints.WarmUp):
		c.warmUp = warming
	case answer == model.Unavailable:
		c.warmUp = proxyNotReady
	case answer == model.Pending:
		c.warmUp = s.keepStored(c, proxyNotReady)
	}
}

// continueWarmUp stores the start of a held VM's warm-up, and keeps asking its guest.
func (s *endpointSet) continueWarmUp(c *choice) {
	if c.warmUp == notHeld {
		return
	}
	put(&s.plan.annotations.warming, c.VM, c.warmingSince.UTC().Format(time.RFC3339Nano))
	s.wantStartupProbe(c)
}

// isReadyElsewhere reports whether a slice that kvfleet takes over sends traffic to the address.
func (s *endpointSet) isReadyElsewhere(address netip.Addr) bool {
	if s.readyElsewhere == nil {
		s.readyElsewhere = map[netip.Addr]bool{}
		for _, slice := range s.Written {
			if s.Manages(slice) {
				continue
			}
			for i := range slice.Endpoints {
				if e := ReadEndpoint(&slice.Endpoints[i]); e.Ready() {
					s.readyElsewhere[e.Address] = true
				}
			}
		}
	}
	return s.readyElsewhere[address]
}
