package twinplan

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
)

// request is what a Service asks for under one group of placement keys: its address and pool, or its sharing key.
//
// An allocator moves a Service whose placement changes, so only the tenant's own edit may change that of a
// served twin. To tell an edit from a change of policy, the twin stores a digest of the last accepted request
// and, after a comma, that of a refused one.
type request struct {
	keys []string
	// values are the annotations to put on the twin.
	values  map[string]string
	refusal desired.Cause
	// digestAnnotation is where the twin stores the digests.
	digestAnnotation string
}

// askedFor returns the Service's annotations that are not empty, together with its loadBalancerIP.
func askedFor(service *model.Service, keys []string) map[string]string {
	asked := map[string]string{}
	for _, key := range keys {
		desired.SetOrDelete(asked, key, service.Balancer.Annotations[key])
	}
	if slices.Contains(keys, loadBalancerIPKey) {
		desired.SetOrDelete(asked, loadBalancerIPKey, service.Balancer.RequestedIP)
	}
	return asked
}

// withDefaults returns the request together with the operator's forced annotations that it does not replace.
// A requested address replaces them all, since the default pool need not contain it. Any other key replaces
// only those of the same allocator.
func (r request) withDefaults(forced map[string]string) map[string]string {
	isMetalLBs := func(key string) bool { return strings.HasPrefix(key, "metallb.") }
	want := map[string]string{}
	if !hasAny(r.values, addressKeys) {
		maps.Copy(want, model.Pick(forced, r.keys))
	}
	for asked := range r.values {
		maps.DeleteFunc(want, func(key, _ string) bool { return isMetalLBs(key) == isMetalLBs(asked) })
	}
	maps.Copy(want, r.values)
	askEveryAllocator(want)
	return want
}

func (r request) digest() string {
	if len(r.values) == 0 {
		return ""
	}
	return digest(r.values)
}

// isEdit reports whether the tenant has changed the request since it was recorded on the view's twin. It is
// no edit when the tenant takes a refused request back, or when the policy comes to allow that request.
func (r request) isEdit(v desired.View) bool {
	if v.Twin == nil || v.Adopting() {
		return false
	}
	return !slices.Contains(strings.Split(v.Twin.Annotations[r.digestAnnotation], ","), r.digest())
}

// record stores the request's digest in the twin's annotations.
func (r request) record(annotations map[string]string, adopting bool) {
	accepted, _, _ := strings.Cut(annotations[r.digestAnnotation], ",")
	value := r.digest()
	if r.refusal.Exists() && !adopting && value != accepted {
		value = accepted + "," + value
	}
	desired.SetOrDelete(annotations, r.digestAnnotation, value)
}

// digest is stored on twins, so its result for given entries must never change.
func digest(entries map[string]string) string {
	hash := sha256.New()
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		hash.Write(fmt.Appendf(nil, "%s=%d:%s", key, len(entries[key]), entries[key]))
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:16])
}
