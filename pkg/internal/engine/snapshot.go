package engine

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/infra"
	"github.com/kvfleet/kvfleet/pkg/internal/model"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/remote"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
)

// Snapshot gathers from the caches what the core decides on. It reads no API.
type Snapshot struct {
	desired.Tenant
	Infra *infra.Cache
	// Remote is nil while the tenant is unknown.
	Remote *remote.Cache
}

// NewSnapshot takes nil for remote if the tenant is not connected, or must not be served.
func NewSnapshot(installation desired.Installation, spec *Spec, cache *infra.Cache, remote *remote.Cache) Snapshot {
	return Snapshot{Infra: cache, Remote: remote, Tenant: desired.Tenant{
		Installation: installation, ID: spec.ID, FoundBy: spec.Object.Kind, Policy: spec.Policy,
		Inventory: inventory{Cache: cache, namespace: spec.InfraID.Namespace, remote: remote},
	}}
}

// Twin returns the infra Service with this name beside the tenant's VMs, or nil.
func (t Snapshot) Twin(name string) *corev1.Service {
	return t.Infra.Services.Get(table.Key{Namespace: t.InfraID().Namespace, Name: name})
}

// MarkedByAnother reports whether the infra Service is a twin of this tenant that another installation keeps.
func (t Snapshot) MarkedByAnother(twin *corev1.Service) bool {
	origin, isTwin := names.OriginOf(twin)
	mark := twin.Labels[names.InstanceLabel]
	return isTwin && origin.InfraID == t.InfraID() && mark != "" && mark != t.Instance
}

// View gathers everything about one twin name.
func (t Snapshot) View(twin string) desired.View {
	key := table.Key{Namespace: t.InfraID().Namespace, Name: twin}
	view := desired.View{Tenant: t.Tenant, Twin: t.Infra.Services.Get(key), Written: t.Infra.SlicesOf(key), TwinCount: t.Infra.CountTwins(t.InfraID())}
	view.Now = time.Now()
	services := t.ServicesWanting(twin)
	if len(services) == 0 {
		return view
	}
	view.Service = services[0]
	if view.Twin != nil {
		origin, _ := names.OriginOf(view.Twin)
		if i := slices.IndexFunc(services, func(s *model.Service) bool { return s.Key == origin.Service }); i >= 0 {
			view.Service = services[i]
		}
		view.AllocationEvent, view.HasSelectorPeers = t.Infra.AllocationEvent(view.Twin), len(t.Infra.SelectorPeers(view.Twin)) > 0
	}
	view.Pods = t.Remote.PodsOf(view.Service.Key)
	return view
}

// ServicesWanting returns the Services that want a twin of this name, sorted. Only forged UIDs give several.
func (t Snapshot) ServicesWanting(twin string) []*model.Service {
	if t.Remote == nil {
		return nil
	}
	services := slices.DeleteFunc(t.Remote.ServicesNaming(twin), func(s *model.Service) bool { return !s.WantsTwin(t.Policy.Services.TenantClass) })
	slices.SortFunc(services, func(a, b *model.Service) int { return cmp.Compare(a.Key.String(), b.Key.String()) })
	return services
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
