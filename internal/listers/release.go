package listers

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// NeedsReleasingCondition reports whether the Service, which may be nil, must get a condition before its
// twin is released. Other load balancer controllers use the same finalizer. So if the Service has no
// condition of kvfleet's, as right after a takeover, only the twin shows that kvfleet must remove it.
func (t Listers) NeedsReleasingCondition(service *model.Service) bool {
	if service == nil || !service.HasFinalizer || t.OwnsFinalizer(service) {
		return false
	}
	if service.Balancer != nil && !service.Deleting {
		return false
	}
	twin := t.TwinOf(service)
	return twin != nil && t.Keeps(twin)
}

// Released reports whether no traffic reaches the Service through a twin any more: its twin is gone, or is
// parked and has lost its slices.
func (t Listers) Released(service *model.Service) bool {
	for _, twin := range t.Inventory.TwinsWith(model.NameClaim(service.Key)) {
		served := t.Keeps(twin) || t.MarkedByAnother(twin)
		if served && desired.BelongsTo(twin, service) {
			return false
		}
		if t.Parks(twin) && names.FirstName(twin) == service.Twin && t.hasSlices(twin) {
			return false
		}
	}
	return true
}

// hasSlices counts only kvfleet's slices and a selector's. Another manager may keep putting its own back.
func (t Listers) hasSlices(twin *corev1.Service) bool {
	written := t.Infra.SlicesOf(client.ObjectKeyFromObject(twin))
	return slices.ContainsFunc(written, func(slice *discoveryv1.EndpointSlice) bool {
		ours := t.Manages(slice) || slice.Labels[discoveryv1.LabelManagedBy] == names.SelectorManager
		return ours && slice.DeletionTimestamp == nil
	})
}
