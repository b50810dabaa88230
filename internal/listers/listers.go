// Package listers gathers from the caches what the pure core decides on. It reads no API.
package listers

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/tenantspec"
)

// Listers read the caches for one tenant. They show each change as soon as a cache has it.
type Listers struct {
	desired.Tenant
	Infra *infra.Cache
	// Remote is nil while the tenant is unknown.
	Remote *remote.Cache
}

// New takes nil for remote if the tenant is not connected, or must not be served.
func New(installation desired.Installation, spec *tenantspec.Spec, cache *infra.Cache, remote *remote.Cache) Listers {
	return Listers{Infra: cache, Remote: remote, Tenant: desired.Tenant{
		Installation: installation, ID: spec.ID, FoundBy: spec.Object.Kind, Policy: spec.Policy,
		Inventory:    inventory{Cache: cache, id: spec.InfraID, remote: remote},
		Pools:        cache.Pools,
		BeingDeleted: spec.Entry == nil || spec.Entry.Deleting,
	}}
}

// Twin returns the infra Service with this name beside the tenant's VMs, or nil.
func (t Listers) Twin(name string) *corev1.Service { return t.Inventory.Twin(name) }

// MarkedByAnother reports whether the infra Service is a twin of this tenant that another installation keeps.
func (t Listers) MarkedByAnother(twin *corev1.Service) bool {
	origin, isTwin := names.OriginOf(twin)
	mark := twin.Labels[names.InstanceLabel]
	return isTwin && origin.InfraID == t.InfraID() && mark != "" && mark != t.Instance
}

// InfraView is the part of View that does not depend on the tenant's Service.
func (t Listers) InfraView(twin string) desired.View {
	key := store.Key{Namespace: t.InfraID().Namespace, Name: twin}
	return desired.View{
		Tenant:          t.Tenant,
		Twin:            t.Infra.Services.Get(key),
		Written:         t.Infra.SlicesOf(key),
		EndpointsObject: t.Infra.Endpoints.Get(key),
		TwinCount:       t.Infra.CountHeld(t.InfraID()),
		NodePortCount:   t.Infra.CountNodePorts(t.InfraID()),
		Now:             time.Now(),
	}
}

// View gathers everything about one twin name.
func (t Listers) View(twin string) desired.View {
	key := store.Key{Namespace: t.InfraID().Namespace, Name: twin}
	view, services := t.InfraView(twin), t.ServicesWanting(twin)
	if len(services) == 0 {
		return view
	}
	view.Service = services[0]
	if view.Twin != nil {
		origin, _ := names.OriginOf(view.Twin)
		for _, service := range services {
			if service.Key == origin.Service {
				view.Service = service
			}
		}
		view.AllocationEvent = t.Infra.AllocationEvent(view.Twin)
		view.HasSelectorPeers = len(t.Infra.SelectorPeers(view.Twin)) > 0
		view.TakenAddresses = t.Infra.TakenAddresses(key)
		view.AnnouncedWithoutEndpoint, view.AnnouncementHasSettled = t.Infra.AnnouncedWithoutEndpoint(key)
	}
	view.Pods = t.Remote.PodsOf(view.Service.Key)
	return view
}

// ServicesWanting returns the Services that want a twin of this name, sorted. Only forged UIDs give several.
func (t Listers) ServicesWanting(twin string) []*model.Service {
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
	services = slices.DeleteFunc(services, func(s *model.Service) bool {
		return !t.WantsTwin(s) || t.TwinName(s) != twin
	})
	slices.SortFunc(services, func(a, b *model.Service) int { return cmp.Compare(a.Key.String(), b.Key.String()) })
	return services
}

// WantedTwinNames returns the twin's name of each LoadBalancer Service. There are none while the tenant is unknown.
func (t Listers) WantedTwinNames() (twins []string) {
	if t.Remote == nil {
		return nil
	}
	for _, service := range t.Remote.Services.All() {
		if service.Balancer != nil {
			twins = append(twins, t.TwinName(service))
		}
	}
	return twins
}

// ServedByAnotherInstallation reports whether twin, which may be nil, is labelled for the Service and has
// another installation's mark.
func (t Listers) ServedByAnotherInstallation(twin *corev1.Service, service *model.Service) bool {
	if twin == nil || !t.MarkedByAnother(twin) {
		return false
	}
	origin, _ := names.OriginOf(twin)
	return origin.Service == service.Key
}
