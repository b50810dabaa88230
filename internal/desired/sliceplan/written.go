package sliceplan

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
)

// writtenSlices are a twin's slices by who they belong to.
type writtenSlices struct {
	own []*discoveryv1.EndpointSlice
	// adoptable are cloud-provider-kubevirt's, and kvfleet's own with edited labels.
	adoptable []*discoveryv1.EndpointSlice
	// selected are those that Kubernetes wrote for a selector.
	selected []*discoveryv1.EndpointSlice
	// mirrored are Kubernetes' copies of the Endpoints object that a selector left behind.
	mirrored []*discoveryv1.EndpointSlice
	foreign  []*discoveryv1.EndpointSlice
}

func slicesByManager(v desired.View) (written writtenSlices) {
	for _, slice := range v.Written {
		manager := slice.Labels[discoveryv1.LabelManagedBy]
		switch {
		case v.Manages(slice):
			written.own = append(written.own, slice)
		case manager == names.SelectorManager:
			written.selected = append(written.selected, slice)
		// Kubernetes copies a Service's labels to its Endpoints object, and from there to the mirror.
		case manager == names.MirrorManager && slice.Labels[names.ServiceNameLabel] != "":
			written.mirrored = append(written.mirrored, slice)
		case manager == names.KCCMSliceManager, manager == names.SliceManager, hasEditedLabels(v, slice):
			written.adoptable = append(written.adoptable, slice)
		default:
			written.foreign = append(written.foreign, slice)
		}
	}
	return written
}

// hasEditedLabels reports whether the slice is kvfleet's although its manager label no longer says so.
func hasEditedLabels(v desired.View, slice *discoveryv1.EndpointSlice) bool {
	namedByKvfleet := strings.HasPrefix(slice.Name, v.Twin.Name+"-ipv")
	if !namedByKvfleet && !FromSelector(slice) {
		return false
	}
	return slice.Labels[names.InstanceLabel] == v.Instance || slice.Labels[discoveryv1.LabelManagedBy] == ""
}

func (w writtenSlices) leftBySelector() []*discoveryv1.EndpointSlice {
	return slices.Concat(w.selected, w.mirrored)
}

func ofFamily(all []*discoveryv1.EndpointSlice, family corev1.IPFamily) (found []*discoveryv1.EndpointSlice) {
	for _, slice := range all {
		if corev1.IPFamily(slice.AddressType) == family {
			found = append(found, slice)
		}
	}
	return found
}
