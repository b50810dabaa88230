//go:build kubevip

package kubevip

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func TestRequestedAddressIsNotGivenToAnotherTenant(t *testing.T) {
	for name, request := range map[string]func(address string) func(*corev1.Service){
		"loadBalancerIP": requesting,
		"MetalLB's key": func(address string) func(*corev1.Service) {
			return annotated("metallb.io/loadBalancerIPs", address)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, 2)
			web := newService(s.tenant, "web", request(s.pool[1]))
			s.Eventually(servedAt(web, s.pool[1]))
			s.Eventually(servedAt(newService(s.neighbour, "first"), s.pool[0]))

			second := newService(s.neighbour, "second")
			s.Eventually(second.HasCondition(ready, "AllocationFailed"), servedAt(web, s.pool[1]))
		})
	}
}

func TestReservedAddressIsNotGivenToAnotherTenant(t *testing.T) {
	s := newScene(t, 2)
	result := s.Exec("addresses", "reserve", s.tenant.ID(), s.tenant.Home+"/web", "--address="+s.pool[0],
		"--kubeconfig="+s.Lab.Infra.Kubeconfig, "--instance="+s.Instance)
	s.Must(lab.Equal("exit code of "+result.Stdout+result.Stderr, result.ExitCode, 0))

	s.Eventually(servedAt(newService(s.neighbour, "next"), s.pool[1]))
	s.Eventually(servedAt(newService(s.tenant, "web"), s.pool[0]))
}

func TestEditedLoadBalancerIPMovesTheAddress(t *testing.T) {
	for name, requestsFirst := range map[string]bool{"from a requested one": true, "from kube-vip's choice": false} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, 2)
			web := newService(s.tenant, "web", func(service *corev1.Service) {
				if requestsFirst {
					service.Spec.LoadBalancerIP = s.pool[0]
				}
			})
			s.Eventually(servedAt(web, s.pool[0]))

			web.Edit(requesting(s.pool[1]))
			s.Eventually(servedAt(web, s.pool[1]))
			s.Eventually(servedAt(newService(s.neighbour, "next"), s.pool[0]))
		})
	}
}

func TestWithdrawnRequestMovesNoAddress(t *testing.T) {
	s := newScene(t, 2)
	web := newService(s.tenant, "web", requesting(s.pool[1]))
	s.Eventually(servedAt(web, s.pool[1]))

	web.Edit(requesting(""))
	s.Eventually(web.TwinHas(func(twin *corev1.Service) error {
		return lab.Equal("the twin's loadBalancerIP", twin.Spec.LoadBalancerIP, "")
	}))
	s.Consistently(quiet, servedAt(web, s.pool[1]))
}

// kube-vip checks no request, so kvfleet has to notice the conflict.
func TestRequestForAnotherTenantsAddressIsNotServed(t *testing.T) {
	s := newScene(t, 2)
	web := newService(s.tenant, "web")
	s.Eventually(servedAt(web, s.pool[0]))
	s.Consistently(quiet, servedAt(web, s.pool[0])) // creation times are in seconds

	second := newService(s.neighbour, "second", requesting(s.pool[0]))
	s.Eventually(second.HasCondition(ready, "AddressConflict"), servedAt(web, s.pool[0]))
}
