// Package diff turns a plan and what is written into the fewest writes that close the gap.
package diff

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/names"
)

// MaxEndpoints is the most that one slice holds.
const MaxEndpoints = 100

const vmiKind = "VirtualMachineInstance"

// Verb is the kind of a write.
type Verb string

// The writes that a slice may need.
const (
	Create Verb = "create"
	Update Verb = "update"
	Delete Verb = "delete"
)

// Change is one write. Its slice shares memory with the cache and must not be changed.
type Change struct {
	Verb  Verb
	Slice *discoveryv1.EndpointSlice
}

// Slices returns the writes that carry out plan. They must be made in order, and none after one that
// failed: endpoints are added before others are taken away, so the twin is never left without.
func Slices(v desired.View, plan sliceplan.Plan) []Change {
	var drafts []*draft
	for _, family := range plan.Families {
		drafts = append(drafts, distribute(v, plan.Editable, family)...)
	}
	slices.SortStableFunc(drafts, func(a, b *draft) int { return cmp.Compare(b.gained, a.gained) })

	var changes, emptied []Change
	for _, d := range drafts {
		switch slice := d.slice(v, plan.Ports); {
		case d.surplus:
			emptied = append(emptied, Change{Delete, d.written})
		case d.written.ResourceVersion == "":
			changes = append(changes, Change{Create, slice})
		case d.changed || !sameFrame(slice, d.written):
			changes = append(changes, Change{Update, slice})
		}
	}
	changes = append(changes, emptied...)
	for _, slice := range plan.Editable {
		if !slices.ContainsFunc(plan.Families, func(f sliceplan.FamilyPlan) bool { return f.Family == corev1.IPFamily(slice.AddressType) }) {
			changes = append(changes, Change{Delete, slice})
		}
	}
	for _, slice := range plan.Obsolete {
		changes = append(changes, Change{Delete, slice})
	}
	return changes
}

// draft is the next state of one slice.
type draft struct {
	written   *discoveryv1.EndpointSlice
	endpoints []discoveryv1.Endpoint
	family    sliceplan.FamilyPlan
	changed   bool
	// gained counts the endpoints that the write adds or makes ready.
	gained int
	// surplus says that the slice is empty, and not its family's last.
	surplus bool
}

// distribute leaves each endpoint in the slice that it is in, and puts new ones where a write is
// due anyway. A family always keeps one slice, so that its next endpoint is an update.
func distribute(v desired.View, editable []*discoveryv1.EndpointSlice, family sliceplan.FamilyPlan) (drafts []*draft) {
	unplaced := make(map[string]sliceplan.Endpoint, len(family.Endpoints))
	vmAt := make(map[netip.Addr]string, len(family.Endpoints))
	for _, e := range family.Endpoints {
		unplaced[e.VM], vmAt[e.Address] = e, e.VM
	}
	for _, slice := range editable {
		if corev1.IPFamily(slice.AddressType) == family.Family {
			drafts = append(drafts, retain(slice, unplaced, vmAt))
		}
	}
	if len(drafts) == 0 {
		drafts = append(drafts, newDraft(v, family.Family, nil))
	}
	for _, e := range family.Endpoints {
		if _, isNew := unplaced[e.VM]; !isNew {
			continue
		}
		i := slices.IndexFunc(drafts, func(d *draft) bool { return d.changed && d.hasRoom() })
		if i < 0 {
			i = slices.IndexFunc(drafts, (*draft).hasRoom)
		}
		if i < 0 {
			i, drafts = len(drafts), append(drafts, newDraft(v, family.Family, drafts))
		}
		drafts[i].endpoints = append(drafts[i].endpoints, render(e, v.Twin.Namespace))
		drafts[i].changed = true
		if !e.Held {
			drafts[i].gained++
		}
	}
	kept := max(0, slices.IndexFunc(drafts, func(d *draft) bool { return len(d.endpoints) > 0 }))
	for i, d := range drafts {
		d.family, d.surplus = family, len(d.endpoints) == 0 && i != kept
	}
	return drafts
}

// retain keeps the slice's entries that are still wanted, and takes them out of unplaced. An entry
// with no targetRef, as cloud-provider-kubevirt writes them, is recognised by its address.
func retain(slice *discoveryv1.EndpointSlice, unplaced map[string]sliceplan.Endpoint, vmAt map[netip.Addr]string) *draft {
	d := &draft{written: slice, endpoints: make([]discoveryv1.Endpoint, 0, len(slice.Endpoints)+1)}
	for i := range slice.Endpoints {
		entry := &slice.Endpoints[i]
		read := sliceplan.ReadEndpoint(entry)
		want, wanted := unplaced[cmp.Or(read.VM, vmAt[read.Address])]
		if !wanted || !d.hasRoom() {
			d.changed = true
			continue
		}
		delete(unplaced, want.VM)
		if read == want && spelledOut(entry, want, slice.Namespace) {
			d.endpoints = append(d.endpoints, *entry)
			continue
		}
		d.endpoints, d.changed = append(d.endpoints, render(want, slice.Namespace)), true
		if !read.Ready() && want.Ready() {
			d.gained++
		}
	}
	return d
}

// newDraft takes the lowest free name, so that a create that is retried makes no second slice.
func newDraft(v desired.View, family corev1.IPFamily, siblings []*draft) *draft {
	for n := 0; ; n++ {
		name := fmt.Sprintf("%s-%s-%d", v.Twin.Name, strings.ToLower(string(family)), n)
		if !slices.ContainsFunc(v.Written, func(s *discoveryv1.EndpointSlice) bool { return s.Name == name }) &&
			!slices.ContainsFunc(siblings, func(d *draft) bool { return d.written.Name == name }) {
			return &draft{changed: true, written: &discoveryv1.EndpointSlice{
				ObjectMeta:  metav1.ObjectMeta{Namespace: v.Twin.Namespace, Name: name},
				AddressType: discoveryv1.AddressType(family),
			}}
		}
	}
}

func (d *draft) hasRoom() bool { return len(d.endpoints) < MaxEndpoints }

func (d *draft) slice(v desired.View, ports []discoveryv1.EndpointPort) *discoveryv1.EndpointSlice {
	slice := *d.written
	slice.Endpoints = d.endpoints
	if ports != nil {
		slice.Ports = ports
	}
	d.family.Annotate(&slice)
	origin, _ := names.OriginOf(v.Twin)
	slice.Labels = map[string]string{}
	maps.Copy(slice.Labels, d.written.Labels)
	maps.Copy(slice.Labels, origin.Labels(v.Instance))
	slice.Labels[discoveryv1.LabelServiceName] = v.Twin.Name
	slice.Labels[discoveryv1.LabelManagedBy] = names.SliceManager
	delete(slice.Labels, corev1.IsHeadlessService) // kube-proxy ignores a slice that has it
	slice.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(v.Twin, corev1.SchemeGroupVersion.WithKind("Service"))}
	return &slice
}

// sameFrame compares all but the endpoints.
func sameFrame(a, b *discoveryv1.EndpointSlice) bool {
	return maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations) &&
		reflect.DeepEqual(a.OwnerReferences, b.OwnerReferences) && reflect.DeepEqual(a.Ports, b.Ports)
}

// spelledOut reports whether an entry is as render writes it, in all that ReadEndpoint does not read.
func spelledOut(e *discoveryv1.Endpoint, want sliceplan.Endpoint, namespace string) bool {
	c := e.Conditions
	return len(e.Addresses) == 1 && e.Hints == nil && e.TargetRef.Kind == vmiKind && e.TargetRef.Namespace == namespace &&
		c.Ready != nil && c.Serving != nil && c.Terminating != nil && *c.Serving != want.Held && *c.Terminating == want.Draining
}

func render(e sliceplan.Endpoint, namespace string) discoveryv1.Endpoint {
	return discoveryv1.Endpoint{
		Addresses:  []string{e.Address.String()},
		NodeName:   new(e.Host),
		Conditions: discoveryv1.EndpointConditions{Ready: new(e.Ready()), Serving: new(!e.Held), Terminating: new(e.Draining)},
		TargetRef:  &corev1.ObjectReference{APIVersion: "kubevirt.io/v1", Kind: vmiKind, Namespace: namespace, Name: e.VM, UID: e.UID},
	}
}
