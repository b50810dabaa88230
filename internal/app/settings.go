package app

import (
	"github.com/kvfleet/kvfleet/pkg/provider"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// tenantLister returns the function that lists the installation's tenants for settings.Options. The
// directory has the tenants of all shards, and not only those that this replica serves.
func tenantLister(directory *provider.Directory) func() ([]tenant.ID, bool) {
	return func() (ids []tenant.ID, known bool) {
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
}
