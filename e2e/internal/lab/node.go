package lab

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
)

// UninitializedTaint is what a kubelet with an external cloud provider registers with.
const UninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"

// Join registers the VM as a ready Node that a cloud provider has already initialised.
func (vm *VM) Join(edits ...func(*corev1.Node)) *VM {
	t := vm.Tenant
	t.Fleet.T.Helper()
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: vm.Name, Labels: map[string]string{tenantLabel: t.Home}},
		Spec:       corev1.NodeSpec{ProviderID: "kubevirt://" + vm.Name},
		Status: corev1.NodeStatus{
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
	node.Status.NodeInfo.BootID = string(uuid.NewUUID())
	for _, address := range vm.Addresses() {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{
			Type: corev1.NodeInternalIP, Address: address,
		})
	}
	t.Fleet.Create(t.Server, apply(node, edits))
	vm.Node = node.Name
	return vm
}

// Uninitialized is an edit for Join: the Node is as its kubelet first registers it.
func Uninitialized(node *corev1.Node) {
	node.Spec = corev1.NodeSpec{
		Taints: []corev1.Taint{{Key: UninitializedTaint, Value: "true", Effect: corev1.TaintEffectNoSchedule}},
	}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeHostName, Address: node.Name}}
}

// GetNode reads the VM's Node.
func (vm *VM) GetNode() (*corev1.Node, error) { return Get[corev1.Node](vm.Tenant.Server, "", vm.Node) }

// NodeHas holds when the VM's Node exists and passes test.
func (vm *VM) NodeHas(test func(*corev1.Node) error) Check {
	return Has(vm.Tenant.Server, "", vm.Node, test)
}

// EditNode changes the Node's metadata or spec.
func (vm *VM) EditNode(edit func(*corev1.Node)) {
	vm.Tenant.Fleet.T.Helper()
	Edit(vm.Tenant.Fleet, vm.Tenant.Server, "", vm.Node, edit)
}

// EditNodeStatus changes the Node's status.
func (vm *VM) EditNodeStatus(edit func(*corev1.Node)) {
	vm.Tenant.Fleet.T.Helper()
	EditStatus(vm.Tenant.Fleet, vm.Tenant.Server, "", vm.Node, edit)
}

// SetNodeReady sets the Node's Ready condition with a fresh heartbeat.
func (vm *VM) SetNodeReady(status corev1.ConditionStatus) {
	vm.Tenant.Fleet.T.Helper()
	vm.EditNodeStatus(func(node *corev1.Node) {
		node.Status.Conditions = []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: status, LastHeartbeatTime: metav1.Now()},
		}
	})
}

// ReportBoot writes the Node's status as its kubelet does after a restart of the VM: with a new bootID.
func (vm *VM) ReportBoot() {
	vm.Tenant.Fleet.T.Helper()
	vm.EditNodeStatus(func(node *corev1.Node) {
		node.Status.NodeInfo.BootID = string(uuid.NewUUID())
		node.Status.Conditions = []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()},
		}
	})
}
