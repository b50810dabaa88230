package servicestatus

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/text"
)

// maxLeftOut bounds what is kept and published for one Service.
const maxLeftOut = 25

// Details is the part of a Status that is for the operator, who may have no way into the tenant.
type Details struct {
	// Twin is the name of the Service's twin, whether or not that exists.
	Twin        string
	HasReadyPod bool
	// LeftOut has the skips that need attention first. Omitted counts those past the limit.
	LeftOut []sliceplan.Skip
	Omitted int
}

func detailsOf(v desired.View, endpoints sliceplan.Plan) Details {
	d := Details{Twin: v.Service.Twin}
	if v.HasTwin() {
		d.Twin = v.Twin.Name
	}
	d.HasReadyPod = hasReadyPod(v)
	var skips []sliceplan.Skip
	for _, family := range endpoints.Families {
		skips = append(skips, family.Skips...)
	}
	slices.SortFunc(skips, func(a, b sliceplan.Skip) int {
		return cmp.Or(
			desired.TrueFirst(!a.Routine(), !b.Routine()),
			cmp.Compare(a.Node, b.Node), cmp.Compare(a.VM, b.VM), cmp.Compare(a.Message, b.Message),
		)
	})
	skips = slices.Compact(skips) // both families skip an unready Node
	for _, skip := range skips[:min(len(skips), maxLeftOut)] {
		if vmi := v.VMIOf(skip.Node); skip.VM == "" && skip.Node != "" && vmi != nil {
			skip.VM = vmi.Key.Name
		}
		skip.Node = text.Plain(skip.Node, validation.DNS1123SubdomainMaxLength)
		d.LeftOut = append(d.LeftOut, skip)
	}
	d.Omitted = len(skips) - len(d.LeftOut)
	return d
}
