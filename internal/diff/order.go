package diff

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/names"
)

// Data planes mishandle a Service's second slice. Cilium drops an address that leaves one slice, even if another
// slice lists it, until that other slice is written. kube-vip keeps only the slice that was written last. Calico
// and Kube-OVN miss the deletion of a slice.
//
// So a slice is emptied before it is deleted, and the slices that stay are written after each such write. To that
// end they first get an annotation with the number of writes that are still to come. Each of those writes changes
// the number, which makes the next round write the slice again, even if kvfleet has restarted in between.

// revision is a slice that stays, as it is written and as it should be.
type revision struct {
	written, next *discoveryv1.EndpointSlice
	// changed says that the endpoints differ.
	changed bool
}

func inSafeOrder(kept []revision, removed []*discoveryv1.EndpointSlice) (changes []Change) {
	removals, pending := removalsOf(removed)
	receivers, givers := passingAddresses(kept, removed)
	pending += givers

	writtenAgain := func(r revision) bool {
		return receivers.Has(r.next.Name) || r.written.Annotations[names.PendingWritesAnnotation] != ""
	}
	if pending > 0 && !slices.ContainsFunc(kept, writtenAgain) {
		// No slice receives an address, but kube-vip keeps the slice written last, so pick one with endpoints.
		if i := slices.IndexFunc(kept, func(r revision) bool { return len(r.next.Endpoints) > 0 }); i >= 0 {
			receivers.Insert(kept[i].next.Name)
		}
	}

	var others []Change
	for _, r := range kept {
		if writtenAgain(r) {
			setPendingWrites(r.next, pending)
			changes = append(changes, r.changes()...)
		} else {
			others = append(others, r.changes()...)
		}
	}
	return slices.Concat(changes, others, removals)
}

// removalsOf returns the next write for each slice that is to go, and the number of writes until all are gone.
func removalsOf(removed []*discoveryv1.EndpointSlice) (changes []Change, pending int) {
	for _, slice := range removed {
		switch {
		case len(slice.Endpoints) > 0 || sliceplan.FromSelector(slice):
			emptied := new(*slice)
			if sliceplan.FromSelector(slice) {
				emptied = returnToSelector(slice)
			}
			emptied.Endpoints = nil
			changes = append(changes, Change{Verb: Update, Slice: emptied, Empties: true})
			pending += 2
		case slice.DeletionTimestamp == nil:
			changes = append(changes, Change{Verb: Delete, Slice: slice})
			pending++
		}
	}
	return changes, pending
}

// passingAddresses finds the addresses that leave one slice while another has them. It returns the names of the
// slices that have them afterwards, and the number of slices that stay and give one up.
func passingAddresses(kept []revision, removed []*discoveryv1.EndpointSlice) (receivers sets.Set[string], givers int) {
	receivers = sets.New[string]()
	if len(kept)+len(removed) < 2 {
		return receivers, 0
	}
	holders := map[string][]string{}
	for _, r := range kept {
		for _, address := range addressesOf(r.next) {
			holders[address] = append(holders[address], r.next.Name)
		}
	}
	gives := func(slice *discoveryv1.EndpointSlice) (found bool) {
		for _, address := range addressesOf(slice) {
			if len(holders[address]) > 0 && !slices.Contains(holders[address], slice.Name) {
				receivers.Insert(holders[address]...)
				found = true
			}
		}
		return found
	}
	for _, r := range kept {
		if r.changed && gives(r.written) {
			givers++
		}
	}
	for _, slice := range removed {
		gives(slice)
	}
	return receivers, givers
}

func addressesOf(slice *discoveryv1.EndpointSlice) []string {
	addresses := make([]string, 0, len(slice.Endpoints))
	for _, e := range slice.Endpoints {
		addresses = append(addresses, e.Addresses...)
	}
	return addresses
}

func setPendingWrites(slice *discoveryv1.EndpointSlice, pending int) {
	value := ""
	if pending > 0 {
		value = strconv.Itoa(pending)
	}
	annotations := map[string]string{}
	maps.Copy(annotations, slice.Annotations)
	desired.SetOrDelete(annotations, names.PendingWritesAnnotation, value)
	slice.Annotations = annotations
}

// changes returns the write that the slice needs, if it needs one.
func (r revision) changes() []Change {
	sameMetadata := maps.Equal(r.written.Labels, r.next.Labels) &&
		maps.Equal(r.written.Annotations, r.next.Annotations) &&
		reflect.DeepEqual(r.written.OwnerReferences, r.next.OwnerReferences)
	switch {
	case r.written.ResourceVersion == "":
		return []Change{{Verb: Create, Slice: r.next}}
	case r.changed || !sameMetadata || !reflect.DeepEqual(r.written.Ports, r.next.Ports):
		return []Change{{Verb: Update, Slice: r.next}}
	default:
		return nil
	}
}

// returnToSelector returns a copy of a slice that was taken over, with Kubernetes' controller as its manager.
func returnToSelector(slice *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
	returned := new(*slice)
	returned.Labels = map[string]string{}
	maps.Copy(returned.Labels, slice.Labels)
	returned.Labels[discoveryv1.LabelManagedBy] = names.SelectorManager
	returned.Annotations = maps.Clone(slice.Annotations)
	isKvfleets := func(key, _ string) bool { return strings.HasPrefix(key, names.Prefix) }
	maps.DeleteFunc(returned.Labels, isKvfleets)
	maps.DeleteFunc(returned.Annotations, isKvfleets)
	return returned
}
