package app

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/manager"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"

	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/settings"
	"github.com/kvfleet/kvfleet/pkg/provider"
	"github.com/kvfleet/kvfleet/pkg/shard"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// listTenants returns the tenants of all shards, and not only those that this replica serves.
func listTenants(directory *provider.Directory) (ids []tenant.ID, known bool) {
	if directory.Ready() != nil {
		return nil, false
	}
	for _, discovered := range directory.All() {
		if !discovered.Excluded {
			ids = append(ids, discovered.ID)
		}
	}
	return ids, true
}

// setUpSettings has the fleet follow the settings, and the holder of the first shard publish them.
func setUpSettings(mgr mcmanager.Manager, f *fleet.Fleet, policies *settings.Source) error {
	f.Gate.Subscribe(func(owned *shard.Ownership) {
		if owned.Index == 0 && !f.DryRun {
			go policies.Publish(owned.Context())
		}
	})
	return mgr.GetLocalManager().Add(manager.RunnableFunc(func(ctx context.Context) error {
		policies.Run(ctx, f.PolicyChanged)
		return nil
	}))
}
