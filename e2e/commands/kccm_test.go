package commands

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const (
	kccmManager     = "kubevirt-eps-controller"
	selectorManager = "endpointslice-controller.k8s.io"
)

// tenantOfKCCM returns a tenant with two workers whose cloud-provider-kubevirt has stopped.
func (f fleet) tenantOfKCCM() *lab.Tenant {
	tenant := f.BuildTenant(lab.TenantOptions{VMs: 2})
	for _, vm := range tenant.VMs {
		vm.CreateLauncherPod()
	}
	stopKCCM(tenant)
	return tenant
}

func runKCCM(tenant *lab.Tenant) { tenant.SetCloudControllerLease(time.Now(), time.Hour) }
func stopKCCM(tenant *lab.Tenant) {
	tenant.SetCloudControllerLease(time.Now().Add(-time.Hour), 15*time.Second)
}

// twinOfKCCM writes the twin as cloud-provider-kubevirt does: with a slice of the VMs, or with a
// selector if there are none.
func (f fleet) twinOfKCCM(service *lab.Service, vms ...*lab.VM) *lab.Service {
	port := service.Spec.Ports[0]
	twin := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: service.Tenant.Namespace, Name: service.TwinName(), Labels: service.TwinLabels(), Annotations: service.Annotations},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, ExternalTrafficPolicy: service.Spec.ExternalTrafficPolicy,
			Ports: []corev1.ServicePort{{Name: port.Name, Port: port.Port, TargetPort: intstr.FromInt32(port.NodePort)}},
		},
	}
	if len(vms) == 0 {
		twin.Spec.Selector = map[string]string{lab.ClusterNameLabel: service.Tenant.Name, "cluster.x-k8s.io/role": "worker"}
	}
	f.Create(f.Lab.Infra, twin)
	if len(vms) == 0 {
		vms = service.Tenant.VMs
	} else {
		slice := &discoveryv1.EndpointSlice{
			ObjectMeta:  metav1.ObjectMeta{Namespace: twin.Namespace, GenerateName: twin.Name, Labels: service.TwinLabels()},
			AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Name: &port.Name, Port: &port.NodePort}},
		}
		slice.Labels[discoveryv1.LabelServiceName], slice.Labels[discoveryv1.LabelManagedBy] = twin.Name, kccmManager
		for _, vm := range vms {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{vm.IPv4}, NodeName: &vm.Host})
		}
		f.Create(f.Lab.Infra, slice)
	}
	f.Eventually(service.RoutesTo(vms...), service.TwinHas(func(twin *corev1.Service) error { return lab.Equal("addresses", len(lab.Addresses(twin)), 1) }))
	return service
}

// leftTo holds when only that manager has slices of the twin, and nothing of kvfleet's remains.
func leftTo(manager string, service *lab.Service) lab.Check {
	return func() error {
		twin, err := service.Twin()
		if err != nil {
			return err
		}
		found, err := service.TwinSlices()
		if err != nil {
			return err
		}
		metas, managers := []metav1.ObjectMeta{twin.ObjectMeta}, map[string]bool{}
		for _, slice := range found {
			metas, managers[slice.Labels[discoveryv1.LabelManagedBy]] = append(metas, slice.ObjectMeta), true
			if manager == kccmManager && slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return e.TargetRef != nil }) {
				return fmt.Errorf("%s has a targetRef", slice.Name)
			}
		}
		for _, meta := range metas {
			if keys := fmt.Sprint(meta.Labels, meta.Annotations); strings.Contains(keys, "kvfleet.io") {
				return fmt.Errorf("%s has %s", meta.Name, keys)
			}
		}
		return lab.All(
			func() error { return lab.Equal("managers", slices.Collect(maps.Keys(managers)), []string{manager}) },
			func() error {
				return lab.Equal("has a selector", len(twin.Spec.Selector) > 0, manager == selectorManager)
			},
		)()
	}
}
