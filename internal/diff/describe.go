package diff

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

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// Difference is one field in which what is written is not what kvfleet wants.
type Difference struct {
	// Object is "Kind/name".
	Object string `json:"object"`
	Field  string `json:"field"`
	// Written or Wanted is empty for something that is absent.
	Written string `json:"written"`
	Wanted  string `json:"wanted"`
}

// Fields are an object's parts in words, by name. An absent object has none.
type Fields map[string]string

// Existence is the field that every object has.
const Existence = "object"

// Compare returns the fields that differ, sorted by name.
func Compare(object string, written, wanted Fields) (changes []Difference) {
	all := labels.Merge(labels.Set(written), labels.Set(wanted))
	for _, field := range slices.Sorted(maps.Keys(all)) {
		if written[field] != wanted[field] {
			changes = append(changes, Difference{
				Object: object, Field: field, Written: written[field], Wanted: wanted[field],
			})
		}
	}
	return changes
}

// Outcome is what the controller would do with one view.
type Outcome struct {
	Twin      twinplan.Plan
	Endpoints sliceplan.Plan
	// After is the view once the twin is written.
	After       desired.View
	Differences []Difference
}

// Preview decides as a reconcile does, first the twin and then its slices, and writes nothing.
func Preview(v desired.View) Outcome {
	o := Outcome{Twin: twinplan.Compute(v), After: v, Differences: []Difference{}}
	if want := o.Twin.Twin; want != nil {
		v.Twin = cmp.Or(o.Twin.Inherits, v.Twin)
		o.After.Twin = want
		object := "Service/" + want.Name
		if v.Twin == nil {
			o.Differences = append(o.Differences, Difference{Object: object, Field: Existence, Wanted: "present"})
		} else {
			o.Differences = append(o.Differences, Compare(object, twinFields(v.Twin), twinFields(want))...)
		}
	}
	for _, ending := range o.Twin.EndFirst {
		state := string(twinplan.StateOf(ending.Twin))
		difference := Difference{Object: "Service/" + ending.Twin.Name, Field: Existence, Written: state}
		if ending.Parked != nil {
			difference.Wanted = string(twinplan.StateOf(ending.Parked))
		}
		o.Differences = append(o.Differences, difference)
	}
	o.Endpoints = sliceplan.Compute(o.After)
	for _, write := range Slices(o.After, o.Endpoints) {
		o.Differences = append(o.Differences, sliceChanges(v.Written, write)...)
	}
	return o
}

func sliceChanges(written []*discoveryv1.EndpointSlice, write Change) []Difference {
	object := "EndpointSlice/" + write.Slice.Name
	switch write.Verb {
	case Delete:
		return []Difference{{Object: object, Field: Existence, Written: "by " + Manager(write.Slice)}}
	case Create:
		return Compare(object, nil, sliceFields(write.Slice))
	default:
		return Compare(object, sliceFields(write.Before(written)), sliceFields(write.Slice))
	}
}

// twinFields leaves out kvfleet's bookkeeping, which is of no use to a reader.
func twinFields(twin *corev1.Service) Fields {
	spec := &twin.Spec
	f := Fields{
		"type":                     string(spec.Type),
		"ports":                    strings.Join(Ports(twin), ", "),
		"selector":                 labels.Set(spec.Selector).String(),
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

// Ports describes each of a twin's ports.
func Ports(twin *corev1.Service) []string {
	described := make([]string, len(twin.Spec.Ports))
	for i, p := range twin.Spec.Ports {
		port := fmt.Sprintf("%s %d/%s to %s", p.Name, p.Port, p.Protocol, p.TargetPort.String())
		described[i] = strings.TrimSpace(port)
		if p.AppProtocol != nil {
			described[i] += " (" + *p.AppProtocol + ")"
		}
	}
	return described
}

func sliceFields(slice *discoveryv1.EndpointSlice) Fields {
	var numbers []string
	for _, p := range slice.Ports {
		numbers = append(numbers, fmt.Sprintf("%d/%s", ptr.Deref(p.Port, 0), ptr.Deref(p.Protocol, "")))
	}
	f := Fields{"manager": Manager(slice), "ports": strings.Join(numbers, ", ")}
	for i := range slice.Endpoints {
		e := sliceplan.ReadEndpoint(&slice.Endpoints[i])
		health := model.HealthOf(slice.Endpoints[i].Conditions)
		f["endpoint "+e.Address.String()] = fmt.Sprintf("%s on %s", health, e.Host)
	}
	return f
}

// Manager names the controller that keeps a slice.
func Manager(slice *discoveryv1.EndpointSlice) string {
	return cmp.Or(slice.Labels[discoveryv1.LabelManagedBy], "an unnamed manager")
}

// NodeFields describes what kvfleet keeps of a tenant Node.
func NodeFields(node *model.Node) Fields {
	f := Fields{"providerID": node.ProviderID}
	var addresses []string
	for _, a := range node.Addresses {
		addresses = append(addresses, a.Address)
	}
	f["addresses"] = strings.Join(addresses, ", ")
	for _, taint := range node.Taints {
		f["taint "+taint.Key] = string(taint.Effect)
	}
	for key, value := range node.Labels {
		f["label "+key] = value
	}
	return f
}
