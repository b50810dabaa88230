package policy

import "fmt"

// These limits are far above real use. They bound the time and memory that one tenant's policy takes,
// since every replica works out the policy of every tenant.
const (
	// maxOverrides bounds the overrides of the config file.
	maxOverrides = 10_000
	// maxMatches bounds the overrides and TenantPolicies that apply to one tenant.
	maxMatches = 100
	// maxMapEntries bounds the classes, and each set of annotations or labels. The CRD has the same limit.
	maxMapEntries = 200
	// maxListItems bounds each list.
	maxListItems = 5000
	// maxGlobBytes is above the length of any key or namespace that a glob could match.
	maxGlobBytes = 400
	// maxAnnotationBytes bounds the forced annotations of a twin. Kubernetes allows 256 KiB in all, and
	// the rest is left for the annotations of the tenant, the allocator and kvfleet.
	maxAnnotationBytes = 128 << 10
	// maxTemplateBytes bounds the sources and results of all the templates of one policy together.
	maxTemplateBytes = 64 << 10
	// maxFunctionBytes bounds the arguments and the result of each function call in a template.
	maxFunctionBytes = 1 << 10
)

func atMost(limit, count int) error {
	if count > limit {
		return fmt.Errorf("%d entries are more than the limit of %d", count, limit)
	}
	return nil
}
