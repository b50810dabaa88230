//go:build linux && traffic

package traffic

import (
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const (
	readyCondition = "kvfleet.io/Ready"

	poolKey      = "metallb.io/address-pool"
	addressesKey = "metallb.io/loadBalancerIPs"
	sharingKey   = "metallb.io/allow-shared-ip"
)

func defaultPool(s *site) {
	standard, premium := s.newPool(1), s.newPool(1)
	s.runWithPool(standard, fmt.Sprintf("allowedPools: [%s]", premium.name))
	tenant := s.newTenant(lab.TenantOptions{}, 0)
	pod := tenant.vms[0].startPod()

	plain := tenant.newService("plain")
	s.serveAt(standard.addresses[0], plain, pod)
	allowed := tenant.newService("allowed", annotated(poolKey, premium.name))
	s.serveAt(premium.addresses[0], allowed, pod)
	refused := tenant.newService("refused", annotated(poolKey, "general"))
	s.Eventually(isPending(refused, "PoolNotAllowed", "general"), refused.NoTwin)

	standard.isWholeAfterDeleting(plain, refused)
	premium.isWholeAfterDeleting(allowed)
}

// requestedAddress asks for addresses that MetalLB would not pick first: one in the default pool,
// and one in another pool.
func requestedAddress(s *site) {
	standard, reserved := s.newPool(3), s.newPool(2)
	forbidden, allowed := standard.addresses[1], []netip.Addr{standard.addresses[2], reserved.addresses[1]}
	s.runWithPool(standard, fmt.Sprintf("allowedAddresses: [%v/32, %v/32]", allowed[0], allowed[1]))
	tenant := s.newTenant(lab.TenantOptions{}, 0)
	pod := tenant.vms[0].startPod()

	refused := tenant.newService("refused", annotated(addressesKey, forbidden.String()))
	s.Eventually(isPending(refused, "AddressNotAllowed", forbidden.String()), refused.NoTwin, standard.hasFree(3))

	for _, address := range allowed {
		byField := tenant.newService("static", func(service *corev1.Service) {
			service.Spec.LoadBalancerIP = address.String()
		})
		s.serveAt(address, byField, pod)
		s.remove(byField)
		recreated := tenant.newService("static", annotated(addressesKey, address.String()))
		s.serveAt(address, recreated, pod)
		s.remove(recreated)
	}
	standard.isWholeAfterDeleting(refused)
	reserved.isWholeAfterDeleting()
}

// sharedAddress gives every Service the same key and namespace, and a port of its own. MetalLB
// takes the first address that a Service may use, so it shares whenever kvfleet lets it.
func sharedAddress(s *site) {
	pool := s.newPool(3)
	shared := pool.addresses[0]
	s.runWithPool(pool, fmt.Sprintf("allowedAddresses: [%v/32]", shared))
	owner := s.newTenant(lab.TenantOptions{}, 0)
	neighbour := s.newTenant(lab.TenantOptions{Server: s.Lab.Tenants[1], Home: owner.Home}, 1)
	ownPod, neighbourPod := owner.vms[0].startPod(), neighbour.vms[0].startPod()
	share := annotated(sharingKey, "front")

	web := owner.newService("web", share)
	s.serveAt(shared, web, ownPod)
	mail := owner.newService("mail", share, onPort(25))
	s.serveAt(shared, mail, ownPod)

	// One address is announced from one set of hosts, so Local Services of other pods cannot have it.
	otherPods := owner.newService("other-pods", share, onPort(81), func(service *corev1.Service) {
		service.Spec.Selector["app"] = "other"
	})
	s.Must(lab.Equal("the address for other pods", s.expose(otherPods).addresses[0].Addr(), pool.addresses[1]))
	sameKey := neighbour.newService("same-key", share, onPort(82))
	s.serveAt(pool.addresses[2], sameKey, neighbourPod)

	sameAddress := neighbour.newService("same-address", share, onPort(83), annotated(addressesKey, shared.String()))
	s.Eventually(isPending(sameAddress, "AllocationFailed", ""))
	s.Must(mentionsNone(sameAddress, web.TwinName(), mail.TwinName()))

	pool.isWholeAfterDeleting(sameAddress, sameKey, otherPods, mail, web)
}

func exhaustedPool(s *site) {
	pool := s.newPool(1)
	s.runWithPool(pool, "")
	early, late := s.newTenant(lab.TenantOptions{}, 0), s.newTenant(lab.TenantOptions{}, 1)
	holder := early.newService("web")
	s.serveAt(pool.addresses[0], holder, early.vms[0].startPod())

	waiting := late.newService("web")
	s.Eventually(isPending(waiting, "AllocationFailed", "no available IPs"))

	s.remove(holder)
	s.serveAt(pool.addresses[0], waiting, late.vms[0].startPod())
	pool.isWholeAfterDeleting(waiting)
}

// runWithPool runs kvfleet with a default pool, and further settings of a policy's services.
func (s *site) runWithPool(pool *pool, settings string) {
	s.Run(s.Config(fmt.Sprintf("defaults: {services: {annotations: {%s: %s}, %s}}", poolKey, pool.name, settings)))
}

// serveAt requires the Service to be served at exactly this address.
func (s *site) serveAt(address netip.Addr, service *lab.Service, pod *pod) {
	s.t.Helper()
	s.Eventually(service.HasCondition(readyCondition, "Served"))
	s.Must(lab.Equal("the address of "+service.Name, s.serve(service, pod).addresses[0].Addr(), address))
}

// isPending holds when the Service has no address, and its condition and an Event say why.
func isPending(service *lab.Service, reason, fragment string) lab.Check {
	return lab.All(service.HasCondition(readyCondition, reason), service.HasEvent(reason, fragment),
		service.Has(func(service *corev1.Service) error { return lab.Equal("addresses", lab.Addresses(service), nil) }))
}

// mentionsNone requires that the Service's status and Events show none of the names.
func mentionsNone(service *lab.Service, names ...string) error {
	events, err := service.Events()
	if err != nil {
		return err
	}
	return service.Has(func(service *corev1.Service) error {
		shown := fmt.Sprint(service.Status.Conditions)
		for _, event := range events {
			shown += "\n" + event.Message
		}
		for _, name := range names {
			if strings.Contains(shown, name) {
				return fmt.Errorf("%s shows another tenant's %s: %s", service.Name, name, shown)
			}
		}
		return nil
	})()
}

func annotated(key, value string) func(*corev1.Service) {
	return func(service *corev1.Service) { metav1.SetMetaDataAnnotation(&service.ObjectMeta, key, value) }
}
