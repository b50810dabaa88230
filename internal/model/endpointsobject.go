package model

import (
	"hash/maphash"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/names"
)

// The deprecated core types, which older data planes still read.
//
//nolint:staticcheck // they are named only here
type (
	// CoreEndpoints is an Endpoints object.
	CoreEndpoints = corev1.Endpoints
	// CoreEndpointsList is a list of them.
	CoreEndpointsList = corev1.EndpointsList
	// CoreEndpointSubset is a part of one.
	CoreEndpointSubset = corev1.EndpointSubset
)

// EndpointsObject is a twin's core Endpoints object. It has a digest in place of the addresses, which the twin's
// slices have too.
type EndpointsObject struct {
	Key types.NamespacedName
	UID types.UID
	// SkipsMirroring says that Kubernetes makes no slices from the object.
	SkipsMirroring bool
	// Foreign says that neither kvfleet nor Kubernetes keeps the object.
	Foreign bool
	// Digest covers all that kvfleet writes, in any order. It holds only within one process.
	Digest uint64
}

var endpointsSeed = maphash.MakeSeed()

// NewEndpointsObject reads an Endpoints object.
func NewEndpointsObject(endpoints *CoreEndpoints) *EndpointsObject {
	manager := endpoints.Labels[names.EndpointsManagerLabel]
	object := &EndpointsObject{
		Key:            types.NamespacedName{Namespace: endpoints.Namespace, Name: endpoints.Name},
		UID:            endpoints.UID,
		SkipsMirroring: endpoints.Labels[discoveryv1.LabelSkipMirror] == "true",
		Foreign:        manager != "" && manager != names.SliceManager && manager != names.SelectorEndpointsManager,
	}
	add := func(fields ...string) {
		var hash maphash.Hash
		hash.SetSeed(endpointsSeed)
		for _, field := range fields {
			maphash.WriteComparable(&hash, field)
		}
		object.Digest += hash.Sum64()
	}
	// Only these labels count, because an admission webhook may add others.
	add(manager, endpoints.Labels[discoveryv1.LabelSkipMirror], endpoints.Labels[names.ServiceNameLabel])
	if owner := metav1.GetControllerOfNoCopy(endpoints); owner != nil {
		add(string(owner.UID))
	}
	for _, subset := range endpoints.Subsets {
		for _, port := range subset.Ports {
			portText := port.String()
			for _, address := range subset.Addresses {
				add("ready", portText, address.IP, ptr.Deref(address.NodeName, ""))
			}
			for _, address := range subset.NotReadyAddresses {
				add("not ready", portText, address.IP, ptr.Deref(address.NodeName, ""))
			}
		}
	}
	return object
}
