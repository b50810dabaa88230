package inspect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/diff"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
)

// Change is one difference between what is written and what kvfleet wants.
type Change struct {
	// Object is "Kind/name".
	Object string `json:"object"`
	Field  string `json:"field"`
	// Written or Wanted is empty for something that is absent.
	Written string `json:"written"`
	Wanted  string `json:"wanted"`
}

// fields are an object's parts in words, by name. An absent object has none.
type fields map[string]string

// existence is the field that every object has.
const existence = "object"

func compare(object string, written, wanted fields) (changes []Change) {
	all := labels.Merge(labels.Set(written), labels.Set(wanted))
	for _, field := range slices.Sorted(maps.Keys(all)) {
		if written[field] != wanted[field] {
			changes = append(changes, Change{Object: object, Field: field, Written: written[field], Wanted: wanted[field]})
		}
	}
	return changes
}

// outcome is what the controller would do with one view, in the order in which it does it.
type outcome struct {
	twin      desired.TwinPlan
	endpoints desired.SlicePlan
	// after is the view once the twin is written.
	after   desired.View
	changes []Change
}

func reconcile(v desired.View) outcome {
	o := outcome{twin: desired.Twin(v), after: v, changes: []Change{}}
	if want := o.twin.Twin; want != nil {
		o.after.Twin = want
		if v.Twin == nil {
			o.changes = append(o.changes, Change{Object: "Service/" + want.Name, Field: existence, Wanted: "present"})
		} else {
			o.changes = append(o.changes, compare("Service/"+want.Name, twinFields(v.Twin), twinFields(want))...)
		}
	}
	o.endpoints = desired.Slices(o.after)
	for _, write := range diff.Slices(o.after, o.endpoints) {
		o.changes = append(o.changes, sliceChanges(v.Written, write)...)
	}
	return o
}

func sliceChanges(written []*discoveryv1.EndpointSlice, write diff.Change) []Change {
	object := "EndpointSlice/" + write.Slice.Name
	switch write.Verb {
	case diff.Delete:
		return []Change{{Object: object, Field: existence, Written: "by " + manager(write.Slice)}}
	case diff.Create:
		return compare(object, nil, sliceFields(write.Slice))
	default:
		i := slices.IndexFunc(written, func(s *discoveryv1.EndpointSlice) bool { return s.Name == write.Slice.Name })
		return compare(object, sliceFields(written[i]), sliceFields(write.Slice))
	}
}

// twinFields leaves out kvfleet's bookkeeping, which is of no use to a reader.
func twinFields(twin *corev1.Service) fields {
	spec := &twin.Spec
	f := fields{
		"type":                     string(spec.Type),
		"ports":                    strings.Join(ports(twin), ", "),
		"selector":                 selectorOf(spec.Selector),
		"externalTrafficPolicy":    string(spec.ExternalTrafficPolicy),
		"sessionAffinity":          string(spec.SessionAffinity),
		"ipFamilyPolicy":           string(ptr.Deref(spec.IPFamilyPolicy, "")),
		"loadBalancerIP":           spec.LoadBalancerIP,
		"loadBalancerClass":        ptr.Deref(spec.LoadBalancerClass, ""),
		"loadBalancerSourceRanges": strings.Join(spec.LoadBalancerSourceRanges, ", "),
	}
	if allocate := spec.AllocateLoadBalancerNodePorts; allocate != nil {
		f["allocateLoadBalancerNodePorts"] = fmt.Sprint(*allocate)
	}
	if config := spec.SessionAffinityConfig; config != nil && config.ClientIP != nil {
		f["sessionAffinity"] += fmt.Sprintf(" for %ds", ptr.Deref(config.ClientIP.TimeoutSeconds, 0))
	}
	for key, value := range twin.Labels {
		f["label "+key] = cmp.Or(value, `""`)
	}
	for key, value := range twin.Annotations {
		if !strings.HasPrefix(key, names.Prefix) {
			f["annotation "+key] = cmp.Or(value, `""`)
		}
	}
	return f
}

func ports(twin *corev1.Service) []string {
	described := make([]string, len(twin.Spec.Ports))
	for i, p := range twin.Spec.Ports {
		described[i] = strings.TrimSpace(fmt.Sprintf("%s %d/%s to %s", p.Name, p.Port, p.Protocol, p.TargetPort.String()))
		if p.AppProtocol != nil {
			described[i] += " (" + *p.AppProtocol + ")"
		}
	}
	return described
}

func sliceFields(slice *discoveryv1.EndpointSlice) fields {
	var numbers []string
	for _, p := range slice.Ports {
		numbers = append(numbers, fmt.Sprintf("%d/%s", ptr.Deref(p.Port, 0), ptr.Deref(p.Protocol, "")))
	}
	f := fields{"manager": manager(slice), "ports": strings.Join(numbers, ", ")}
	for i := range slice.Endpoints {
		e := desired.ReadEndpoint(&slice.Endpoints[i])
		f["endpoint "+e.Address.String()] = fmt.Sprintf("%s on %s", healthOf(slice.Endpoints[i].Conditions), e.Host)
	}
	return f
}

func manager(slice *discoveryv1.EndpointSlice) string {
	return cmp.Or(slice.Labels[discoveryv1.LabelManagedBy], "an unnamed manager")
}

// Addresses returns the IPs and host names that a twin has been given.
func Addresses(twin *corev1.Service) []string { return addressesIn(twin.Status.LoadBalancer.Ingress) }

func addressesIn(ingress []corev1.LoadBalancerIngress) []string {
	addresses := make([]string, len(ingress))
	for i, entry := range ingress {
		addresses[i] = cmp.Or(entry.IP, entry.Hostname)
	}
	return addresses
}
