package sliceplan

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// nodePortsTimeout is how long kube-proxy has to open the ports of a new Service.
const nodePortsTimeout = 15 * time.Second

const nodePortsClosed = `its node ports are closed; set kube-proxy's nodePortAddresses to ["0.0.0.0/0", "::/0"]`

// checkNodePorts notices kube-proxy's nftables mode behind masquerade. By default that mode opens node ports only on
// the Node's address, which is the launcher's and not the guest's. A Local Service's health port is closed with
// them, so asking it on one VM is enough. A Cluster Service has no port that may be asked.
func (s *endpointSet) checkNodePorts(chosen []*choice) {
	if s.ports == nil || s.Service.Balancer.HealthCheckNodePort == 0 {
		return
	}
	// After a restart of kvfleet, what the Service was told stands until the guest says otherwise.
	degraded := meta.FindStatusCondition(s.Service.Conditions, names.DegradedCondition)
	alreadyTold := degraded != nil && strings.Contains(degraded.Message, nodePortsClosed)
	for _, c := range chosen {
		network := c.vmi.Network(s.Policy.VMs.Network)
		if network == nil || len(network.Inner) == 0 || !c.Ready() {
			continue
		}
		liveness, _ := s.livenessProbe(c)
		proxy := s.resultOf(liveness).Answer
		proxyRuns := proxy == model.OK || alreadyTold && proxy == model.Pending
		probe, possible := s.probeAt(c, s.Service.Balancer.HealthCheckNodePort, model.Open)
		if !possible || !proxyRuns {
			continue
		}
		s.plan.probes = append(s.plan.probes, probe)
		if s.staysClosed(s.resultOf(probe), alreadyTold) {
			s.plan.NodePortsClosed = desired.Causef(names.NodePortsClosed,
				"kube-proxy runs on VM %s, but %s", c.VM, nodePortsClosed)
		}
		return
	}
}

func (s *endpointSet) staysClosed(result model.ProbeResult, alreadyTold bool) bool {
	if alreadyTold {
		return result.Answer == model.Refused || result.Answer == model.Pending
	}
	return result.Answer == model.Refused && s.hasPassed(result.Since, nodePortsTimeout)
}
