package diff

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
)

// Transition is how the commands and the log show a difference.
func (d Difference) Transition() string {
	return cmp.Or(d.Written, "<none>") + " -> " + cmp.Or(d.Wanted, "<none>")
}

// OfTwin describes a write of a twin. written is nil for a new one.
func OfTwin(written, wanted *corev1.Service) []Difference {
	if written == nil {
		return Compare("Service/"+wanted.Name, nil, twinFields(wanted))
	}
	return Compare("Service/"+wanted.Name, twinFields(written), twinFields(wanted))
}

// Differences describes a write of one of the written slices, or of a new one.
func (c Change) Differences(written []*discoveryv1.EndpointSlice) []Difference {
	return sliceChanges(written, c)
}

// OfStatus describes a write of a tenant Service's status.
func OfStatus(name string, written, wanted corev1.ServiceStatus) []Difference {
	fields := func(status corev1.ServiceStatus) Fields {
		f := Fields{"address": strings.Join(desired.Addresses(status.LoadBalancer.Ingress), ", ")}
		for _, c := range status.Conditions {
			f["condition "+c.Type] = c.Reason + " (" + c.Message + ")"
		}
		return f
	}
	return Compare("Service/"+name, fields(written), fields(wanted))
}

// OfFinalizer describes putting kvfleet's finalizer on a tenant Service, or lifting it.
func OfFinalizer(name string, wanted bool) []Difference {
	d := Difference{Object: "Service/" + name, Field: "finalizer", Written: names.Finalizer}
	if wanted {
		d.Written, d.Wanted = "", names.Finalizer
	}
	return []Difference{d}
}
