package sliceplan

import (
	"time"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// nodePortsTimeout is how long kube-proxy has to open the ports of a new Service.
const nodePortsTimeout = 15 * time.Second

// checkNodePorts notices kube-proxy's nftables mode behind masquerade. By default that mode opens node ports only on
// the Node's address, which is the launcher's and not the guest's. A Local Service's health port is closed with
// them, so asking it on one VM is enough. A Cluster Service has no port that may be asked.
func (s *endpointSet) checkNodePorts(chosen []*choice) {
	if s.ports == nil || s.Service.Balancer.HealthCheckNodePort == 0 {
		return
	}
	for _, c := range chosen {
		network := c.vmi.Network(s.Policy.VMs.Network)
		if network == nil || len(network.Inner) == 0 || !c.Ready() {
			continue
		}
		liveness, _ := s.livenessProbe(c)
		probe, possible := s.probeAt(c, s.Service.Balancer.HealthCheckNodePort, model.Open)
		if !possible || s.resultOf(liveness).Answer != model.OK {
			continue
		}
		s.plan.probes = append(s.plan.probes, probe)
		if result := s.resultOf(probe); result.Answer == model.Refused && s.hasPassed(result.Since, nodePortsTimeout) {
			s.plan.NodePortsClosed = desired.Causef(names.NodePortsClosed,
				"kube-proxy runs on VM %s, but its node ports are closed; "+
					`set kube-proxy's nodePortAddresses to ["0.0.0.0/0", "::/0"]`, c.VM)
		}
		return
	}
}
