package model

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// Health says how fit for traffic a pod is. Greater is fitter.
type Health uint8

const (
	// Unready pods take no traffic.
	Unready Health = iota
	// Draining pods are terminating but still serving.
	Draining
	// Ready pods take new connections.
	Ready
)

// String is the word that the commands print.
func (h Health) String() string {
	return map[Health]string{Unready: "unready", Draining: "draining", Ready: "ready"}[h]
}

// MarshalText makes that word the JSON too.
func (h Health) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// Placement is the fittest pod on one Node.
type Placement struct {
	// Node is empty for endpoints that name none.
	Node   string
	Health Health
}

// Pods is one tenant EndpointSlice, reduced to where the Service's pods are.
type Pods struct {
	Service types.NamespacedName
	Family  corev1.IPFamily
	// Ports are the names of the ports that the pods have. A pod may lack a target port that the Service names.
	Ports []string
	// Placements has each Node once, sorted.
	Placements []Placement
}

// NewPods returns nil for a slice that belongs to no Service.
func NewPods(slice *discoveryv1.EndpointSlice) *Pods {
	service := slice.Labels[discoveryv1.LabelServiceName]
	if service == "" {
		return nil
	}
	placements := make([]Placement, len(slice.Endpoints))
	for i, e := range slice.Endpoints {
		placements[i] = Placement{Node: ptr.Deref(e.NodeName, ""), Health: HealthOf(e.Conditions)}
	}
	var ports []string
	for _, port := range slice.Ports {
		if port.Port != nil { // kube-proxy ignores a port that has no number
			ports = append(ports, ptr.Deref(port.Name, ""))
		}
	}
	return &Pods{
		Ports:      ports,
		Service:    types.NamespacedName{Namespace: slice.Namespace, Name: service},
		Family:     corev1.IPFamily(slice.AddressType),
		Placements: slices.Clone(Fittest(placements)), // the clone lets go of the repeats
	}
}

// Fittest sorts placements by Node and keeps the fittest of each, in place.
func Fittest(placements []Placement) []Placement {
	slices.SortFunc(placements, func(a, b Placement) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(b.Health, a.Health))
	})
	return slices.CompactFunc(placements, func(a, b Placement) bool { return a.Node == b.Node })
}

// HealthOf reads an endpoint's conditions.
func HealthOf(c discoveryv1.EndpointConditions) Health {
	switch {
	case ptr.Deref(c.Ready, true):
		return Ready
	case ptr.Deref(c.Serving, true) && ptr.Deref(c.Terminating, false):
		return Draining
	default:
		return Unready
	}
}
