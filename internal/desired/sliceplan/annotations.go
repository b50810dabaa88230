package sliceplan

import (
	"hash/maphash"
	"iter"
	"maps"
	"slices"
	"strings"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
)

// annotations are what a family's slices record beside their endpoints, so that it outlives a restart of kvfleet.
type annotations struct {
	// held, warming and silent are by VM. Each slice has the entries of its own VMs.
	held, warming, silent map[string]string
	// boots has the VMI in which each boot ran. In a plan it is nil if each slice is to keep its entries.
	boots map[string]string
	// bootOfVM says to which endpoint an entry of boots belongs. It is not stored.
	bootOfVM map[string]string
	// settings are those that the endpoints were chosen under.
	settings     string
	selectorSeen string
}

// read adds the entries that one slice records.
func (a *annotations) read(slice *discoveryv1.EndpointSlice) {
	add := func(into *map[string]string, annotation string) {
		for key, value := range entriesOf(slice, annotation) {
			put(into, key, value)
		}
	}
	add(&a.held, names.HeldAnnotation)
	add(&a.warming, names.WarmingAnnotation)
	add(&a.silent, names.SilentAnnotation)
	add(&a.boots, names.BootsAnnotation)
}

// Annotate sets kvfleet's annotations on a slice of the family, which must have its endpoints.
func (p FamilyPlan) Annotate(slice *discoveryv1.EndpointSlice) {
	a, wanted := &p.annotations, map[string]string{}
	maps.Copy(wanted, slice.Annotations)
	desired.SetOrDelete(wanted, names.HeldAnnotation, listByVM(a.held, slice))
	desired.SetOrDelete(wanted, names.WarmingAnnotation, listByVM(a.warming, slice))
	desired.SetOrDelete(wanted, names.SilentAnnotation, listByVM(a.silent, slice))
	desired.SetOrDelete(wanted, names.VMsAnnotation, a.settings)
	desired.SetOrDelete(wanted, names.SelectorSeenAnnotation, a.selectorSeen)
	if a.boots != nil {
		desired.SetOrDelete(wanted, names.BootsAnnotation, a.listBoots(slice))
	}
	if !maps.Equal(wanted, slice.Annotations) {
		slice.Annotations = wanted
	}
}

func listByVM(values map[string]string, slice *discoveryv1.EndpointSlice) string {
	var listed []string
	for _, e := range slice.Endpoints {
		if value, found := values[e.TargetRef.Name]; found {
			listed = append(listed, e.TargetRef.Name+"="+value)
		}
	}
	return strings.Join(listed, ",")
}

// listBoots lists the boots of the slice's endpoints, and those in its annotation that are still wanted although
// their VM is no endpoint at the moment.
func (a *annotations) listBoots(slice *discoveryv1.EndpointSlice) string {
	boots := make(map[string]bool, len(slice.Endpoints))
	for boot := range entriesOf(slice, names.BootsAnnotation) {
		boots[boot] = true
	}
	for _, boot := range a.bootOfVM {
		delete(boots, boot)
	}
	for _, e := range slice.Endpoints {
		boots[a.bootOfVM[e.TargetRef.Name]] = true
	}
	listed := make([]string, 0, len(boots))
	for boot := range boots {
		if vmi := a.boots[boot]; vmi != "" {
			listed = append(listed, boot+"="+vmi)
		}
	}
	slices.Sort(listed)
	return strings.Join(listed, ",")
}

// digest leaves out the times, which differ each time that an undone write is repeated.
func (a *annotations) digest() uint64 {
	sum := maphash.String(digestSeed, a.settings)
	for _, entries := range []map[string]string{a.held, a.silent, a.boots} {
		for key, value := range entries {
			sum += maphash.Comparable(digestSeed, [...]string{key, value})
		}
	}
	return sum
}

// entriesOf reads an annotation of the form KEY=VALUE,KEY=VALUE.
func entriesOf(slice *discoveryv1.EndpointSlice, annotation string) iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for entry := range strings.SplitSeq(slice.Annotations[annotation], ",") {
			key, value, found := strings.Cut(entry, "=")
			if found && !yield(key, value) {
				return
			}
		}
	}
}

// put makes the map at its first entry, since most stay empty.
func put(into *map[string]string, key, value string) {
	if *into == nil {
		*into = map[string]string{}
	}
	(*into)[key] = value
}
