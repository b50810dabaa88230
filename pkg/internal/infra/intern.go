package infra

import (
	"hash/maphash"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// recent holds the last string with each hash. Unlike package unique it needs no handle to be kept
// beside a string, and unlike a map it cannot grow.
var (
	recent     [1024]atomic.Pointer[string]
	recentSeed = maphash.MakeSeed()
)

// intern returns s, or an equal string that other rows already share.
func intern(s string) string {
	const longest = 128
	if len(s) > longest {
		return s
	}
	slot := &recent[maphash.String(recentSeed, s)%uint64(len(recent))]
	if known := slot.Load(); known != nil && *known == s {
		return *known
	}
	slot.Store(new(s))
	return s
}

func internMap(entries map[string]string) {
	for key, value := range entries {
		entries[intern(key)] = intern(value) // this replaces the stored key too
	}
}

// shareStrings interns the metadata that repeats from one object to the next.
func shareStrings(object *metav1.ObjectMeta) {
	object.Namespace = intern(object.Namespace)
	internMap(object.Labels)
}
