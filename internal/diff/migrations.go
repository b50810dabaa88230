package diff

import (
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/names"
)

// PrecedesAnotherMigration reports whether the change only makes VMs ready that were held for their migrations,
// while the slice holds another VM for the same reason. No traffic is lost while such a change waits.
func (c Change) PrecedesAnotherMigration(written []*discoveryv1.EndpointSlice) bool {
	before := c.Before(written)
	if before == nil || !c.IsFinal() || heldForMigration(c.Slice).Len() == 0 {
		return false
	}
	ready := sets.New[string]()
	for j := range c.Slice.Endpoints {
		if e := sliceplan.ReadEndpoint(&c.Slice.Endpoints[j]); e.Ready() {
			ready.Insert(e.VM)
		}
	}
	migrated := heldForMigration(before).Intersection(ready)
	otherEndpoints := func(slice *discoveryv1.EndpointSlice) []discoveryv1.Endpoint {
		return slices.DeleteFunc(slices.Clone(slice.Endpoints), func(e discoveryv1.Endpoint) bool {
			return migrated.Has(sliceplan.ReadEndpoint(&e).VM)
		})
	}
	same := equality.Semantic.DeepEqual
	return migrated.Len() > 0 && same(before.Labels, c.Slice.Labels) && same(before.Ports, c.Slice.Ports) &&
		same(otherEndpoints(before), otherEndpoints(c.Slice))
}

func heldForMigration(slice *discoveryv1.EndpointSlice) sets.Set[string] {
	vms := sets.New[string]()
	for vm, cause := range sliceplan.StoredHolds(slice) {
		if cause.Reason == names.VMMigrating {
			vms.Insert(vm)
		}
	}
	return vms
}
