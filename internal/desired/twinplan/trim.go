package twinplan

import (
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// maxWithheldKeys is how many keys of withheld annotations are kept for messages, which show the first few.
const maxWithheldKeys = 64

// TrimAnnotations drops the annotations of a Service that no plan under these rules would read, so that a
// tenant cannot fill a cache with them. A Service of a class that is not served keeps none. Any other
// keeps those that may reach its twin. Of the rest it keeps only keys, with empty values, so that its
// owner can be told which are not passed on.
func TrimAnnotations(b *model.Balancer, rules *policy.Services) {
	if len(b.Annotations) == 0 {
		return
	}
	globs, served := allowedAnnotations(rules, b.Class)
	if !served {
		b.Annotations, b.TrimmedFor = nil, trimHash(rules, b.Class)
		return
	}
	kept := map[string]string{}
	var withheld []string
	for key, value := range b.Annotations {
		if isPlacementKey(key) || isAllowed(globs, key) {
			kept[key] = value
		} else {
			withheld = append(withheld, key)
		}
	}
	if len(withheld) == 0 {
		return
	}
	slices.Sort(withheld)
	for _, key := range withheld[:min(len(withheld), maxWithheldKeys)] {
		kept[key] = ""
	}
	b.Annotations, b.TrimmedFor = kept, trimHash(rules, b.Class)
}

// TrimmedForOtherRules reports whether TrimAnnotations may have dropped something that these rules need.
// The Service must then be read again. Its twin is not written meanwhile: without a requested pool, say,
// a new twin would get the wrong address and keep it.
func TrimmedForOtherRules(b *model.Balancer, rules *policy.Services) bool {
	return b != nil && b.TrimmedFor != 0 && b.TrimmedFor != trimHash(rules, b.Class)
}

// allowedAnnotations returns the globs for Services of a class, and whether their annotations are used at
// all. Those of a Service with no class always are, since its twin outlives a change of services.classless.
func allowedAnnotations(rules *policy.Services, class string) (globs []policy.Glob, used bool) {
	settings, listed := rules.ForClass(class)
	if !listed && class != "" {
		return nil, false
	}
	return settings.AllowedAnnotations, true
}

// trimHash identifies the part of the rules that TrimAnnotations uses for a class. It is never zero.
func trimHash(rules *policy.Services, class string) uint64 {
	globs, used := allowedAnnotations(rules, class)
	hash := fnv.New64a()
	_, _ = fmt.Fprintf(hash, "%v %q", used, globs) // writing to a hash cannot fail
	return hash.Sum64() | 1
}
