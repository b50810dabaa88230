//go:build bench

package bench

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/internal/standin"
)

const vmsPerHost = 50

// simulatedTenant has the objects of a tenant of BenchmarkFleet, and a VirtualMachine for each VMI.
// Its own are in cluster, and the rest in infra.
type simulatedTenant struct {
	lab.Tenant
	cluster, infra *standin.Cluster
	// workloads say where the pods should be. Their methods that need a server cannot be used.
	workloads []*workload
}

func newSimulatedTenant(server *standin.Server, infra *standin.Cluster, index int) *simulatedTenant {
	t := &simulatedTenant{cluster: &standin.Cluster{}, infra: infra}
	t.Name, t.Namespace = fmt.Sprintf("tenant-%06d", index), fmt.Sprintf("infra-%06d", index)
	infra.Put(&corev1.Secret{
		ObjectMeta: t.meta(t.Name + "-kubeconfig"), Data: map[string][]byte{"value": server.Add(t.cluster)},
	})
	infra.Put(&clusterv1.Cluster{ObjectMeta: t.meta(t.Name), Spec: clusterv1.ClusterSpec{
		InfrastructureRef: clusterv1.ContractVersionedObjectReference{
			APIGroup: "infrastructure.cluster.x-k8s.io", Kind: "KubevirtCluster", Name: t.Name,
		},
	}})
	for i := range vmsPerTenant {
		t.addVM(index*vmsPerTenant + i)
	}
	for i := range servicesPerTenant {
		t.addService(i)
	}
	return t
}

func (t *simulatedTenant) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: t.Namespace, Name: name, Labels: map[string]string{lab.ClusterNameLabel: t.Name},
	}
}

func simulatedHost(vm int) string { return fmt.Sprintf("host-%05d", vm/vmsPerHost) }

func (t *simulatedTenant) addVM(serial int) {
	n := serial + 1
	vm := &lab.VM{
		Name: fmt.Sprintf("%s-vm-%d", t.Name, len(t.VMs)), Host: simulatedHost(serial),
		IPv6: fmt.Sprintf("fd00:128::%x:%x", 1+n>>16, n&0xffff),
	}
	vm.Node, vm.IPv4 = vm.Name, netip.AddrFrom4([4]byte{10, byte(128 + n>>16), byte(n >> 8), byte(n)}).String()
	t.VMs = append(t.VMs, vm)
	worker := func() metav1.ObjectMeta {
		meta := t.meta(vm.Name)
		meta.Labels["cluster.x-k8s.io/role"] = "worker"
		return meta
	}
	vmi := &lab.VMI{ObjectMeta: worker(), Status: kubevirtv1.VirtualMachineInstanceStatus{
		Phase: kubevirtv1.Running, NodeName: vm.Host,
		Interfaces: []kubevirtv1.VirtualMachineInstanceNetworkInterface{lab.Interface("default", vm.Addresses()...)},
	}}
	vmi.Spec.Networks = []kubevirtv1.Network{*kubevirtv1.DefaultPodNetwork()}
	vmi.Spec.Domain.Devices.Interfaces = []kubevirtv1.Interface{*kubevirtv1.DefaultMasqueradeNetworkInterface()}
	t.infra.Put(vmi)
	vm.UID = vmi.UID
	t.infra.Put(&kubevirtv1.VirtualMachine{ObjectMeta: worker(), Spec: kubevirtv1.VirtualMachineSpec{
		Template: &kubevirtv1.VirtualMachineInstanceTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: vmi.Labels}, Spec: vmi.Spec,
		},
	}})

	launcher := &corev1.Pod{
		ObjectMeta: worker(),
		Spec: corev1.PodSpec{
			NodeName: vm.Host, Containers: []corev1.Container{{Name: "compute", Image: "virt-launcher"}},
		},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning, PodIP: vm.IPv4, PodIPs: []corev1.PodIP{{IP: vm.IPv4}, {IP: vm.IPv6}},
		},
	}
	launcher.Name = "virt-launcher-" + vm.Name
	launcher.Labels[kubevirtv1.AppLabel], launcher.Labels[kubevirtv1.CreatedByLabel] = "virt-launcher", string(vm.UID)
	launcher.OwnerReferences = []metav1.OwnerReference{
		*metav1.NewControllerRef(vmi, kubevirtv1.VirtualMachineInstanceGroupVersionKind),
	}
	t.infra.Put(launcher)

	t.cluster.Put(&corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: vm.Node}, Spec: corev1.NodeSpec{ProviderID: "kubevirt://" + vm.Name},
		Status: corev1.NodeStatus{
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeInternalIP, Address: vm.IPv4}, {Type: corev1.NodeInternalIP, Address: vm.IPv6},
			},
		},
	})
}

func (t *simulatedTenant) addService(index int) {
	name := fmt.Sprint("web-", index)
	meta := metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name}
	service := &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal,
		SessionAffinity: corev1.ServiceAffinityNone,
		IPFamilies:      []corev1.IPFamily{corev1.IPv4Protocol}, IPFamilyPolicy: new(corev1.IPFamilyPolicySingleStack),
		Selector: map[string]string{"app": name},
		Ports: []corev1.ServicePort{
			{Name: "http", Protocol: corev1.ProtocolTCP, Port: 80, NodePort: int32(30000 + index)},
		},
	}}
	t.cluster.Put(service)
	w := &workload{Service: &lab.Service{Service: service, Tenant: &t.Tenant}, all: t.VMs[:3]}
	t.workloads = append(t.workloads, w)
	t.runOn(w, w.all)
}

func (t *simulatedTenant) runOn(w *workload, vms []*lab.VM) {
	var pods []lab.Pod
	for _, vm := range vms {
		pods = append(pods, vm.ReadyPod())
	}
	w.on = vms
	t.cluster.Put(w.Slice("main", corev1.IPv4Protocol, pods...))
}

// playServed writes twins and slices of about the size that a replica would have written.
func (t *simulatedTenant) playServed(instance string, allocate func(*corev1.Service)) {
	for _, w := range t.workloads {
		twin := &corev1.Service{ObjectMeta: t.meta(w.TwinName()), Spec: w.Spec}
		twin.Labels, twin.Spec.Selector = w.TwinLabels(), nil
		twin.Labels[instanceLabel], twin.Annotations = instance, map[string]string{"kvfleet.io/tenant": t.ID()}
		allocate(twin)
		slice := &discoveryv1.EndpointSlice{
			ObjectMeta: t.meta(twin.Name + "-ipv4"), AddressType: discoveryv1.AddressTypeIPv4,
		}
		slice.Labels[discoveryv1.LabelServiceName], slice.Labels[discoveryv1.LabelManagedBy] = twin.Name, "kvfleet.io"
		slice.OwnerReferences = []metav1.OwnerReference{
			*metav1.NewControllerRef(twin, corev1.SchemeGroupVersion.WithKind("Service")),
		}
		for _, vm := range w.on {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
				Addresses: []string{vm.IPv4}, NodeName: &vm.Host, Conditions: vm.ReadyPod().Conditions,
				TargetRef: &corev1.ObjectReference{
					Kind: "VirtualMachineInstance", Namespace: t.Namespace, Name: vm.Name, UID: vm.UID,
				},
			})
		}
		t.infra.Put(slice)
	}
}

// unserve takes back playServed.
func (t *simulatedTenant) unserve() {
	for _, twin := range standin.List[corev1.Service](t.infra, t.Namespace) {
		t.infra.Delete(twin)
	}
	for _, slice := range standin.List[discoveryv1.EndpointSlice](t.infra, t.Namespace) {
		t.infra.Delete(slice)
	}
}

// served holds when each Service shows its twin's address, and the twin has exactly its VMs as ready endpoints.
func (t *simulatedTenant) served() error {
	addresses, endpoints := map[string][]string{}, map[string][]string{}
	for _, twin := range standin.List[corev1.Service](t.infra, t.Namespace) {
		addresses[twin.Name] = lab.Addresses(twin)
	}
	for _, slice := range standin.List[discoveryv1.EndpointSlice](t.infra, t.Namespace) {
		for _, endpoint := range slice.Endpoints {
			if twin := slice.Labels[discoveryv1.LabelServiceName]; ptr.Deref(endpoint.Conditions.Ready, true) {
				endpoints[twin] = append(endpoints[twin], endpoint.Addresses[0]+" on "+ptr.Deref(endpoint.NodeName, ""))
			}
		}
	}
	for i, service := range standin.List[corev1.Service](t.cluster, "") {
		w := t.workloads[i]
		var want []string
		for _, vm := range w.on {
			want = append(want, vm.IPv4+" on "+vm.Host)
		}
		if shown := lab.Addresses(service); len(shown) == 0 || !slices.Equal(shown, addresses[w.TwinName()]) {
			return fmt.Errorf("%s of %s shows %v, and its twin %v", w.Name, t.ID(), shown, addresses[w.TwinName()])
		}
		got := endpoints[w.TwinName()]
		slices.Sort(got)
		slices.Sort(want)
		if err := lab.Equal("the endpoints of "+w.Name+" of "+t.ID(), got, want); err != nil {
			return err
		}
	}
	return nil
}
