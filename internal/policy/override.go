package policy

import (
	"errors"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// checkOverride returns the first fault of an override. It tries the templates on the given tenant.
func checkOverride(o *v1alpha1.Override, id tenant.ID, errorAt errorFunc) error {
	r := newResolver(id, errorAt)
	if (o.Namespace == nil) == (o.Tenant == nil) {
		r.fail("", errors.New("set exactly one of namespace and tenant"))
	}
	r.text("namespace", o.Namespace, isNamespaceGlob)
	value(r, "tenant", o.Tenant, tenant.ParseID)
	r.errorAt = errorAt.below("policy")
	r.policy(o.Policy.DeepCopy())
	return r.err
}

// Matches reports whether an override applies to a tenant.
func Matches(o *v1alpha1.Override, id tenant.ID) bool {
	switch {
	case o.Namespace != nil:
		return Glob{pattern: *o.Namespace}.Match(id.Namespace)
	case o.Tenant != nil:
		namespace, name, _ := strings.Cut(*o.Tenant, "/")
		return id == tenant.ID{Namespace: namespace, Name: name}
	default:
		return false
	}
}

// MatchesAny reports whether an override applies to at least one of the tenants.
func MatchesAny(o *v1alpha1.Override, tenants sets.Set[tenant.ID]) bool {
	if o.Tenant != nil {
		return tenants.Has(Example(o))
	}
	for id := range tenants {
		if Matches(o, id) {
			return true
		}
	}
	return false
}

// globClass captures the first character of a class such as [a-z].
var globClass = regexp.MustCompile(`\[(.)[^\]]*\]`)

// Example returns the tenant that a checked override names, or makes one up from its namespace glob.
func Example(o *v1alpha1.Override) tenant.ID {
	if o.Namespace == nil {
		id, _ := tenant.ParseID(*o.Tenant)
		return id
	}
	namespace := globClass.ReplaceAllString(*o.Namespace, "$1")
	namespace = strings.ReplaceAll(strings.ReplaceAll(namespace, "*", "example"), "?", "x")
	return tenant.ID{Namespace: namespace, Name: exampleTenant.Name}
}
