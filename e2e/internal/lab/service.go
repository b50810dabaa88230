package lab

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Service is a tenant's Service, as last written through this value.
type Service struct {
	*corev1.Service
	Tenant *Tenant
}

// NewService creates a LoadBalancer Service with the policy Local and the port http/80, after edits.
func (t *Tenant) NewService(name string, edits ...func(*corev1.Service)) *Service {
	t.Fleet.T.Helper()
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: t.Home, Name: name}, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal,
		Selector: map[string]string{"app": name}, Ports: []corev1.ServicePort{{Name: "http", Port: 80}},
	}}
	t.Fleet.Create(t.Server, apply(service, edits))
	return &Service{Service: service, Tenant: t}
}

// ClusterPolicy is an edit that sets externalTrafficPolicy to Cluster.
func ClusterPolicy(service *corev1.Service) {
	service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyCluster
}

// DualStack is an edit that asks for both IP families where the cluster has them.
func DualStack(service *corev1.Service) {
	service.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack)
}

// Get reads the Service.
func (s *Service) Get() (*corev1.Service, error) {
	return Get[corev1.Service](s.Tenant.Server, s.Namespace, s.Name)
}

// Has holds when the Service exists and passes test.
func (s *Service) Has(test func(*corev1.Service) error) Check {
	return Has(s.Tenant.Server, s.Namespace, s.Name, test)
}

// Edit changes the Service.
func (s *Service) Edit(edit func(*corev1.Service)) {
	s.Tenant.Fleet.T.Helper()
	s.Service = Edit(s.Tenant.Fleet, s.Tenant.Server, s.Namespace, s.Name, edit)
}

// Delete asks for the Service's deletion, which its finalizer may hold up.
func (s *Service) Delete() {
	s.Tenant.Fleet.T.Helper()
	s.Tenant.Fleet.Delete(s.Tenant.Server, s.DeepCopy())
}

// Gone holds when the Service does not exist.
func (s *Service) Gone() error {
	_, err := s.Get()
	return Absent("Service "+s.Name, err)
}

// Absent turns the error of a read into that of a Check which holds when nothing was found.
func Absent(what string, err error) error {
	if err == nil {
		return fmt.Errorf("%s exists", what)
	}
	return client.IgnoreNotFound(err)
}

// HasCondition holds when the Service has a condition, such as kvfleet.io/Ready, with this reason.
// An empty reason stands for no such condition.
func (s *Service) HasCondition(conditionType, reason string) Check {
	return s.Has(func(service *corev1.Service) error {
		var found metav1.Condition
		if condition := meta.FindStatusCondition(service.Status.Conditions, conditionType); condition != nil {
			found = *condition
		}
		return Equal(fmt.Sprintf("%s of %s (%s)", conditionType, s.Name, found.Message), found.Reason, reason)
	})
}

// Events returns the Events on the Service.
func (s *Service) Events() ([]corev1.Event, error) {
	return s.Tenant.Server.events(s.Namespace, s.Name)
}

// HasEvent holds when the Service has an Event whose message has the fragment.
func (s *Service) HasEvent(reason, fragment string) Check {
	return hasEvent(s.Events, reason, fragment)
}

// Pod is an endpoint of a tenant Service. An empty Node leaves nodeName unset.
type Pod struct {
	Node       string
	Conditions discoveryv1.EndpointConditions
}

func (vm *VM) pod(ready, serving, terminating bool) Pod {
	return Pod{
		Node:       vm.Node,
		Conditions: discoveryv1.EndpointConditions{Ready: &ready, Serving: &serving, Terminating: &terminating},
	}
}

// ReadyPod returns a pod on the VM that takes traffic.
func (vm *VM) ReadyPod() Pod { return vm.pod(true, true, false) }

// UnreadyPod returns a pod on the VM that fails its readiness probe.
func (vm *VM) UnreadyPod() Pod { return vm.pod(false, false, false) }

// DrainingPod returns a pod on the VM that is terminating and still serves.
func (vm *VM) DrainingPod() Pod { return vm.pod(false, true, true) }

// RunOn gives the Service one ready pod on each of the VMs, in place of its former pods.
func (s *Service) RunOn(vms ...*VM) *Service {
	s.Tenant.Fleet.T.Helper()
	pods := make([]Pod, len(vms))
	for i, vm := range vms {
		pods[i] = vm.ReadyPod()
	}
	return s.SetPods(pods...)
}

// SetPods replaces the pods in the Service's main slice of each IP family.
func (s *Service) SetPods(pods ...Pod) *Service {
	s.Tenant.Fleet.T.Helper()
	for _, family := range s.Spec.IPFamilies {
		s.PutSlice(s.Slice("main", family, pods...))
	}
	return s
}

// Slice returns a slice as the tenant's EndpointSlice controller would write it.
func (s *Service) Slice(suffix string, family corev1.IPFamily, pods ...Pod) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressType(family), ObjectMeta: metav1.ObjectMeta{
		Namespace: s.Namespace, Name: strings.ToLower(fmt.Sprintf("%s-%s-%s", s.Name, family, suffix)),
		Labels: map[string]string{
			discoveryv1.LabelServiceName: s.Name, discoveryv1.LabelManagedBy: "endpointslice-controller.k8s.io",
		},
	}}
	slice.OwnerReferences = []metav1.OwnerReference{
		*metav1.NewControllerRef(s.Service, corev1.SchemeGroupVersion.WithKind("Service")),
	}
	for _, port := range s.Spec.Ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{
			Name: &port.Name, Protocol: &port.Protocol, Port: &port.Port,
		})
	}
	for i, pod := range pods {
		endpoint := discoveryv1.Endpoint{
			Addresses: []string{fmt.Sprintf("172.16.%d.%d", i/200, 1+i%200)}, Conditions: pod.Conditions,
		}
		if family == corev1.IPv6Protocol {
			endpoint.Addresses[0] = fmt.Sprintf("fd00:16::%x", 1+i)
		}
		if pod.Node != "" {
			endpoint.NodeName = &pod.Node
		}
		slice.Endpoints = append(slice.Endpoints, endpoint)
	}
	return slice
}

// PutSlice replaces a slice in the tenant with one write, or else creates it.
func (s *Service) PutSlice(slice *discoveryv1.EndpointSlice) {
	f := s.Tenant.Fleet
	f.T.Helper()
	err := s.Tenant.Server.Update(f.Context(), slice)
	if apierrors.IsNotFound(err) {
		err = s.Tenant.Server.Create(f.Context(), slice)
	}
	f.Must(err)
}
