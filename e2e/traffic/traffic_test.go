//go:build linux && traffic

// Package traffic sends real packets through real kube-proxies to addresses that the real MetalLB
// assigns and announces. See docs/contributing.md.
package traffic

import "testing"

func TestTraffic(t *testing.T) {
	infra := startInfra(t)
	for _, scenario := range []struct {
		name string
		run  func(*site)
		// alone is for a scenario that breaks a host, which all scenarios share.
		alone bool
		// measures is for one whose figures others would skew. It runs alone, except with -short.
		measures bool
		// long is for one that -short leaves out.
		long bool
	}{
		{name: "Local", run: localPolicy},
		{name: "Cluster", run: clusterPolicy},
		{name: "RollingUpdate", run: rollingUpdate},
		{name: "FrozenGuest", run: frozenGuest, measures: true},
		{name: "FrozenGuestWithClusterPolicy", run: frozenGuestWithClusterPolicy, measures: true, long: true},
		{name: "FrozenGuestWithTenantDown", run: frozenGuestWithTenantDown, measures: true, long: true},
		{name: "BootingWorker", run: bootingWorker, measures: true},
		{name: "DeletedVM", run: deletedVM, measures: true, long: true},
		{name: "FirstPod", run: firstPod, measures: true},
		{name: "MigrationOfOneBackend", run: migrationOfOneBackend, measures: true},
		{name: "LeavingVMAlone", run: leavingVMAlone, measures: true, long: true},
		{name: "LeavingVMBesideAnother", run: leavingVMBesideAnother, measures: true, long: true},
		{name: "NftablesBehindMasquerade", run: nftablesBehindMasquerade},
		{name: "MigrationWithMasquerade", run: migrationWithMasquerade, measures: true},
		{name: "MigrationWithBridge", run: migrationWithBridge},
		{name: "MigrationOfTheAnnouncedBackend", run: migrationOfTheAnnouncedBackend},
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
			if scenario.long && testing.Short() {
				t.Skip("left out by -short")
			}
			needsQuiet := scenario.measures && !testing.Short()
			if !scenario.alone && !needsQuiet {
				t.Parallel()
			}
			scenario.run(infra.newSite(t))
		})
	}
}
