//go:build linux && traffic

// Package traffic sends real packets through real kube-proxies to addresses that the real MetalLB
// assigns and announces. See docs/traffic.md.
package traffic

import "testing"

func TestTraffic(t *testing.T) {
	infra := startInfra(t)
	for _, scenario := range []struct {
		name string
		run  func(*site)
		// alone keeps other scenarios from sharing the hosts' kube-proxies, which would skew figures.
		alone bool
	}{
		{name: "Local", run: localPolicy},
		{name: "Cluster", run: clusterPolicy},
		{name: "RollingUpdate", run: rollingUpdate},
		{name: "FirstPodOnVM", run: firstPodOnVM, alone: true},
		{name: "FirstPodWithWarmUp", run: firstPodWithWarmUp, alone: true},
		{name: "MigrationWithMasquerade", run: migrationWithMasquerade, alone: true},
		{name: "MigrationWithBridge", run: migrationWithBridge},
		{name: "MigrationAvoided", run: avoidedMigrations},
		{name: "MigrationNotAvoided", run: unavoidedMigration},
		{name: "FailedMigrationAndDeletion", run: failedMigrationAndDeletion},
		{name: "PausedVM", run: pausedVM},
		{name: "MigrationFailsWithoutKvfleet", run: migrationWithoutKvfleet},
		{name: "BrokenHops", run: brokenHops, alone: true},
		{name: "PolicyChanges", run: policyChanges},
		{name: "ReplicasKilled", run: replicasKilled},
		{name: "TenantServerKilled", run: tenantServerKilled},
		{name: "LookalikeTenants", run: lookalikeTenants},
		{name: "DefaultPool", run: defaultPool},
		{name: "RequestedAddress", run: requestedAddress},
		{name: "SharedAddress", run: sharedAddress},
		{name: "ExhaustedPool", run: exhaustedPool},
		{name: "RetainedAddress", run: retainedAddress},
		{name: "HalfParkedAddress", run: halfParkedAddress},
		{name: "ExpiredAddress", run: expiredAddress},
		{name: "Adoption", run: adoption},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			if !scenario.alone {
				t.Parallel()
			}
			scenario.run(infra.newSite(t))
		})
	}
}
