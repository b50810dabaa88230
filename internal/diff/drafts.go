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

// draft is the next state of one slice.
type draft struct {
	written   *discoveryv1.EndpointSlice
	endpoints []discoveryv1.Endpoint
	family    *sliceplan.FamilyPlan
	// portGroup is that of all its endpoints. An empty slice can take an endpoint of any group.
	portGroup int
	changed   bool
	// gained counts the endpoints that the write adds or makes ready.
	gained int
	// surplus says that the slice is empty, and not its family's last.
	surplus bool
}

// unplaced are the planned endpoints that no draft has yet.
type unplaced struct {
	byVM map[string]sliceplan.Endpoint
	vmAt map[netip.Addr]string
}

// find recognises an entry by its VM, or by its address if another manager wrote it.
func (u unplaced) find(read sliceplan.Endpoint) (want sliceplan.Endpoint, found bool) {
	want, found = u.byVM[cmp.Or(read.VM, u.vmAt[read.Address])]
	return want, found
}

// distribute leaves each endpoint in the slice that it is in, and puts new ones where a write is
// due anyway. A family always keeps one slice, so that its next endpoint is an update.
func distribute(v desired.View, editable []*discoveryv1.EndpointSlice, family sliceplan.FamilyPlan) (drafts []*draft) {
	rest := unplaced{
		byVM: make(map[string]sliceplan.Endpoint, len(family.Endpoints)),
		vmAt: make(map[netip.Addr]string, len(family.Endpoints)),
	}
	for _, e := range family.Endpoints {
		rest.byVM[e.VM], rest.vmAt[e.Address] = e, e.VM
	}
	for _, slice := range editable {
		if corev1.IPFamily(slice.AddressType) == family.Family {
			drafts = append(drafts, retain(slice, &family, rest))
		}
	}
	if len(drafts) == 0 {
		drafts = append(drafts, newDraft(v, &family, nil))
	}
	for _, e := range family.Endpoints {
		if _, isNew := rest.byVM[e.VM]; !isNew {
			continue
		}
		i := slices.IndexFunc(drafts, func(d *draft) bool { return d.changed && d.canTake(e) })
		if i < 0 {
			i = slices.IndexFunc(drafts, func(d *draft) bool { return d.canTake(e) })
		}
		if i < 0 {
			i = len(drafts)
			drafts = append(drafts, newDraft(v, &family, drafts))
		}
		drafts[i].add(e)
	}
	survivor := max(0, slices.IndexFunc(drafts, func(d *draft) bool { return len(d.endpoints) > 0 }))
	for i, d := range drafts {
		d.surplus = len(d.endpoints) == 0 && i != survivor
	}
	return drafts
}

// retain keeps the slice's entries that are still wanted, and takes them out of rest.
func retain(slice *discoveryv1.EndpointSlice, family *sliceplan.FamilyPlan, rest unplaced) *draft {
	d := &draft{
		written:   slice,
		family:    family,
		portGroup: portGroupOf(slice, family, rest),
		endpoints: make([]discoveryv1.Endpoint, 0, len(slice.Endpoints)+1),
	}
	for i := range slice.Endpoints {
		entry := &slice.Endpoints[i]
		read := sliceplan.ReadEndpoint(entry)
		read.PortGroup = d.portGroup
		want, wanted := rest.find(read)
		if !wanted || want.PortGroup != d.portGroup || len(d.endpoints) == MaxEndpoints {
			d.changed = true
			continue
		}
		delete(rest.byVM, want.VM)
		if read == want && spelledOut(entry, want, slice.Namespace) {
			d.endpoints = append(d.endpoints, *entry)
			continue
		}
		d.endpoints = append(d.endpoints, render(want, slice.Namespace))
		d.changed = true
		if !read.Ready() && want.Ready() {
			d.gained++
		}
	}
	return d
}

// portGroupOf keeps a slice's ports while one of its VMs still has them. Otherwise the slice takes the ports that
// most of its VMs have, so that a change of the Service's ports moves no endpoint.
func portGroupOf(slice *discoveryv1.EndpointSlice, family *sliceplan.FamilyPlan, rest unplaced) int {
	if len(family.PortGroups) == 1 {
		return 0
	}
	counts := make([]int, len(family.PortGroups))
	for i := range slice.Endpoints {
		if want, wanted := rest.find(sliceplan.ReadEndpoint(&slice.Endpoints[i])); wanted {
			counts[want.PortGroup]++
		}
	}
	for group, ports := range family.PortGroups {
		if counts[group] > 0 && reflect.DeepEqual(ports, slice.Ports) {
			return group
		}
	}
	return slices.Index(counts, slices.Max(counts))
}

// newDraft takes the lowest free name, so that a create that is retried makes no second slice.
func newDraft(v desired.View, family *sliceplan.FamilyPlan, siblings []*draft) *draft {
	for n := 0; ; n++ {
		name := fmt.Sprintf("%s-%s-%d", v.Twin.Name, strings.ToLower(string(family.Family)), n)
		isWritten := slices.ContainsFunc(v.Written, func(s *discoveryv1.EndpointSlice) bool { return s.Name == name })
		isDrafted := slices.ContainsFunc(siblings, func(d *draft) bool { return d.written.Name == name })
		if !isWritten && !isDrafted {
			return &draft{changed: true, family: family, written: &discoveryv1.EndpointSlice{
				ObjectMeta:  metav1.ObjectMeta{Namespace: v.Twin.Namespace, Name: name},
				AddressType: discoveryv1.AddressType(family.Family),
			}}
		}
	}
}

func (d *draft) canTake(e sliceplan.Endpoint) bool {
	if len(d.endpoints) == 0 {
		return true
	}
	return d.portGroup == e.PortGroup && len(d.endpoints) < MaxEndpoints
}

func (d *draft) add(e sliceplan.Endpoint) {
	d.endpoints = append(d.endpoints, render(e, d.written.Namespace))
	d.portGroup, d.changed = e.PortGroup, true
	if !e.Held {
		d.gained++
	}
}

// render returns the whole slice.
func (d *draft) render(v desired.View) *discoveryv1.EndpointSlice {
	slice := *d.written
	slice.Endpoints, slice.Ports = d.endpoints, d.family.PortGroups[d.portGroup]
	if slice.Labels[discoveryv1.LabelManagedBy] == names.SelectorManager {
		slice.Annotations = map[string]string{names.FromSelectorAnnotation: "true"}
		maps.Copy(slice.Annotations, d.written.Annotations)
		// kube-proxy measures its own delay from this time, which kvfleet does not keep up.
		delete(slice.Annotations, corev1.EndpointsLastChangeTriggerTime)
	}
	d.family.Annotate(&slice)

	origin, _ := names.OriginOf(v.Twin)
	slice.Labels = map[string]string{}
	maps.Copy(slice.Labels, d.written.Labels)
	maps.Copy(slice.Labels, origin.Labels(v.Instance))
	slice.Labels[discoveryv1.LabelServiceName] = v.Twin.Name
	slice.Labels[discoveryv1.LabelManagedBy] = names.SliceManager
	delete(slice.Labels, corev1.IsHeadlessService) // kube-proxy ignores a slice that has it
	slice.OwnerReferences = sliceplan.OwnedBy(v.Twin)
	return &slice
}

// spelledOut reports whether an entry is as render writes it, in all that ReadEndpoint does not read.
func spelledOut(e *discoveryv1.Endpoint, want sliceplan.Endpoint, namespace string) bool {
	c := e.Conditions
	if c.Ready == nil || c.Serving == nil || c.Terminating == nil {
		return false
	}
	sameConditions := *c.Serving != want.Held && *c.Terminating == want.Draining
	return sameConditions && len(e.Addresses) == 1 && e.Hints == nil && e.TargetRef.Namespace == namespace
}

// render writes a held endpoint as not serving, because MetalLB goes on announcing from a host that has a serving
// endpoint.
func render(e sliceplan.Endpoint, namespace string) discoveryv1.Endpoint {
	return discoveryv1.Endpoint{
		Addresses: []string{e.Address.String()},
		NodeName:  new(e.Host),
		Conditions: discoveryv1.EndpointConditions{
			Ready: new(e.Ready()), Serving: new(!e.Held), Terminating: new(e.Draining),
		},
		TargetRef: &corev1.ObjectReference{
			APIVersion: "kubevirt.io/v1", Kind: sliceplan.VMIKind, Namespace: namespace, Name: e.VM, UID: e.UID,
		},
	}
}
