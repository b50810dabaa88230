package lab

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// KCCMManager is the manager of the slices that cloud-provider-kubevirt (KCCM) writes.
const KCCMManager = "kubevirt-eps-controller"

// Workers returns the selector of the tenant's launcher Pods.
func (t *Tenant) Workers() map[string]string {
	return map[string]string{ClusterNameLabel: t.Name, "cluster.x-k8s.io/role": "worker"}
}

// SelectWorkers gives a twin the selector that KCCM writes by default.
func (t *Tenant) SelectWorkers(twin *corev1.Service) { twin.Spec.Selector = t.Workers() }

// KCCMTwin creates the twin as KCCM would with no selector, and returns it once it has an address.
func (s *Service) KCCMTwin(edits ...func(*corev1.Service)) *corev1.Service {
	f := s.Tenant.Fleet
	f.T.Helper()
	twin := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: s.Tenant.VMNamespace, Name: s.TwinName(), Labels: s.TwinLabels(),
			Annotations: s.DeepCopy().Annotations,
		},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, ExternalTrafficPolicy: s.Spec.ExternalTrafficPolicy,
		},
	}
	for _, port := range s.Spec.Ports {
		twin.Spec.Ports = append(twin.Spec.Ports, corev1.ServicePort{
			Name: port.Name, Protocol: port.Protocol, Port: port.Port, TargetPort: intstr.FromInt32(port.NodePort),
		})
	}
	for _, edit := range edits {
		edit(twin)
	}
	f.Create(f.Lab.Infra, twin)
	f.Eventually(s.TwinHas(func(stored *corev1.Service) error {
		twin = stored
		return Equal("addresses", len(Addresses(twin)), 1)
	}))
	return twin
}

// KCCMSlice creates a slice of the twin as KCCM would: with a random name and no targetRef.
func (s *Service) KCCMSlice(twin *corev1.Service, vms ...*VM) {
	f := s.Tenant.Fleet
	f.T.Helper()
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: twin.Namespace, GenerateName: twin.Name, Labels: s.TwinLabels(),
			OwnerReferences: []metav1.OwnerReference{
				*metav1.NewControllerRef(twin, corev1.SchemeGroupVersion.WithKind("Service")),
			},
		},
		AddressType: discoveryv1.AddressTypeIPv4,
	}
	slice.Labels[discoveryv1.LabelServiceName], slice.Labels[discoveryv1.LabelManagedBy] = twin.Name, KCCMManager
	for _, port := range twin.Spec.Ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{
			Name: &port.Name, Protocol: &port.Protocol, Port: &port.TargetPort.IntVal,
		})
	}
	for _, vm := range vms {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{vm.IPv4}, NodeName: &vm.Host,
		})
	}
	f.Create(f.Lab.Infra, slice)
}
