package handback

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// Shape says who names a twin's endpoints under KCCM. KCCM's cloud config allows four combinations:
//
//	enableEPSController  selectorless  Local twins   Cluster twins
//	false                false         Selector      Selector
//	true                 false         Slices        Selector
//	true                 true          Slices        Slices
//	false                true          Selectorless  Selectorless
type Shape string

// The shapes.
const (
	// Selector leaves the endpoints to Kubernetes.
	Selector Shape = "selector"
	// Slices leaves them to KCCM's own slice controller.
	Slices Shape = "slices"
	// Selectorless leaves them to a third controller, which has them already.
	Selectorless Shape = "selectorless"
)

func (t twin) hasSelector() bool { return len(t.Spec.Selector) > 0 }

// wasSelected reports whether the twin had a selector before the takeover. One that has its selector back
// counts too, so that a second run decides as the first did.
func (t twin) wasSelected() bool { return t.Annotations[names.HadSelector] != "" || t.hasSelector() }

// wasFilledByKCCM reports whether KCCM's slice controller wrote one of the twin's slices. An adopted slice
// keeps its generated name.
func (t twin) wasFilledByKCCM() bool {
	adopted := func(slice *discoveryv1.EndpointSlice) bool { return !strings.HasPrefix(slice.Name, t.Name+"-ipv") }
	hasAdopted := slices.ContainsFunc(t.managedBy(names.SliceManager), adopted) && !t.wasSelected()
	return hasAdopted || len(t.managedBy(names.KCCMSliceManager)) > 0
}

// isLocal reports whether the twin's Service has the policy Local. Where the operator forces Cluster on
// every twin, only a selector shows that it has not.
func (h tenantTwins) isLocal(t twin) bool {
	forced := h.Policy.Services.ForceClusterPolicy && !t.wasSelected()
	return forced || t.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}

// localShape is the shape for the Local twins that kvfleet fills.
func (h tenantTwins) localShape() Shape {
	if h.asked != "" {
		return h.asked
	}
	if slices.ContainsFunc(h.twins, func(t twin) bool { return h.isLocal(t) && t.wasSelected() }) {
		return Selector
	}
	return Slices
}

// clusterShape is the shape for the Cluster twins that kvfleet fills. They get a selector, as with KCCM's
// defaults, unless something shows that KCCM filled them or that a selector would not do.
func (h tenantTwins) clusterShape() Shape {
	anyClusterTwin := func(was func(twin) bool) bool {
		return slices.ContainsFunc(h.twins, func(t twin) bool { return !h.isLocal(t) && was(t) })
	}
	switch {
	case h.localShape() == Selector, anyClusterTwin(twin.wasSelected):
		return Selector
	case h.avoidSelector, anyClusterTwin(twin.wasFilledByKCCM):
		return Slices
	default:
		return Selector
	}
}

// shapeOf changes only twins that kvfleet fills. It never takes a selector away.
func (h tenantTwins) shapeOf(t twin) Shape {
	if t.hasSelector() {
		return Selector
	}
	if len(t.managedBy(names.SliceManager)) == 0 {
		if shape, decided := h.shapeWithoutOwnSlices(t); decided {
			return shape
		}
	}
	if h.isLocal(t) {
		return h.localShape()
	}
	return h.clusterShape()
}

// shapeWithoutOwnSlices decides for a selectorless twin that another controller fills, or is meant to.
func (h tenantTwins) shapeWithoutOwnSlices(t twin) (shape Shape, decided bool) {
	// The slices of a twin whose selector was just taken away are that selector's, not a third party's.
	filledByThirdParty := len(t.slices) > 0 && !t.wasSelected()
	switch {
	case len(t.managedBy(names.KCCMSliceManager)) > 0:
		return Slices, true
	case filledByThirdParty, h.leavesToOthers(t):
		return Selectorless, true
	case t.Labels[names.InstanceLabel] != "":
		return "", false
	case h.isLocal(t): // KCCM keeps no slice for a Service with no pods
		return Slices, true
	default:
		return Selectorless, true
	}
}

func (h tenantTwins) leavesToOthers(t twin) bool {
	if h.isLocal(t) {
		return h.Policy.Endpoints.Local == policy.External
	}
	return h.Policy.Endpoints.Cluster == policy.External
}

// movedBySelector returns the Services whose shared address would move if they got a selector.
func (h tenantTwins) movedBySelector() (services []string) {
	for _, t := range h.twins {
		shares := func(other twin) bool { return model.ShareLocally(t.Service, other.Service) }
		if !t.hasSelector() && h.shapeOf(t) == Selector && slices.ContainsFunc(h.twins, shares) {
			origin, _ := names.OriginOf(t.Service)
			services = append(services, origin.Service.String())
		}
	}
	return services
}
