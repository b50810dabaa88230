package triggers

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/listers"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
)

func (tr *Triggers) watchTwins(ctx context.Context) {
	tr.fleet.Infra.Services.Subscribe(ctx, func(before, after *corev1.Service) {
		twins, services := sets.New[ofTenant[string]](), sets.New[ofTenant[store.Key]]()
		store.Both(func(twin *corev1.Service) {
			t := tr.fleet.TenantOf(twin)
			if t == nil {
				return
			}
			for _, name := range twinsDependingOn(t.Listers(), twin) {
				twins.Insert(ofTenant[string]{t, name})
			}
			origin, _ := names.OriginOf(twin)
			services.Insert(ofTenant[store.Key]{t, origin.Service})
		})(before, after)
		for twin := range twins {
			tr.twinChanged(twin.tenant, twin.key)
		}
		for service := range services {
			tr.serviceChanged(service.tenant, service.key)
		}
	})
}

// twinsDependingOn returns the twin's own name, and the names of the twins whose plans look at it.
func twinsDependingOn(l listers.Listers, twin *corev1.Service) []string {
	found := []string{twin.Name}
	// If the twin is parked or inherited, the Service whose name it has goes by its second name.
	if first := names.FirstName(twin); first != twin.Name || names.IsParked(twin) {
		found = append(found, first, names.OtherName(first), names.OtherName(twin.Name))
	}
	for _, peer := range l.Infra.SelectorPeers(twin) {
		found = append(found, peer.Name)
	}
	if names.IsParked(twin) {
		for _, service := range twinplan.ServicesClaiming(l.Tenant, twin) {
			found = append(found, l.TwinName(service))
		}
	}
	return found
}

func (tr *Triggers) watchServices(ctx context.Context, t *fleet.Tenant, conn *remote.Connection) {
	conn.Services.Subscribe(ctx, func(before, after *model.Service) {
		if !Concerns(before) && !Concerns(after) {
			return
		}
		l, twins := t.ListersWith(conn), sets.New[string]()
		var key store.Key
		store.Both(func(service *model.Service) {
			key = service.Key
			if service.Balancer == nil {
				return
			}
			twins.Insert(l.TwinName(service))
			for _, other := range sharingAddressName(conn, service) {
				twins.Insert(l.TwinName(other))
			}
		})(before, after)
		for twin := range twins {
			tr.twinChanged(t, twin)
		}
		tr.serviceChanged(t, key)
	})
}

// Concerns reports whether kvfleet may have something to write for a Service, which may be nil.
func Concerns(service *model.Service) bool {
	if service == nil {
		return false
	}
	return service.Balancer != nil || service.HasFinalizer || len(service.Conditions) > 0
}

// sharingAddressName returns the Services with the same address name, if there are at most two. Services that
// share a name are told so, and that can change only when the second one comes or goes.
func sharingAddressName(conn *remote.Connection, service *model.Service) (found []*model.Service) {
	for _, claim := range service.StatedClaims() {
		if claim.Kind == model.ByAddressName && conn.CountServicesWith(claim) <= 2 {
			found = append(found, conn.ServicesWith(claim)...)
		}
	}
	return found
}
