package lab

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// CreateMachine creates the VM's Cluster API Machine beside the tenant's Cluster. Its name differs
// from the VM's, as it does for control plane Machines.
func (vm *VM) CreateMachine() *clusterv1.Machine {
	t := vm.Tenant
	t.Fleet.T.Helper()
	machine := &clusterv1.Machine{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: t.Namespace, Name: "machine-of-" + vm.Name,
			Labels:     map[string]string{ClusterNameLabel: t.Name},
			Finalizers: []string{clusterv1.MachineFinalizer},
		},
		Spec: clusterv1.MachineSpec{
			ClusterName: t.Name,
			ProviderID:  "kubevirt://" + vm.Name,
			Bootstrap:   clusterv1.Bootstrap{DataSecretName: new("bootstrap")},
			InfrastructureRef: clusterv1.ContractVersionedObjectReference{
				APIGroup: "infrastructure.cluster.x-k8s.io", Kind: "KubevirtMachine", Name: vm.Name,
			},
		},
	}
	t.Fleet.Create(t.Fleet.Management, machine)
	machine.Status.NodeRef = clusterv1.MachineNodeReference{Name: vm.Node}
	t.Fleet.Must(t.Fleet.Management.Status().Update(t.Fleet.Context(), machine))
	return machine
}
