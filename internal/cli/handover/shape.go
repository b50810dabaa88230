// Package handover moves tenants between cloud-provider-kubevirt (KCCM) and kvfleet. This file is the
// pure part: the shape in which KCCM needs to find a tenant's twins.
package handover

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cli/addressbook"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// Shape says who names a twin's endpoints under KCCM.
type Shape string

// The shapes.
const (
	// Selector leaves them to Kubernetes.
	Selector Shape = "selector"
	// Slices leaves them to KCCM's own slice controller.
	Slices Shape = "slices"
	// Selectorless leaves them to a third controller, which has them already.
	Selectorless Shape = "selectorless"
)

// twin is a twin with its slices, of every manager.
type twin struct {
	*corev1.Service
	slices []*discoveryv1.EndpointSlice
}

func (t twin) managedBy(manager string) []*discoveryv1.EndpointSlice {
	return slices.DeleteFunc(slices.Clone(t.slices), func(s *discoveryv1.EndpointSlice) bool { return s.Labels[discoveryv1.LabelManagedBy] != manager })
}

// tenantTwins is what one tenant has in the infra cluster.
type tenantTwins struct {
	desired.Tenant
	twins  []twin
	parked []*corev1.Service
}

// isLocal also knows a Local Service whose twin was forced to Cluster: it has no selector.
func (h tenantTwins) isLocal(t twin) bool {
	return t.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal || h.Policy.Services.ForceClusterPolicy && len(t.Spec.Selector) == 0
}

// mayNeedSlices is true of Local twins, and of all where the policy fills Cluster twins too: a
// selector does not lead to VMs on a Multus network.
func (h tenantTwins) mayNeedSlices(t twin) bool {
	return h.isLocal(t) || h.Policy.Endpoints.Cluster == policy.ByNodes
}

// localShape is the shape that such twins had before the takeover. One that has its selector back
// tells that too, so a second run decides as the first did.
func (h tenantTwins) localShape() Shape {
	if slices.ContainsFunc(h.twins, func(t twin) bool {
		return t.Annotations[names.HadSelector] != "" || h.mayNeedSlices(t) && len(t.Spec.Selector) > 0
	}) {
		return Selector
	}
	return Slices
}

// shapeOf changes only twins that kvfleet fills. It never takes a selector away.
func (h tenantTwins) shapeOf(t twin, local Shape) Shape {
	ours, marked := len(t.managedBy(names.SliceManager)) > 0, t.Labels[names.InstanceLabel] != ""
	switch {
	case len(t.Spec.Selector) > 0:
		return Selector
	case !ours && len(t.managedBy(names.KCCMSliceManager)) > 0:
		return Slices
	// The slices of a twin whose selector was just taken away are that selector's, not a third party's.
	case !ours && (h.leavesToOthers(t) || len(t.slices) > 0 && t.Annotations[names.HadSelector] == ""):
		return Selectorless
	case !ours && !marked && h.isLocal(t): // KCCM keeps no slice for a Service with no pods
		return Slices
	case !ours && !marked:
		return Selectorless
	case h.mayNeedSlices(t):
		return local
	default:
		return Selector
	}
}

func (h tenantTwins) leavesToOthers(t twin) bool {
	if h.isLocal(t) {
		return h.Policy.Endpoints.Local == policy.External
	}
	return h.Policy.Endpoints.Cluster == policy.External
}

// movedBySelector returns the Services whose shared address would move if they got a selector.
func (h tenantTwins) movedBySelector(local Shape) (services []string) {
	for _, t := range h.twins {
		shares := func(other twin) bool { return model.ShareLocally(t.Service, other.Service) }
		if len(t.Spec.Selector) == 0 && h.shapeOf(t, local) == Selector && slices.ContainsFunc(h.twins, shares) {
			origin, _ := names.OriginOf(t.Service)
			services = append(services, origin.Service.String())
		}
	}
	return services
}

// write is one change: before to after, or a deletion if after is nil.
type write struct {
	what          string
	before, after client.Object
}

// next returns the writes that are safe now, in order, and the twins that must wait for their
// selector's endpoints. The marks go last of all, since they are what a second run goes by.
func (h tenantTwins) next(local Shape) (writes []write, waiting []string) {
	for _, t := range h.twins {
		ours := t.managedBy(names.SliceManager)
		switch shape := h.shapeOf(t, local); {
		// While kvfleet's slices are there, a selector may be from a run with the wrong settings.
		case shape == Selector && (len(t.Spec.Selector) == 0 || len(ours) > 0 && !maps.Equal(t.Spec.Selector, h.WorkerSelector())):
			selecting := t.DeepCopy()
			selecting.Spec.Selector = h.WorkerSelector()
			writes = append(writes, write{"add the selector to", t.Service, selecting})
		case shape == Selector && !t.selectorHasTakenOver():
			waiting = append(waiting, t.Name)
		case shape == Selector:
			for _, slice := range ours {
				writes = append(writes, write{"delete the slice", slice, nil})
			}
		case shape == Slices:
			for _, slice := range ours {
				writes = append(writes, write{"relabel the slice", slice, asKCCMs(slice)})
			}
		}
	}
	if len(writes)+len(waiting) > 0 {
		return writes, waiting
	}
	for _, t := range h.twins {
		if bare := t.DeepCopy(); strip(&bare.ObjectMeta) {
			writes = append(writes, write{"remove the mark from", t.Service, bare})
		}
	}
	return writes, nil
}

// selectorHasTakenOver reports whether kvfleet's slices can go with no family left without endpoints.
func (t twin) selectorHasTakenOver() bool {
	selected := t.managedBy(names.SelectorManager)
	return !slices.ContainsFunc(t.managedBy(names.SliceManager), func(ours *discoveryv1.EndpointSlice) bool {
		return fittest(ours) > model.Unready && !slices.ContainsFunc(selected, func(s *discoveryv1.EndpointSlice) bool {
			return s.AddressType == ours.AddressType && fittest(s) == model.Ready
		})
	})
}

func fittest(slice *discoveryv1.EndpointSlice) (health model.Health) {
	for _, e := range slice.Endpoints {
		health = max(health, model.HealthOf(e.Conditions))
	}
	return health
}

// asKCCMs keeps the endpoints. KCCM panics when it replaces a slice that the twin owns, which it does
// when it recognises none of the entries: those with a targetRef, or whose pods moved before it
// started. So both go. It deletes a twin's slices itself.
func asKCCMs(slice *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
	slice = slice.DeepCopy()
	strip(&slice.ObjectMeta)
	slice.Labels[discoveryv1.LabelManagedBy], slice.OwnerReferences = names.KCCMSliceManager, nil
	for i := range slice.Endpoints {
		slice.Endpoints[i].TargetRef = nil
	}
	return slice
}

// strip removes kvfleet's labels and annotations, and reports whether there were any.
func strip(meta *metav1.ObjectMeta) bool {
	before, ours := len(meta.Labels)+len(meta.Annotations), func(key, _ string) bool { return strings.HasPrefix(key, names.Prefix) }
	maps.DeleteFunc(meta.Labels, ours)
	maps.DeleteFunc(meta.Annotations, ours)
	return len(meta.Labels)+len(meta.Annotations) < before
}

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

// result is the same before, during and after the writes, but for Lost. asked is the operator's choice, or empty.
func (h tenantTwins) result(asked Shape) Result {
	local := cmp.Or(asked, h.localShape())
	r := Result{Tenant: h.ID.String(), Namespace: h.InfraID().Namespace, ClusterName: h.ID.Name, EnableEPSController: asked == Slices, Twins: []Shaped{}, Warnings: []string{}}
	r.Lost = h.losses()
	if local == Slices && h.Policy.Endpoints.Cluster == policy.ByNodes { // only both make KCCM fill Cluster twins
		r.EnableEPSController, r.Selectorless = true, true
	}
	for _, t := range h.twins {
		origin, _ := names.OriginOf(t.Service)
		shape := h.shapeOf(t, local)
		r.Twins = append(r.Twins, Shaped{Service: origin.Service.String(), Twin: t.Name, Shape: shape})
		r.EnableEPSController = r.EnableEPSController || shape == Slices
		r.Selectorless = r.Selectorless || shape == Selectorless
	}
	for i, t := range h.twins {
		warn := func(message string) { r.Warnings = append(r.Warnings, r.Twins[i].Service+": "+message) }
		switch shape := r.Twins[i].Shape; {
		case shape == Slices && slices.Contains(t.Spec.IPFamilies, corev1.IPv6Protocol):
			warn("KCCM's slice controller knows only a VM's first address, and cannot keep the slices of a twin with IPv6")
		case shape == Selector && r.EnableEPSController && t.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal:
			warn("it is Local and has a selector, for which KCCM's slice controller makes and deletes slices without end")
		}
	}
	slices.SortFunc(r.Twins, func(a, b Shaped) int { return cmp.Compare(a.Service, b.Service) })
	return r
}
