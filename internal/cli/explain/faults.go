package explain

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
)

func notReady(ready corev1.ConditionStatus) bool {
	return ready == corev1.ConditionFalse || ready == corev1.ConditionUnknown
}

func (s Subject) hostFault(host string) desired.Cause {
	if notReady(s.Hosts[host]) {
		return desired.Causef(names.HostNotReady, "the infra node %s is not ready", host)
	}
	return desired.Cause{}
}

// vmFault says why one of the tenant's VMs may not answer. It names the lowest layer, since the Nodes on
// a host that fails go down too.
func (s Subject) vmFault(name string) desired.Cause {
	vmi := s.OwnVMI(name)
	switch {
	case vmi == nil || vmi.Unreadable:
		return desired.Cause{}
	case s.hostFault(vmi.Host).Exists():
		return s.hostFault(vmi.Host)
	case !vmi.Running:
		return desired.Causef(names.VMNotRunning, "VM %s is not running", name)
	case vmi.Paused:
		return desired.Causef(names.VMPaused, "VM %s is paused", name)
	}
	for _, node := range s.nodesByVM[name] {
		if notReady(node.Ready) {
			return desired.Causef(names.NodeNotReady, "Node %s is not ready", node.Name)
		}
	}
	return desired.Cause{}
}

// nodeFault says why the pods on a tenant Node may not answer.
func (s Subject) nodeFault(node string) desired.Cause {
	if node == "" {
		return desired.Cause{}
	}
	if vm := s.vmOf(node); vm != "" {
		return s.vmFault(vm)
	}
	return s.whyNoVM(node).Cause
}

// vmOf returns the name of the tenant's VM in which a Node runs, or "".
func (s Subject) vmOf(node string) string {
	if node == "" {
		return ""
	}
	if vmi := s.VMIOf(node); vmi != nil {
		return vmi.Key.Name
	}
	return ""
}
