package scenarios

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const shutdownTaint = "node.cloudprovider.kubernetes.io/shutdown"

func tainted(vm *lab.VM, key string, want bool) lab.Check {
	return vm.NodeHas(func(node *corev1.Node) error {
		found := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
		return lab.Equal(node.Name+" has the taint "+key, found, want)
	})
}

func initialised(vm *lab.VM) lab.Check { return tainted(vm, lab.UninitializedTaint, false) }

func nodeAddresses(vm *lab.VM, addressType corev1.NodeAddressType, want ...string) lab.Check {
	return vm.NodeHas(func(node *corev1.Node) error {
		var got []string
		for _, address := range node.Status.Addresses {
			if address.Type == addressType {
				got = append(got, address.Address)
			}
		}
		return lab.Equal(string(addressType)+" of "+node.Name, got, want)
	})
}

func internalIPs(vm *lab.VM, want ...string) lab.Check {
	return nodeAddresses(vm, corev1.NodeInternalIP, want...)
}

func nodeLabel(vm *lab.VM, key, want string) lab.Check {
	return vm.NodeHas(func(node *corev1.Node) error { return lab.Equal("label "+key, node.Labels[key], want) })
}

func providerID(vm *lab.VM, want string) lab.Check {
	return vm.NodeHas(func(node *corev1.Node) error { return lab.Equal("providerID", node.Spec.ProviderID, want) })
}

func withProviderID(id string) func(*corev1.Node) {
	return func(node *corev1.Node) { node.Spec.ProviderID = id }
}

func nodeGone(vm *lab.VM) lab.Check {
	return func() error {
		_, err := vm.GetNode()
		return lab.Absent("Node "+vm.Node, err)
	}
}

func nodeKept(vm *lab.VM) lab.Check { return vm.NodeHas(func(*corev1.Node) error { return nil }) }

// noted holds once kvfleet has noted the VM on its Node, without which it never deletes the Node.
func noted(vm *lab.VM) lab.Check {
	return vm.NodeHas(func(node *corev1.Node) error {
		name, _, _ := strings.Cut(node.Annotations["kvfleet.io/vm"], "@")
		return lab.Equal("the noted VM", name, vm.Name)
	})
}

func TestNodeIsInitialisedAndOnlyThenUntainted(t *testing.T) {
	s := newScene(t).serve()
	s.tenant.Proxy.Inject(lab.Status(http.StatusServiceUnavailable).On("patch", "nodes/status"))
	vm := s.tenant.NewVM(annotate[*lab.VMI](kubevirtv1.InstancetypeAnnotation, "u1.large"))
	vm.Join(lab.Uninitialized, func(node *corev1.Node) {
		dedicated := corev1.Taint{Key: "example.com/dedicated", Effect: corev1.TaintEffectNoSchedule}
		node.Spec.Taints = append(node.Spec.Taints, dedicated)
	})
	s.Eventually(tried(s.tenant.Proxy, 2, "patch nodes/status"))
	s.Eventually(vm.NodeHasEvent("NodeWriteFailed", "cannot update the Node"))
	s.Must(tainted(vm, lab.UninitializedTaint, true)())

	s.tenant.Proxy.Up()
	s.Eventually(initialised(vm), vm.NodeHasEvent("NodeInitialized", "kubevirt://"+vm.Name))
	s.Must(lab.All(
		providerID(vm, "kubevirt://"+vm.Name), internalIPs(vm, vm.IPv4, vm.IPv6),
		nodeAddresses(vm, corev1.NodeHostName, vm.Node),
		nodeLabel(vm, corev1.LabelInstanceTypeStable, "u1.large"), tainted(vm, "example.com/dedicated", true),
		nodeLabel(vm, corev1.LabelTopologyZone, lab.Zone(vm.Host)),
		nodeLabel(vm, corev1.LabelTopologyRegion, lab.Region),
	)())
}

func TestProviderIDThatIsAlreadySetIsKeptAndDoesNotMeanInitialised(t *testing.T) {
	s := newScene(t).serve()
	foreign, preset := s.tenant.NewVM().Join(lab.Uninitialized, withProviderID("harvester://1234")), s.tenant.NewVM()
	preset.Join(lab.Uninitialized, withProviderID("kubevirt://"+preset.Name))
	s.Eventually(initialised(foreign), providerID(foreign, "harvester://1234"))
	s.Eventually(initialised(preset), internalIPs(preset, preset.Addresses()...))
}

func TestNodeWaitsForItsVMsAddress(t *testing.T) {
	s := newScene(t).serve()
	vm := s.tenant.NewVM(func(vmi *lab.VMI) { vmi.Status.Phase, vmi.Status.Interfaces = kubevirtv1.Scheduled, nil })
	vm.Join(lab.Uninitialized)
	s.Consistently(quiet, tainted(vm, lab.UninitializedTaint, true))
	vm.Migrate()
	vm.Edit(func(vmi *lab.VMI) { vmi.Status.Phase = kubevirtv1.Running })
	s.Eventually(initialised(vm), internalIPs(vm, vm.Addresses()...))
}

func TestKubeletsNodeIPIsHonouredIfTheVMHasIt(t *testing.T) {
	s := newScene(t).serve()
	provided := func(ip string) func(*corev1.Node) {
		return annotate[*corev1.Node]("alpha.kubernetes.io/provided-node-ip", ip)
	}
	wrong := s.tenant.NewVM().Join(lab.Uninitialized, provided("192.0.2.99"))
	right := s.tenant.NewVM()
	right.Join(lab.Uninitialized, provided(right.IPv6))
	s.Eventually(initialised(right), internalIPs(right, right.IPv6))
	s.Consistently(quiet, tainted(wrong, lab.UninitializedTaint, true), internalIPs(wrong))
}

func TestNodeAddressesAnswerTheVMAndDoNotFightTheKubelet(t *testing.T) {
	s := newScene(t).serve()
	vm := s.tenant.NewVM().Join(lab.Uninitialized)
	s.Eventually(initialised(vm))
	vm.EditNodeStatus(func(node *corev1.Node) {
		node.Status.Addresses = []corev1.NodeAddress{
			{Type: corev1.NodeInternalIP, Address: "10.0.2.2"}, {Type: corev1.NodeHostName, Address: "guest"},
		}
	})
	s.Consistently(quiet, internalIPs(vm, "10.0.2.2"))

	vm.Migrate()
	s.Eventually(internalIPs(vm, vm.Addresses()...), nodeAddresses(vm, corev1.NodeHostName, "guest"))
	vm.EditNodeStatus(func(node *corev1.Node) { node.Status.Addresses = nil })
	s.Eventually(internalIPs(vm, vm.Addresses()...))
	s.replica.Stop()
	vm.Migrate()
	s.restart()
	s.Eventually(internalIPs(vm, vm.Addresses()...))
}

func TestListedLabelsOfHostAndVMIStayInStep(t *testing.T) {
	s := newScene(t)
	vm, hostLabels := s.vms[2], map[string]string{"rack": "r1", "secret": "x"}
	host := &corev1.Node{ObjectMeta: objectMeta("", s.Lab.Unique("host"), hostLabels)}
	s.Create(s.Lab.Infra, host)
	vm.MoveTo(host.Name, vm.IPv4, vm.IPv6)
	vm.Edit(label[*lab.VMI]("pool", "gpu"))
	s.serve(defaults(s.Fleet, "nodes: {hostLabels: [rack], vmiLabels: [pool]}"))
	s.Eventually(nodeLabel(vm, "rack", "r1"), nodeLabel(vm, "pool", "gpu"), nodeLabel(vm, "secret", ""))

	lab.Edit(s.Fleet, s.Lab.Infra, "", host.Name, label[*corev1.Node]("rack", "r2"))
	s.Eventually(nodeLabel(vm, "rack", "r2"))
	vm.Edit(label[*lab.VMI]("pool", ""))
	vm.Migrate()
	s.Eventually(nodeLabel(vm, "rack", ""), nodeLabel(vm, "pool", ""))
}

func TestNodesAreInitialisedWithoutZoneWhenInfraNodesAreForbidden(t *testing.T) {
	s := newScene(t)
	s.Infra.Inject(lab.Status(http.StatusForbidden).When(func(r lab.Request) bool { return r.Resource == "nodes" }))
	vm := s.tenant.NewVM().Join(lab.Uninitialized)
	s.serve().Eventually(s.replica.Ready, initialised(vm), nodeLabel(vm, corev1.LabelTopologyZone, ""))
}

func TestNodeOfAStoppedVMIsTaintedUntilItIsBack(t *testing.T) {
	s := newScene(t).serve()
	vm := s.vms[2]
	machine := vm.CreateVirtualMachine()
	vm.Delete()
	s.Consistently(quiet, tainted(vm, shutdownTaint, false))
	vm.SetNodeReady(corev1.ConditionUnknown)
	s.Eventually(tainted(vm, shutdownTaint, true))

	restarted := s.tenant.NewVM(func(vmi *lab.VMI) { vmi.Name = vm.Name })
	s.Eventually(tainted(vm, shutdownTaint, false), internalIPs(vm, restarted.Addresses()...))

	restarted.Delete()
	vm.SetNodeReady(corev1.ConditionUnknown)
	s.Eventually(tainted(vm, shutdownTaint, true))
	s.Delete(s.Lab.Infra, machine)
	s.Eventually(nodeGone(vm))
}

func TestNodeIsDeletedOnlyIfUnreadyAndItsVMWasHere(t *testing.T) {
	s := newScene(t).serve()
	gone, stillReady, stillRuns := s.vms[0], s.vms[1], s.vms[2]
	foreign := s.tenant.NewVM().Join(withProviderID("metal3://1234"))
	elsewhere := (&lab.VM{Tenant: s.tenant, Name: s.Lab.Unique("elsewhere")}).Join()
	s.Eventually(noted(gone), noted(stillReady), noted(stillRuns))

	s.replica.Stop()
	for _, vm := range []*lab.VM{stillReady, foreign, gone} {
		vm.Delete()
	}
	for _, vm := range []*lab.VM{stillRuns, foreign, elsewhere, gone} {
		vm.SetNodeReady(corev1.ConditionUnknown)
	}
	s.Run()
	s.Eventually(nodeGone(gone), gone.NodeHasEvent("NodeDeleted", gone.Name))
	s.Consistently(quiet, nodeKept(stillReady), nodeKept(stillRuns), nodeKept(foreign), nodeKept(elsewhere))
}

func TestNodeIsKeptUntilALiveReadProvesItsVMGone(t *testing.T) {
	s := newScene(t).serve()
	vm := s.vms[2]
	s.Eventually(noted(vm))
	liveRead := func(r lab.Request) bool { return r.IsRead() && r.Resource == "virtualmachines" }
	s.Infra.Inject(lab.Status(http.StatusServiceUnavailable).When(liveRead))
	s.Infra.ResetRequests()
	vm.Delete()
	vm.SetNodeReady(corev1.ConditionFalse)
	s.Eventually(func() error {
		return lab.Equal("the read was retried", len(s.Infra.Requests().Where(liveRead)) > 1, true)
	})
	s.Must(nodeKept(vm)())

	s.Infra.Up()
	s.Eventually(nodeGone(vm))
}
