//go:build linux && traffic

package traffic

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// The scenarios in this file run kvfleet with its default settings, beside a selector Service.

// frozenGuest freezes the only backend of the announcing host. Its VMI and its Node show nothing.
func frozenGuest(s *site) {
	s.Run()
	web, elected, spare := s.serveFromBothHosts()
	c := s.compare(web, elected)
	thaw := c.freeze(elected, spare)
	c.recovers("a guest freezes on the announcing host", spare)

	thaw()
	s.Eventually(web.announcedBy(elected.vm.host), web.reaches(elected))
}

// frozenGuestWithTenantDown is frozenGuest while kvfleet cannot reach the tenant's API server.
func frozenGuestWithTenantDown(s *site) {
	replica := s.Run()
	web, elected, spare := s.serveFromBothHosts()
	c := s.compare(web, elected)
	elected.vm.tenant.Proxy.Down()
	s.Eventually(replica.HasTenants(1, "unreachable"))
	c.freeze(elected, spare)
	c.recovers("a guest dies while the tenant's API is down", spare)
}

// frozenGuestWithClusterPolicy has three stages: until kvfleet holds the VM back, until the tenant
// notices that its pod is dead, and afterwards.
func frozenGuestWithClusterPolicy(s *site) {
	s.Run()
	tenant := s.newTenant(lab.TenantOptions{}, 0, 1)
	frozen, alive := tenant.vms[0].startPod(), tenant.vms[1].startPod()
	service := tenant.newService("web", lab.ClusterPolicy)
	s.Eventually(service.RoutesTo(tenant.VMs...))
	c := s.compare(s.serve(service, frozen, alive), frozen, alive)
	c.freeze(frozen, alive)
	c.stop("a guest freezes, until it is held")

	c.start()
	time.Sleep(2 * settle)
	c.stop("while the other guest still sends to the dead pod")

	frozen.vm.SetNodeReady(corev1.ConditionUnknown)
	frozen.setReady(corev1.ConditionFalse)
	s.Eventually(c.web.reaches(alive))
	c.start()
	time.Sleep(2 * settle)
	c.losesNone("once its Node is marked", alive)
}

// freeze starts the requests, freezes one pod's guest, and prints how soon kvfleet holds it back.
func (c *comparison) freeze(frozen, alive *pod) (thaw func()) {
	s := c.site
	s.t.Helper()
	s.Eventually(frozen.vm.isChecked, alive.vm.isChecked)
	c.start()
	thaw = frozen.vm.net.Freeze(s.t)
	began := time.Now()
	held := s.timeUntil(c.web.holds(frozen, alive))
	s.figure("the frozen guest was held after %v", held.Sub(began).Round(10*time.Millisecond))
	return thaw
}

// bootingWorker adds a VM to a Service of policy Cluster. Its launcher is ready long before its guest.
func bootingWorker(s *site) {
	s.Run()
	tenant := s.newTenant(lab.TenantOptions{}, 0)
	pod := tenant.vms[0].startPod()
	service := tenant.newService("web", lab.ClusterPolicy)
	c := s.compare(s.serve(service, pod), pod)
	c.start()

	worker := tenant.launchVM(s.infra.hosts[1])
	time.Sleep(2 * settle)
	worker.join(setReady(corev1.ConditionFalse))
	worker.net.Route(s.t, pod.vm.net, pod.net.Prefixes()...)
	worker.startKubeProxy()
	// A Node turns ready once its network plugin runs, and that needs kube-proxy to reach the API server.
	s.Eventually(worker.answers(service.Spec.Ports[0].NodePort, "200"))
	worker.SetNodeReady(corev1.ConditionTrue)
	s.Eventually(service.RoutesTo(tenant.VMs...))
	time.Sleep(settle)
	c.losesNone("a new worker boots", pod)
}

// deletedVM deletes the announcing host's only backend. Nobody drains a DaemonSet's pod, so the tenant
// shows it as ready while the guest shuts down.
func deletedVM(s *site) {
	s.Run()
	web, elected, spare := s.serveFromBothHosts()
	c := s.compare(web, elected)
	c.start()
	elected.vm.BeginDeletion()
	time.Sleep(time.Second)
	elected.vm.net.Freeze(s.t)
	c.recovers("a VM with a DaemonSet's pod is deleted", spare)
}

// firstPod gives a second VM of one host its first pod, which that VM's kube-proxy hears of late.
func firstPod(s *site) {
	const late = 1500 * time.Millisecond
	s.Run()
	tenant := s.newTenant(lab.TenantOptions{}, 0, 0)
	old, second := tenant.vms[0].startPod(), tenant.vms[1]
	service := tenant.newService("web")
	c := s.compare(s.serve(service, old), old)
	healthPort := service.Spec.HealthCheckNodePort
	s.Eventually(second.answers(healthPort, "503"))

	second.proxy.apiServer.Pause()
	added := second.startPod()
	c.start()
	time.Sleep(late)
	second.proxy.apiServer.Resume()
	known := s.timeUntil(second.answers(healthPort, "200"))
	ready := s.timeUntil(service.RoutesTo(tenant.VMs...))
	s.figure("the VM was ready %v after its kube-proxy", ready.Sub(known).Round(10*time.Millisecond))

	s.Eventually(answers(c.toWeb, added))
	c.losesNone("a VM's first pod, with kube-proxy 1.5 s late", old, added)
}

// migrationOfOneBackend migrates one of the announcing host's two backends. The announcement stays.
func migrationOfOneBackend(s *site) {
	// launcherDelay is how long after the guest has resumed KubeVirt makes its new launcher ready.
	const launcherDelay = time.Second
	s.Run()
	web, staying, migrating := s.serveFromBothHosts()
	c := s.compare(web, staying)
	web.migrateAround(migrating, staying)
	s.Eventually(web.reaches(staying, migrating), c.selector.reaches(staying, migrating))

	c.start()
	s.Eventually(answers(c.toWeb, staying), answers(c.toWeb, migrating))
	m := migrating.vm.beginMigration()
	s.Eventually(web.reaches(staying))
	migrating.vm.switchOver(m)
	m.Resume()
	time.Sleep(launcherDelay)
	m.Complete()
	s.Eventually(web.service.RoutesTo(staying.vm.VM, migrating.vm.VM), c.selector.reaches(staying))
	c.losesNone("one of two masqueraded VMs migrates", staying, migrating)
}
