package sliceplan

import (
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/model"
)

func (s *endpointSet) checksHealth() bool {
	return s.Policy.Endpoints.HealthChecks && !s.HealthChecksOff
}

// probeAt returns false if checks are off, or the port would not reach the guest.
func (s *endpointSet) probeAt(c *choice, port int32, kind model.ProbeKind) (probe model.Probe, possible bool) {
	probe = model.Probe{Target: netip.AddrPortFrom(c.Address, uint16(port)), Kind: kind}
	forwarded := c.vmi.Network(s.Policy.VMs.Network).Forwards(corev1.ProtocolTCP, port)
	return probe, s.checksHealth() && forwarded
}

// livenessProbe is the same in all twins that have the VM, so that each VM is asked once.
func (s *endpointSet) livenessProbe(c *choice) (probe model.Probe, possible bool) {
	kind := model.KeepAlive
	// Masquerade has inner ranges, and forwards packets. passt has none, and ends connections itself.
	if network := c.vmi.Network(s.Policy.VMs.Network); network != nil && network.BehindPod && len(network.Inner) == 0 {
		kind = model.Proxied
	}
	return s.probeAt(c, model.ProxyHealthPort, kind)
}

// startupProbe asks whether kube-proxy knows a pod of a Local Service, or else whether it runs at all.
func (s *endpointSet) startupProbe(c *choice) (probe model.Probe, possible bool) {
	switch {
	case s.everyNode:
		return s.probeAt(c, model.ProxyHealthPort, model.Startup)
	case s.ports == nil || s.Service.Balancer.HealthCheckNodePort == 0:
		return probe, false
	default:
		return s.probeAt(c, s.Service.Balancer.HealthCheckNodePort, model.Startup)
	}
}

func (s *endpointSet) wantStartupProbe(c *choice) {
	if probe, possible := s.startupProbe(c); possible {
		s.plan.probes = append(s.plan.probes, probe)
	}
}

// firstSync is how long kube-proxy gets to write its first rules. Its own port says 200 before it has.
const firstSync = time.Second

// startupAnswer is Pending while the port to ask is unknown, and NoAnswer if no check can tell.
func (s *endpointSet) startupAnswer(c *choice) model.Answer {
	if s.ports == nil && !s.everyNode && s.checksHealth() {
		return s.answerWithoutService(c)
	}
	probe, possible := s.startupProbe(c)
	if !possible {
		return model.NoAnswer
	}
	result := s.resultOf(probe)
	if s.everyNode && result.Answer == model.OK && !s.hasPassed(result.Since, firstSync) {
		return model.Connected
	}
	return result.Answer
}

// answerWithoutService lets a restarted guest become ready while its tenant is down. Only kube-proxy's own port is
// known then, which does not show whether it knows a pod, so every other VM stays as it is.
func (s *endpointSet) answerWithoutService(c *choice) model.Answer {
	probe, possible := s.livenessProbe(c)
	if !possible || s.storedHold(c) != restarted {
		return model.Pending
	}
	return s.resultOf(probe).Answer
}

func (s *endpointSet) resultOf(probe model.Probe) model.ProbeResult {
	if s.Guests == nil {
		return model.ProbeResult{}
	}
	return s.Guests.Result(probe)
}
