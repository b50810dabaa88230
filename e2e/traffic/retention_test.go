//go:build linux && traffic

package traffic

import (
	"fmt"
	"time"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const retainKey = "kvfleet.io/retain"

// retainedAddress deletes a Service and its pod, and makes both again on the other host. MetalLB
// would give the freed address, the pool's first, to the next Service that comes.
func retainedAddress(s *site) {
	pool := s.newPool(2)
	kept := pool.addresses[0]
	s.runWithPool(pool, fmt.Sprintf("allowedAddresses: [%v/32]", kept))
	owner, neighbour := s.newTenant(lab.TenantOptions{}, 0, 1), s.newTenant(lab.TenantOptions{}, 0)
	pod, neighbourPod := owner.vms[0].startPod(), neighbour.vms[0].startPod()
	first := owner.newService("web")
	s.serveAt(kept, first, pod)
	s.park(first)

	stranger := neighbour.newService("web", annotated(retainKey, "false"))
	s.serveAt(pool.addresses[1], stranger, neighbourPod)
	claimant := neighbour.newService("claimant", annotated(addressesKey, kept.String()))
	s.Eventually(isPending(claimant, "AllocationFailed", ""))
	s.Must(mentionsNone(claimant, first.TwinName(), owner.Name))
	s.remove(claimant)

	// The Service comes back with another policy, and its pod on the other host.
	pod.exit()
	pod = owner.vms[1].startPod()
	second := owner.newService("web", lab.ClusterPolicy).Inherits(first)
	s.serveAt(kept, second, pod)
	s.park(second)

	third := owner.newService("web", annotated(retainKey, "false")).Inherits(first)
	s.serveAt(kept, third, pod)
	s.Eventually(s.expose(third).announcedBy(pod.vm.host))
	pool.isWholeAfterDeleting(third, stranger)
}

// park deletes a Service whose pods go on running. Its address must then be neither announced nor
// answered, even by a host that a router still sends to.
func (s *site) park(service *lab.Service) {
	s.t.Helper()
	web, through := s.expose(service), s.balance(service)
	service.Delete()
	s.Eventually(service.Gone, service.Parked, web.announcedBy(), web.isDark)
	s.Eventually(through.isDarkVia(s.infra.hosts...))
}

// halfParkedAddress parks one of two Services that share an address.
func halfParkedAddress(s *site) {
	pool := s.newPool(2)
	shared := pool.addresses[0]
	s.runWithPool(pool, "")
	tenant := s.newTenant(lab.TenantOptions{}, 0)
	pod, share := tenant.vms[0].startPod(), annotated(sharingKey, "front")
	newMail := func() *lab.Service { return tenant.newService("mail", share, onPort(25)) }
	web := s.serve(tenant.newService("web", share), pod)
	mail := newMail()
	s.serveAt(shared, mail, pod)
	port25, stream := s.expose(mail), web.stream()

	mail.Delete()
	s.Eventually(mail.Gone, mail.Parked, port25.isDark, web.announcedBy(pod.vm.host))
	s.serveAt(shared, newMail().Inherits(mail), pod)
	web.failsNone(stream, pod)
	s.Must(pool.hasFree(1)())
}

// expiredAddress requires the pool to get its address back after retainFor, and no sooner.
func expiredAddress(s *site) {
	const retainFor = 6 * time.Second
	pool := s.newPool(1)
	s.runWithPool(pool, fmt.Sprint("retainFor: ", retainFor))
	tenant := s.newTenant(lab.TenantOptions{}, 0)
	web := tenant.newService("web")
	s.serveAt(pool.addresses[0], web, tenant.vms[0].startPod())
	s.Eventually(pool.hasFree(0))

	deleted := time.Now().Truncate(time.Second) // as the time on the twin is
	web.Delete()
	s.Eventually(web.Gone, web.NoTwin, pool.hasFree(1))
	if took := time.Since(deleted); took < retainFor {
		s.t.Errorf("the address was free after %v, want at least %v", took, retainFor)
	}
}
