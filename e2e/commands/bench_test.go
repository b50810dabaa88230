package commands

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// BenchmarkServices times the whole command, for 3,000 twins of 300 tenants with 3 endpoints each.
func BenchmarkServices(b *testing.B) {
	const twins = 3000
	f := fleet{shared.NewFleet(b)}
	var group errgroup.Group
	group.SetLimit(8)
	for i := range twins {
		group.Go(func() error {
			name := fmt.Sprintf("a%031x", i)
			twin := &corev1.Service{
				ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: name, Labels: map[string]string{
					lab.ClusterNameLabel: fmt.Sprint("tenant-", i/10), "kvfleet.io/instance": f.Instance,
					"cluster.x-k8s.io/tenant-service-namespace": "default",
					"cluster.x-k8s.io/tenant-service-name":      fmt.Sprint("web-", i),
				}},
				Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 80}},
					AllocateLoadBalancerNodePorts: new(false)},
			}
			slice := &discoveryv1.EndpointSlice{
				ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: name + "-ipv4-0",
					Labels: map[string]string{discoveryv1.LabelServiceName: name}},
				AddressType: discoveryv1.AddressTypeIPv4,
			}
			for vm := range 3 {
				slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
					Addresses: []string{fmt.Sprint("10.128.0.", vm+1)}, NodeName: new(lab.Host(vm)),
					TargetRef: &corev1.ObjectReference{Kind: "VirtualMachineInstance", Namespace: f.Namespace,
						Name: fmt.Sprint("vm-", vm)},
				})
			}
			if err := f.Lab.Infra.Create(b.Context(), twin); err != nil {
				return err
			}
			return f.Lab.Infra.Create(b.Context(), slice)
		})
	}
	f.Must(group.Wait())
	list := func() error {
		if result := f.kvfleet("services"); !strings.Contains(result.Stdout,
			fmt.Sprint(twins, " Services, 0 with a problem")) {
			return fmt.Errorf("exit code %d, and %s", result.ExitCode,
				result.Stderr+result.Stdout[max(0, len(result.Stdout)-300):])
		}
		return nil
	}
	f.Eventually(list)
	for b.Loop() {
		f.Must(list())
	}
}
