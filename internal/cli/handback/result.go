package handback

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/cli/addressbook"
	"github.com/kvfleet/kvfleet/internal/names"
)

// Result is the shape in which a tenant is left, and the settings with which KCCM will keep it so.
// Scripts read its JSON, so fields may be added but not changed.
type Result struct {
	Tenant string `json:"tenant"`
	// Namespace and ClusterName are KCCM's namespace and --cluster-name.
	Namespace           string   `json:"namespace"`
	ClusterName         string   `json:"clusterName"`
	EnableEPSController bool     `json:"enableEPSController"`
	Selectorless        bool     `json:"selectorless"`
	Twins               []Shaped `json:"twins"`
	Warnings            []string `json:"warnings"`
	// Lost are the addresses that KCCM does not keep.
	Lost []addressbook.Entry `json:"lost"`
}

// Shaped is one twin of a Result.
type Shaped struct {
	Service string `json:"service"`
	Twin    string `json:"twin"`
	Shape   Shape  `json:"shape"`
}

// result is the same before, during and after the writes, except for Lost.
func (h tenantTwins) result() Result {
	allSlices := h.clusterShape() == Slices
	r := Result{
		Tenant:              h.ID.String(),
		Namespace:           h.InfraID().Namespace,
		ClusterName:         h.ID.Name,
		EnableEPSController: allSlices || h.asked == Slices,
		Selectorless:        allSlices,
		Twins:               []Shaped{},
		Warnings:            []string{},
		Lost:                h.losses(),
	}
	for _, t := range h.twins {
		origin, _ := names.OriginOf(t.Service)
		shape := h.shapeOf(t)
		r.Twins = append(r.Twins, Shaped{Service: origin.Service.String(), Twin: t.Name, Shape: shape})
		r.EnableEPSController = r.EnableEPSController || shape == Slices
		r.Selectorless = r.Selectorless || shape == Selectorless
	}
	for i, t := range h.twins {
		if warning := warningFor(t, r.Twins[i].Shape, r.EnableEPSController); warning != "" {
			r.Warnings = append(r.Warnings, r.Twins[i].Service+": "+warning)
		}
	}
	slices.SortFunc(r.Twins, func(a, b Shaped) int { return cmp.Compare(a.Service, b.Service) })
	return r
}

func warningFor(t twin, shape Shape, sliceControllerRuns bool) string {
	isLocal := t.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
	switch {
	case shape == Slices && slices.Contains(t.Spec.IPFamilies, corev1.IPv6Protocol):
		return "KCCM's slice controller knows only a VM's first address, and cannot keep the slices of a twin with IPv6"
	case shape == Selector && sliceControllerRuns && isLocal:
		return "it is Local and has a selector, for which KCCM's slice controller makes and deletes slices without end"
	default:
		return ""
	}
}
