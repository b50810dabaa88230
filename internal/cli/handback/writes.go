package handback

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// write is one change to an object. before is nil for a creation, and after is nil for a deletion.
type write struct {
	what          string
	before, after client.Object
}

// round is what can be done now, as far as the objects have been read.
type round struct {
	// writes has the writes of each twin. They must be made in order, and none after one that failed.
	writes [][]write
	// waiting are the twins whose selector has no endpoints yet.
	waiting []string
}

func (r round) done() bool { return len(r.writes)+len(r.waiting) == 0 }

// nextRound removes the marks last of all, since a second run decides by them.
func (h tenantTwins) nextRound() (next round) {
	for _, t := range h.twins {
		writes, waiting := h.writesFor(t)
		if len(writes) > 0 {
			next.writes = append(next.writes, writes)
		}
		if waiting {
			next.waiting = append(next.waiting, t.Name)
		}
	}
	if !next.done() {
		return next
	}
	for _, t := range h.twins {
		unmarked := t.DeepCopy()
		if removeOwnKeys(&unmarked.ObjectMeta) {
			next.writes = append(next.writes, []write{{"remove the mark from", t.Service, unmarked}})
		}
	}
	return next
}

// writesFor brings the twin and its slices into shape first, and then its Endpoints object.
func (h tenantTwins) writesFor(t twin) (writes []write, waiting bool) {
	switch h.shapeOf(t) {
	case Selector:
		writes, waiting = h.toSelector(t)
	case Slices:
		for _, slice := range t.managedBy(names.SliceManager) {
			writes = append(writes, write{"relabel the slice", slice, inKCCMShape(slice)})
		}
	case Selectorless:
	}
	if len(writes) > 0 || waiting {
		return writes, waiting
	}
	return releaseEndpointsObject(t), false
}

// toSelector adds the selector, and then passes the endpoints to Kubernetes as the controller would: in
// an order that no data plane mishandles.
func (h tenantTwins) toSelector(t twin) (writes []write, waiting bool) {
	hasOwnSlices := len(t.managedBy(names.SliceManager)) > 0
	// While kvfleet's slices are there, a selector may come from a run with the wrong settings.
	mayBeWrong := hasOwnSlices && !maps.Equal(t.Spec.Selector, h.WorkerSelector())
	if !t.hasSelector() || mayBeWrong {
		selecting := t.DeepCopy()
		selecting.Spec.Selector = h.WorkerSelector()
		return []write{{"add the selector to", t.Service, selecting}}, false
	}
	if len(t.managedBy(names.SelectorManager)) > 0 && !t.selectorServesEveryFamily() {
		return nil, true
	}
	view := desired.View{Tenant: h.Tenant, Twin: t.Service, Written: t.slices, Now: h.now}
	emptied := 0
	for _, change := range diff.Slices(view, sliceplan.ToSelector(view)) {
		writes = append(writes, t.sliceWrite(change))
		if change.Empties {
			emptied++
		}
	}
	if emptied > 0 {
		writes = append(writes, writeAgain(writes, emptied)...)
	}
	return writes, len(writes) == 0 && hasOwnSlices
}

// writeAgain returns the writes to the slices that stay, with which the twin's next round would begin. Cilium has
// no backends from the emptying of a slice until then, so they must not wait for the writes of all other twins.
func writeAgain(earlier []write, emptied int) (again []write) {
	for _, w := range earlier {
		slice, isWritten := w.after.(*discoveryv1.EndpointSlice)
		if !isWritten || len(slice.Endpoints) == 0 {
			continue
		}
		pending, err := strconv.Atoi(slice.Annotations[names.PendingWritesAnnotation])
		if err != nil {
			continue
		}
		next := slice.DeepCopy()
		next.Annotations[names.PendingWritesAnnotation] = strconv.Itoa(pending - emptied)
		again = append(again, write{"update the slice", slice, next})
	}
	return again
}

func (t twin) sliceWrite(change diff.Change) write {
	slice := change.Slice.DeepCopy()
	switch change.Verb {
	case diff.Create:
		return write{"create the slice", nil, slice}
	case diff.Delete:
		return write{"delete the slice", slice, nil}
	default:
		i := slices.IndexFunc(t.slices, func(s *discoveryv1.EndpointSlice) bool { return s.Name == slice.Name })
		return write{"update the slice", t.slices[i], slice}
	}
}

// selectorServesEveryFamily reports whether kvfleet's slices can go with no family left without endpoints.
func (t twin) selectorServesEveryFamily() bool {
	ready := map[discoveryv1.AddressType]bool{}
	for _, slice := range t.managedBy(names.SelectorManager) {
		ready[slice.AddressType] = ready[slice.AddressType] || bestHealth(slice) == model.Ready
	}
	for _, slice := range t.managedBy(names.SliceManager) {
		if bestHealth(slice) > model.Unready && !ready[slice.AddressType] {
			return false
		}
	}
	return true
}

func bestHealth(slice *discoveryv1.EndpointSlice) (health model.Health) {
	for _, e := range slice.Endpoints {
		health = max(health, model.HealthOf(e.Conditions))
	}
	return health
}

// inKCCMShape keeps the endpoints, and removes the owner and each targetRef. KCCM replaces a slice in which
// it recognises no entry: one with a targetRef, or whose pod moved before KCCM started. If the twin owns
// that slice, KCCM panics. It deletes a twin's slices itself, so they need no owner.
func inKCCMShape(slice *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
	slice = slice.DeepCopy()
	removeOwnKeys(&slice.ObjectMeta)
	slice.Labels[discoveryv1.LabelManagedBy], slice.OwnerReferences = names.KCCMSliceManager, nil
	for i := range slice.Endpoints {
		slice.Endpoints[i].TargetRef = nil
	}
	return slice
}

// releaseEndpointsObject deals with the Endpoints object that kvfleet kept. For a selector Kubernetes keeps
// it from now on. Otherwise nobody would, and older data planes would follow it to VMs that have moved.
func releaseEndpointsObject(t twin) []write {
	if t.endpoints == nil || t.endpoints.Labels[names.EndpointsManagerLabel] != names.SliceManager {
		return nil
	}
	if !t.hasSelector() {
		return []write{{"delete the Endpoints object", t.endpoints, nil}}
	}
	released := t.endpoints.DeepCopy()
	removeOwnKeys(&released.ObjectMeta)
	delete(released.Labels, discoveryv1.LabelSkipMirror)
	delete(released.Labels, names.EndpointsManagerLabel)
	return []write{{"relabel the Endpoints object", t.endpoints, released}}
}

// removeOwnKeys removes kvfleet's labels and annotations, and reports whether there were any.
func removeOwnKeys(meta *metav1.ObjectMeta) bool {
	before := len(meta.Labels) + len(meta.Annotations)
	isOwn := func(key, _ string) bool { return strings.HasPrefix(key, names.Prefix) }
	maps.DeleteFunc(meta.Labels, isOwn)
	maps.DeleteFunc(meta.Annotations, isOwn)
	return len(meta.Labels)+len(meta.Annotations) < before
}
