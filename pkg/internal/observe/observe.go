// Package observe gathers from the caches what the core decides on. It reads no API.
package observe

import (
	"cmp"
	"slices"
	"time"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/infra"
	"github.com/kvfleet/kvfleet/pkg/internal/model"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/remote"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
)

// Tenant is a desired.Tenant whose inventory is the caches.
type Tenant struct {
	desired.Tenant
	Infra *infra.Cache
	// Remote is nil while the tenant is unknown.
	Remote *remote.Cache
}

// New takes nil for remote if the tenant is not connected, or must not be served.
func New(installation desired.Installation, listing *infra.Listing, cache *infra.Cache, remote *remote.Cache) Tenant {
	return Tenant{Infra: cache, Remote: remote, Tenant: desired.Tenant{
		Installation: installation, ID: listing.ID, FoundBy: listing.Object.Kind, Policy: listing.Policy,
		Inventory: inventory{Cache: cache, namespace: listing.InfraID.Namespace, remote: remote},
	}}
}

// View gathers everything about one twin name.
func (t Tenant) View(twin string) desired.View {
	key := table.Key{Namespace: t.InfraID().Namespace, Name: twin}
	view := desired.View{Tenant: t.Tenant, Twin: t.Infra.Services.Get(key), Written: t.Infra.SlicesOf(key), TwinCount: t.Infra.CountTwins(t.InfraID())}
	view.Now = time.Now()
	claimants := t.Claimants(twin)
	if len(claimants) == 0 {
		return view
	}
	view.Service = claimants[0]
	if view.Twin != nil {
		origin, _ := names.OriginOf(view.Twin)
		if i := slices.IndexFunc(claimants, func(s *model.Service) bool { return s.Key == origin.Service }); i >= 0 {
			view.Service = claimants[i]
		}
		view.AllocationEvent, view.HasSelectorPeers = t.Infra.AllocationEvent(view.Twin), len(t.Infra.SelectorPeers(view.Twin)) > 0
	}
	view.Pods = t.Remote.PodsOf(view.Service.Key)
	return view
}

// Claimants returns the Services that want a twin of this name, sorted. Only forged UIDs give several.
func (t Tenant) Claimants(twin string) []*model.Service {
	if t.Remote == nil {
		return nil
	}
	claimants := slices.DeleteFunc(t.Remote.ServicesNaming(twin), func(s *model.Service) bool { return !s.WantsTwin(t.Policy.Services.TenantClass) })
	slices.SortFunc(claimants, func(a, b *model.Service) int { return cmp.Compare(a.Key.String(), b.Key.String()) })
	return claimants
}

type inventory struct {
	*infra.Cache
	namespace string
	remote    *remote.Cache
}

func (i inventory) VMI(name string) *model.VMI {
	return i.VMIs.Get(table.Key{Namespace: i.namespace, Name: name})
}

func (i inventory) VM(name string) *model.VM {
	return i.VMs.Get(table.Key{Namespace: i.namespace, Name: name})
}

func (i inventory) VMIsByHostname(hostname string) []*model.VMI {
	return i.Cache.VMIsByHostname(i.namespace, hostname)
}

func (i inventory) Node(name string) *model.Node {
	if i.remote == nil {
		return nil
	}
	return i.remote.Nodes.Get(table.Key{Name: name})
}

func (i inventory) Nodes() []*model.Node {
	if i.remote == nil {
		return nil
	}
	return i.remote.Nodes.All()
}
