//go:build linux && traffic

package traffic

import (
	"time"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// outage outlasts the lab's offboarding grace, so that a wrongful release would show.
const outage = 4 * time.Second

// replicasKilled keeps requests going through the crash of both replicas, and until a new one has
// waited out their Leases and serves the tenant.
func replicasKilled(s *site) {
	replicas := []*lab.Replica{s.Run(), s.Run()}
	s.Eventually(replicas[0].Ready, replicas[1].Ready)
	web, pod := s.serveOnePod(lab.TenantOptions{})
	stream := web.stream()

	for _, replica := range replicas {
		replica.Kill()
	}
	s.Eventually(s.Run().HasTenants(1, "engaged"))
	time.Sleep(outage)
	web.failsNone(stream, pod)
}

// tenantServerKilled keeps requests going through the crash of the tenant's API server, and a
// restart of kvfleet that leaves it knowing nothing of the tenant. A migration is still followed.
func tenantServerKilled(s *site) {
	server, err := s.Lab.StartTenantServer()
	s.Must(err)
	replica := s.Run()
	web, pod := s.serveOnePod(lab.TenantOptions{Server: server, Whole: true})
	stream := web.stream()

	server.Kill()
	s.Eventually(replica.HasTenants(1, "unreachable"))
	time.Sleep(outage)
	replica.Stop()
	s.Eventually(s.Run().HasTenants(1, "unreachable"))
	time.Sleep(outage)
	web.failsNone(stream, pod)

	web.followsMigration(pod)
}
