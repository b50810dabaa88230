package infra

import (
	"hash/maphash"
	"maps"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// recent holds the last value with each hash. Unlike package unique it needs no handle to be kept
// beside a value, and unlike a map it cannot grow.
type recent[T comparable] [1024]atomic.Pointer[T]

var (
	recentStrings    recent[string]
	recentReferences recent[corev1.ObjectReference]
	recentMaps       [256]atomic.Pointer[map[string]string]
	recentSeed       = maphash.MakeSeed()
)

// share returns an equal value that other rows already point to, or else a copy that later ones will.
func (r *recent[T]) share(value T) *T {
	slot := &r[maphash.Comparable(recentSeed, value)%uint64(len(r))]
	known := slot.Load()
	if known == nil || *known != value {
		known = new(value)
		slot.Store(known)
	}
	return known
}

// intern returns s, or an equal string that other rows already share.
func intern(s string) string {
	const longest = 128
	if len(s) > longest {
		return s
	}
	return *recentStrings.share(s)
}

// internMap returns entries with its strings interned, or an equal map that other rows already share.
func internMap(entries map[string]string) map[string]string {
	const most, longest = 32, 512
	if len(entries) == 0 {
		return entries
	}
	var hash uint64
	small := len(entries) <= most
	for key, value := range entries {
		hash += maphash.Comparable(recentSeed, [...]string{key, value})
		small = small && len(value) <= longest
	}
	slot := &recentMaps[hash%uint64(len(recentMaps))]
	if known := slot.Load(); known != nil && maps.Equal(*known, entries) {
		return *known
	}
	for key, value := range entries {
		entries[intern(key)] = intern(value) // this replaces the stored key too
	}
	if small { // a slot outlives its rows, and must not hold on to much
		slot.Store(&entries)
	}
	return entries
}

// shareMetadata interns what repeats from one object to the next.
func shareMetadata(object *metav1.ObjectMeta) {
	object.Namespace = intern(object.Namespace)
	object.Labels, object.Annotations = internMap(object.Labels), internMap(object.Annotations)
	for i := range object.OwnerReferences {
		owner := &object.OwnerReferences[i]
		owner.APIVersion, owner.Kind, owner.Name = intern(owner.APIVersion), intern(owner.Kind), intern(owner.Name)
	}
}

// shareEndpoints interns what repeats in each slice that names a VM.
func shareEndpoints(slice *discoveryv1.EndpointSlice) {
	slice.Endpoints = slices.Clone(slice.Endpoints) // the decoder leaves spare capacity
	for i := range slice.Endpoints {
		e := &slice.Endpoints[i]
		if e.NodeName != nil {
			e.NodeName = recentStrings.share(*e.NodeName)
		}
		if ref := e.TargetRef; ref != nil {
			ref.APIVersion, ref.Kind, ref.Namespace = intern(ref.APIVersion), intern(ref.Kind), intern(ref.Namespace)
			e.TargetRef = recentReferences.share(*ref)
		}
	}
}
