package configdiff

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/settings"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// maxCompared bounds how many tenants are connected to, all at once, to compare their twins.
const maxCompared = 20

// ConfigChange is what another config file would do. Scripts read its JSON, so fields may be added but not changed.
type ConfigChange struct {
	// Tenants are those whose policy would change, and Unchanged counts the rest.
	Tenants   []TenantChange `json:"tenants"`
	Unchanged int            `json:"unchanged"`
	// Unmatched are the file's overrides that apply to no tenant.
	Unmatched    []string `json:"unmatched"`
	NeedsRestart []string `json:"needsRestart"`
	Unseen       []string `json:"unseen"`
}

// TenantChange is what would change for one tenant.
type TenantChange struct {
	Tenant string      `json:"tenant"`
	Keys   []KeyChange `json:"keys,omitempty"`
	// Problems say what of the file would not be in force for the tenant.
	Problems []string     `json:"problems,omitempty"`
	Twins    []TwinChange `json:"twins,omitempty"`

	id tenant.ID
	// after is nil if the tenant would have no valid policy.
	after *policy.Policy
}

// KeyChange has each value as JSON, or "<none>".
type KeyChange struct {
	Key  string `json:"key"`
	From string `json:"from"`
	To   string `json:"to"`
}

// TwinChange is what would happen to one Service's twin and slices.
type TwinChange struct {
	Service string `json:"service"`
	Twin    string `json:"twin"`
	// Compared is false if the tenant was not read. The twin then may or may not change.
	Compared bool              `json:"compared"`
	Changes  []diff.Difference `json:"changes,omitempty"`
	// Refusals and Notes are those that the Service does not have now.
	Refusals []desired.Cause `json:"refusals,omitempty"`
	Notes    []desired.Cause `json:"notes,omitempty"`
}

// Troubled reports whether the file has a part that would do nothing, or would get a Service refused.
func (change ConfigChange) Troubled() bool {
	return len(change.Unmatched) > 0 || slices.ContainsFunc(change.Tenants, func(t TenantChange) bool {
		return len(t.Problems) > 0 || slices.ContainsFunc(t.Twins, func(twin TwinChange) bool { return len(twin.Refusals) > 0 })
	})
}

// ReadConfigChange compares the client's settings with the same settings under another file, for the
// tenants in the controller's scope. A namespace narrows the tenants that are shown.
func ReadConfigChange(ctx context.Context, c *fleetclient.Client, file policy.File, scope settings.Flags, namespace string) (ConfigChange, error) {
	change := ConfigChange{Tenants: []TenantChange{}, Unmatched: []string{}, NeedsRestart: []string{}, Unseen: []string{}}
	wanted := *c.Config
	wanted.File, wanted.KeptVMNamespaces = file, nil
	if file.Discovery != c.Config.File.Discovery {
		change.NeedsRestart = append(change.NeedsRestart, "discovery")
		change.Unseen = append(change.Unseen, "the tenants that the new discovery would add or drop")
	}
	ids, err := change.findTenants(ctx, c, scope)
	if err != nil {
		return change, err
	}
	twins, err := settings.ListTwinNamespaces(ctx, c.Infra, c.Instance, scope.Namespaces)
	if err != nil {
		return change, err
	}
	after := wanted
	after.KeptVMNamespaces = twins.Keep(c.Config, &wanted)

	for i, o := range file.Overrides {
		if !slices.ContainsFunc(ids, func(id tenant.ID) bool { return policy.Matches(&o, id) }) {
			change.Unmatched = append(change.Unmatched, fmt.Sprintf("overrides[%d]: %s", i, *cmp.Or(o.Tenant, o.Namespace)))
		}
	}
	for _, id := range ids {
		if namespace != "" && id.Namespace != namespace {
			continue
		}
		if t, changed := compareTenant(c.Config, &after, id); changed {
			change.Tenants = append(change.Tenants, t)
		} else {
			change.Unchanged++
		}
	}
	return change, change.readTwins(ctx, c, scope.Namespaces)
}

// findTenants makes do with the controller's reports if the Clusters and Secrets are forbidden, or if
// the controller serves only some of them.
func (change *ConfigChange) findTenants(ctx context.Context, c *fleetclient.Client, scope settings.Flags) ([]tenant.ID, error) {
	var namespaces []tenant.ID
	for _, namespace := range scope.Namespaces {
		namespaces = append(namespaces, tenant.ID{Namespace: namespace})
	}
	found, err := c.Tenants(ctx, namespaces...)
	if apierrors.IsForbidden(err) && c.FleetUnseen == nil {
		change.Unseen = append(change.Unseen, "tenants that the controller has not reported: "+err.Error())
	} else if err != nil {
		return nil, err
	}
	ids := sets.New(c.Fleet.IDs()...)
	for _, t := range found {
		if scope.ClusterSelector == "" {
			ids.Insert(t.ID)
		}
	}
	return slices.SortedFunc(maps.Keys(ids), func(a, b tenant.ID) int { return cmp.Compare(a.String(), b.String()) }), nil
}

func compareTenant(before, after *policy.Settings, id tenant.ID) (t TenantChange, changed bool) {
	t = TenantChange{Tenant: id.String(), id: id}
	var err error
	if t.after, err = after.Policy(id); err != nil {
		t.Problems = append(t.Problems, "its policy would not be valid: "+err.Error())
		return t, true
	}
	if kept, refused := after.KeptVMNamespaces[t.Tenant]; refused {
		t.Problems = append(t.Problems, "a new vms.namespace is refused while it has twins in "+kept)
	}
	if now, _ := before.Policy(id); reflect.DeepEqual(now, t.after) {
		return t, len(t.Problems) > 0
	}
	for _, d := range diff.Compare("", valuesOf(before, id), valuesOf(after, id)) {
		if key := (KeyChange{d.Field, cmp.Or(d.Written, policy.NoValue), cmp.Or(d.Wanted, policy.NoValue)}); key.From != key.To {
			t.Keys = append(t.Keys, key)
		}
	}
	return t, true
}

func valuesOf(s *policy.Settings, id tenant.ID) diff.Fields {
	values := diff.Fields{}
	settings, _ := s.Describe(id) // a policy that is not valid has no values
	for _, setting := range settings {
		values[setting.Key] = setting.Text()
	}
	return values
}

// readTwins compares the twins of the first tenants, and only names those of the others.
func (change *ConfigChange) readTwins(ctx context.Context, c *fleetclient.Client, namespaces []string) error {
	unreached := make([]error, len(change.Tenants))
	var reading sync.WaitGroup
	for i := range min(len(change.Tenants), maxCompared) {
		if t := &change.Tenants[i]; len(t.Keys) > 0 {
			reading.Go(func() { t.Twins, unreached[i] = compareTwins(ctx, c, t.id, t.after) })
		}
	}
	reading.Wait()

	uncompared := map[tenant.ID]*TenantChange{}
	for i := range change.Tenants {
		t := &change.Tenants[i]
		if unreached[i] != nil {
			change.Unseen = append(change.Unseen, fmt.Sprintf("the Services of %s: %v", t.Tenant, unreached[i]))
		}
		if unreached[i] != nil || i >= maxCompared && len(t.Keys) > 0 {
			uncompared[c.InfraIDOf(t.id)] = t
		}
	}
	if len(change.Tenants) > maxCompared {
		change.Unseen = append(change.Unseen, fmt.Sprintf("the Services of the tenants past the first %d; -n NAMESPACE narrows the list", maxCompared))
	}
	if len(uncompared) == 0 {
		return nil
	} else if len(namespaces) == 0 {
		namespaces = []string{""}
	}
	twins, err := c.ListTwins(ctx, namespaces...)
	for _, twin := range twins {
		origin, _ := names.OriginOf(twin)
		if t := uncompared[origin.InfraID]; t != nil {
			t.Twins = append(t.Twins, TwinChange{Service: origin.Service.String(), Twin: twin.Name})
		}
	}
	return err
}

// compareTwins runs the core over each of a tenant's Services under both policies.
func compareTwins(ctx context.Context, c *fleetclient.Client, id tenant.ID, rules *policy.Policy) (twins []TwinChange, err error) {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	r, err := c.Read(ctx, id)
	if err != nil {
		return nil, err
	} else if r.Conn == nil {
		return nil, r.Unreached
	}
	changed := r.Listers
	if changed.Policy = rules; rules.VMs.Namespace != r.Policy.VMs.Namespace {
		return nil, fmt.Errorf("they would be served in the namespace %s", rules.VMs.Namespace)
	}
	wanted := map[string]string{}
	for _, service := range r.Conn.Services.All() {
		wanted[service.Key.String()] = r.TwinName(service)
	}
	created := 0
	for _, service := range slices.Sorted(maps.Keys(wanted)) {
		view := changed.View(wanted[service])
		view.TwinCount += created
		before, after := diff.Preview(r.View(wanted[service])), diff.Preview(view)
		if view.Twin == nil && after.Twin.Twin != nil {
			created++
		}
		twin := TwinChange{
			Service: service, Twin: wanted[service], Compared: true, Changes: without(after.Differences, before.Differences),
			Refusals: without([]desired.Cause{after.Twin.Refusal}, []desired.Cause{before.Twin.Refusal, {}}), Notes: without(after.Twin.Notes, before.Twin.Notes),
		}
		if len(twin.Changes)+len(twin.Refusals)+len(twin.Notes) > 0 {
			twins = append(twins, twin)
		}
	}
	return twins, nil
}

func without[T comparable](items, known []T) []T {
	return slices.DeleteFunc(items, func(item T) bool { return slices.Contains(known, item) })
}
