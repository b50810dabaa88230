// Package configdiff works out which tenants and twins would change under other settings. It writes nothing.
package configdiff

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/settings"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Result is what the proposed files would do. Scripts read its JSON, so fields may be added but not changed.
type Result struct {
	// Tenants are those whose policy would change, and Unchanged counts the rest.
	Tenants   []TenantChange `json:"tenants"`
	Unchanged int            `json:"unchanged"`
	// Unmatched names the proposed overrides and TenantPolicies that apply to no tenant.
	Unmatched []string `json:"unmatched"`
	// Misplaced names the proposed TenantPolicies that are outside kvfleet's Lease namespace.
	Misplaced    []string `json:"misplaced"`
	NeedsRestart []string `json:"needsRestart"`
	// Unseen says what could not be compared.
	Unseen []string `json:"unseen"`
}

// TenantChange is what would change for one tenant.
type TenantChange struct {
	Tenant string      `json:"tenant"`
	Keys   []KeyChange `json:"keys,omitempty"`
	// Problems say which proposed settings would not be in force for the tenant.
	Problems []string     `json:"problems,omitempty"`
	Twins    []TwinChange `json:"twins,omitempty"`

	id tenant.ID
	// newPolicy is nil if it would not be valid.
	newPolicy *policy.Policy
}

// KeyChange has each value as JSON, or as "<none>".
type KeyChange struct {
	Key  string `json:"key"`
	From string `json:"from"`
	To   string `json:"to"`
}

// HasProblems reports whether a proposed setting would have no effect, or would get a Service refused.
func (r Result) HasProblems() bool {
	return len(r.Unmatched) > 0 || len(r.Misplaced) > 0 || slices.ContainsFunc(r.Tenants, TenantChange.hasProblems)
}

func (t TenantChange) hasProblems() bool {
	isRefused := func(twin TwinChange) bool { return len(twin.Refusals) > 0 }
	return len(t.Problems) > 0 || slices.ContainsFunc(t.Twins, isRefused)
}

// Compare compares the client's settings with and without the proposal, for the tenants in the controller's
// scope. If a namespace is given, only its tenants are shown.
func Compare(
	ctx context.Context, c *fleetclient.Client, proposal *policy.Proposal, scope settings.Flags, namespace string,
) (Result, error) {
	r := Result{Tenants: []TenantChange{}, Misplaced: []string{}, NeedsRestart: []string{}, Unseen: []string{}}
	if c.LeaseNamespace != "" {
		r.Misplaced = append(r.Misplaced, proposal.RemoveMisplaced(c.LeaseNamespace)...)
	}
	proposed := proposal.ApplyTo(*c.Config)
	if proposed.File.Discovery != c.Config.File.Discovery {
		r.NeedsRestart = append(r.NeedsRestart, "discovery")
		r.Unseen = append(r.Unseen, "the tenants that the new discovery would add or drop")
	}
	ids, err := r.findTenants(ctx, c, scope)
	if err != nil {
		return r, err
	}
	r.Unmatched = proposal.Unmatched(ids)

	twins, err := settings.ListTwinNamespaces(ctx, c.Infra, c.Instance, scope.Namespaces)
	if err != nil {
		return r, err
	}
	proposed.KeptVMNamespaces = nil // they are worked out anew, from what the proposed settings ask for
	proposed.KeptVMNamespaces = twins.KeptVMNamespaces(c.Config, proposed)

	for id := range ids {
		if namespace != "" && id.Namespace != namespace {
			continue
		}
		if change, changed := comparePolicies(c.Config, proposed, id); changed {
			r.Tenants = append(r.Tenants, change)
		} else {
			r.Unchanged++
		}
	}
	slices.SortFunc(r.Tenants, func(a, b TenantChange) int { return cmp.Compare(a.Tenant, b.Tenant) })
	err = r.addTwins(ctx, c, scope.Namespaces)
	return r, err
}

// findTenants returns the tenants that the controller reports, and those that have a Cluster or Secret. It
// uses only the former if the Clusters and Secrets may not be read, or if the controller has a selector.
func (r *Result) findTenants(
	ctx context.Context, c *fleetclient.Client, scope settings.Flags,
) (sets.Set[tenant.ID], error) {
	ids := sets.New(c.Fleet.IDs()...)
	if scope.ClusterSelector != "" {
		return ids, nil
	}
	var namespaces []tenant.ID
	for _, namespace := range scope.Namespaces {
		namespaces = append(namespaces, tenant.ID{Namespace: namespace})
	}
	found, err := c.Tenants(ctx, namespaces...)
	if apierrors.IsForbidden(err) && c.FleetUnseen == nil {
		r.Unseen = append(r.Unseen, "tenants that the controller has not reported: "+err.Error())
	} else if err != nil {
		return nil, err
	}
	for _, t := range found {
		ids.Insert(t.ID)
	}
	return ids, nil
}

func comparePolicies(before, after *policy.Settings, id tenant.ID) (change TenantChange, changed bool) {
	change = TenantChange{Tenant: id.String(), id: id}
	newPolicy, err := after.Policy(id)
	if err != nil {
		change.Problems = append(change.Problems, "its policy would not be valid: "+err.Error())
		return change, true
	}
	change.newPolicy = newPolicy
	if kept, refused := after.KeptVMNamespaces[id.String()]; refused {
		change.Problems = append(change.Problems, "a new vms.namespace is refused while it has twins in "+kept)
	}
	oldPolicy, _ := before.Policy(id) // nil if it is not valid
	if reflect.DeepEqual(oldPolicy, newPolicy) {
		return change, len(change.Problems) > 0
	}
	for _, difference := range diff.Compare("", valuesOf(before, id), valuesOf(after, id)) {
		from, to := cmp.Or(difference.Written, policy.NoValue), cmp.Or(difference.Wanted, policy.NoValue)
		if from != to {
			change.Keys = append(change.Keys, KeyChange{Key: difference.Field, From: from, To: to})
		}
	}
	return change, true
}

func valuesOf(s *policy.Settings, id tenant.ID) diff.Fields {
	values := diff.Fields{}
	described, _ := s.Describe(id) // a policy that is not valid has no values
	for _, setting := range described {
		values[setting.Key] = setting.Text()
	}
	return values
}
