//go:build kubevip

package kubevip

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const (
	ready    = "kvfleet.io/Ready"
	degraded = "kvfleet.io/Degraded"

	quiet = 2 * time.Second
)

// scene is two tenants that share an infra namespace, and that namespace's pool. Both may request its addresses.
type scene struct {
	*lab.Fleet
	tenant, neighbour *lab.Tenant
	// pool is in the order in which kube-vip gives the addresses out.
	pool []string
}

func newScene(t *testing.T, poolSize int) *scene {
	t.Parallel()
	f := shared.lab.NewFleet(t)
	t.Cleanup(func() {
		if log := shared.cloudProvider.Log(); t.Failed() {
			t.Logf("the cloud provider's log ends:\n%s", log[max(0, len(log)-3000):])
		}
	})
	s := &scene{Fleet: f, tenant: f.NewTenant(1), neighbour: f.NewTenant(1)}
	prefix := fmt.Sprintf("198.18.%d.", shared.pools.Add(1))
	for i := range poolSize {
		s.pool = append(s.pool, fmt.Sprint(prefix, 1+i))
	}
	lab.Edit(f, f.Lab.Infra, metav1.NamespaceSystem, poolsName, func(pools *corev1.ConfigMap) {
		if pools.Data == nil {
			pools.Data = map[string]string{}
		}
		pools.Data["range-"+f.Namespace] = s.pool[0] + "-" + s.pool[poolSize-1]
	})
	s.Run(s.Config("defaults: {services: {allowedAddresses: [" + prefix + "0/24]}}\n"))
	return s
}

// newService creates a Service with a ready pod.
func newService(tenant *lab.Tenant, name string, edits ...func(*corev1.Service)) *lab.Service {
	return tenant.NewService(name, edits...).RunOn(tenant.VMs...)
}

// servedAt holds when the tenant's Service shows exactly this address, and reports no problem.
func servedAt(service *lab.Service, address string) lab.Check {
	return lab.All(service.Has(func(stored *corev1.Service) error {
		return lab.Equal("addresses of "+service.Name, lab.Addresses(stored), []string{address})
	}), service.HasCondition(ready, "Served"), service.HasCondition(degraded, ""))
}

func requesting(address string) func(*corev1.Service) {
	return func(service *corev1.Service) { service.Spec.LoadBalancerIP = address }
}

func annotated(key, value string) func(*corev1.Service) {
	return func(service *corev1.Service) { service.Annotations = map[string]string{key: value} }
}

// park deletes a served Service, and waits until its twin is parked.
func (s *scene) park(service *lab.Service) {
	s.T.Helper()
	service.Delete()
	s.Eventually(service.Gone, service.Parked)
}
