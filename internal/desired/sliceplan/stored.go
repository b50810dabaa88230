package sliceplan

import (
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
)

// UnderStoredSettings is for a tenant whose policy is invalid. It returns the view with the VM labels, network
// and ranges that the twin's slices were written under, so that they go on following the same VMs.
func UnderStoredSettings(v desired.View) desired.View {
	for _, slice := range v.Written {
		if v.Manages(slice) {
			former, _ := under(v, slice.Annotations[names.VMsAnnotation]) // it is v if they cannot be read
			return former
		}
	}
	return v
}
