package engine

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/pkg/tenant"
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
		Inventory: inventory{Cache: cache, id: spec.InfraID, remote: remote},
	}}
}

// InfraSnapshot returns what is known of the tenant without its connection.
func (t *Tenant) InfraSnapshot() Snapshot { return t.snapshot(nil) }

func (t *Tenant) snapshot(known *remote.Cache) Snapshot {
	snapshot := NewSnapshot(t.fleet.Installation, t.Spec(), t.fleet.Infra, known)
	snapshot.NeighbourOwns = t.neighbourOwns
	return snapshot
}

func (t *Tenant) neighbourOwns(vmLabels map[string]string) bool {
	return slices.ContainsFunc(t.fleet.Owners(t.InfraID.Namespace, vmLabels), func(other *Tenant) bool {
		return other != t && labels.SelectorFromValidatedSet(other.Spec().Policy.VMs.Labels).Matches(labels.Set(vmLabels))
	})
}

// Twin returns the infra Service with this name beside the tenant's VMs, or nil.
func (t Snapshot) Twin(name string) *corev1.Service { return t.Inventory.Twin(name) }

// MarkedByAnother reports whether the infra Service is a twin of this tenant that another installation keeps.
func (t Snapshot) MarkedByAnother(twin *corev1.Service) bool {
	origin, isTwin := names.OriginOf(twin)
	mark := twin.Labels[names.InstanceLabel]
	return isTwin && origin.InfraID == t.InfraID() && mark != "" && mark != t.Instance
}

// View gathers everything about one twin name.
func (t Snapshot) View(twin string) desired.View {
	key := store.Key{Namespace: t.InfraID().Namespace, Name: twin}
	view := desired.View{Tenant: t.Tenant, Twin: t.Infra.Services.Get(key), Written: t.Infra.SlicesOf(key), TwinCount: t.Infra.CountHeld(t.InfraID())}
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
	firstNames := []string{twin, names.OtherName(twin)}
	if held := t.Twin(twin); held != nil && !slices.Contains(firstNames, names.FirstName(held)) {
		firstNames = append(firstNames, names.FirstName(held))
	}
	var services []*model.Service
	for _, first := range slices.Compact(firstNames) {
		services = append(services, t.Remote.ServicesNaming(first)...)
	}
	services = slices.DeleteFunc(services, func(s *model.Service) bool { return !t.WantsTwin(s) || t.TwinName(s) != twin })
	slices.SortFunc(services, func(a, b *model.Service) int { return cmp.Compare(a.Key.String(), b.Key.String()) })
	return services
}

type inventory struct {
	*infra.Cache
	id     tenant.ID
	remote *remote.Cache
}

func (i inventory) VMI(name string) *model.VMI {
	return i.VMIs.Get(store.Key{Namespace: i.id.Namespace, Name: name})
}

func (i inventory) VM(name string) *model.VM {
	return i.VMs.Get(store.Key{Namespace: i.id.Namespace, Name: name})
}

func (i inventory) VMIsByHostname(hostname string) []*model.VMI {
	return i.Cache.VMIsByHostname(i.id.Namespace, hostname)
}

func (i inventory) AnyMachine(match func(map[string]string) bool) bool {
	return i.AnyMachineIn(i.id.Namespace, match)
}

func (i inventory) Twin(name string) *corev1.Service {
	return i.Services.Get(store.Key{Namespace: i.id.Namespace, Name: name})
}

func (i inventory) AnyTwin(match func(*corev1.Service) bool) bool { return i.AnyTwinOf(i.id, match) }

func (i inventory) Node(name string) *model.Node {
	if i.remote == nil {
		return nil
	}
	return i.remote.Nodes.Get(store.Key{Name: name})
}

func (i inventory) Nodes() []*model.Node {
	if i.remote == nil {
		return nil
	}
	return i.remote.Nodes.All()
}
