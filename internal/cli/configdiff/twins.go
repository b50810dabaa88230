package configdiff

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// maxCompared bounds the tenants whose twins are compared, since each needs a connection.
const maxCompared = 20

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

// addTwins compares the twins of the first tenants that would change, and only lists those of the others.
func (r *Result) addTwins(ctx context.Context, c *fleetclient.Client, namespaces []string) error {
	var changed []*TenantChange
	for i := range r.Tenants {
		if len(r.Tenants[i].Keys) > 0 {
			changed = append(changed, &r.Tenants[i])
		}
	}
	compared := changed[:min(len(changed), maxCompared)]
	notCompared := slices.Clone(changed[len(compared):])
	if len(notCompared) > 0 {
		const format = "the Services of the tenants past the first %d; -n NAMESPACE narrows the list"
		r.Unseen = append(r.Unseen, fmt.Sprintf(format, maxCompared))
	}

	errs := make([]error, len(compared))
	var reading sync.WaitGroup
	for i, t := range compared {
		reading.Go(func() { t.Twins, errs[i] = compareTwins(ctx, c, t.id, t.newPolicy) })
	}
	reading.Wait()
	for i, t := range compared {
		if errs[i] != nil {
			r.Unseen = append(r.Unseen, fmt.Sprintf("the Services of %s: %v", t.Tenant, errs[i]))
			notCompared = append(notCompared, t)
		}
	}
	return listTwins(ctx, c, namespaces, notCompared)
}

// listTwins adds to each tenant its twins, from the infra cluster alone.
func listTwins(ctx context.Context, c *fleetclient.Client, namespaces []string, tenants []*TenantChange) error {
	if len(tenants) == 0 {
		return nil
	}
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	byInfraID := map[tenant.ID]*TenantChange{}
	for _, t := range tenants {
		byInfraID[c.InfraIDOf(t.id)] = t
	}
	twins, err := c.ListTwins(ctx, namespaces...)
	for _, twin := range twins {
		origin, _ := names.OriginOf(twin)
		if t := byInfraID[origin.InfraID]; t != nil {
			t.Twins = append(t.Twins, TwinChange{Service: origin.Service.String(), Twin: twin.Name})
		}
	}
	return err
}

// compareTwins plans each of a tenant's Services under its present policy and under the new one.
func compareTwins(
	ctx context.Context, c *fleetclient.Client, id tenant.ID, newPolicy *policy.Policy,
) ([]TwinChange, error) {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	present, err := c.Read(ctx, id)
	if err != nil {
		return nil, err
	}
	if present.Conn == nil {
		return nil, present.Unreached
	}
	if newPolicy.VMs.Namespace != present.Policy.VMs.Namespace {
		return nil, fmt.Errorf("they would be served in the namespace %s", newPolicy.VMs.Namespace)
	}
	proposed := present.Listers
	proposed.Policy = newPolicy

	twinNames := map[string]string{}
	for _, service := range present.Conn.Services.All() {
		twinNames[service.Key.String()] = present.TwinName(service)
	}
	var changes []TwinChange
	newTwins := 0 // each counts towards the quota of the Services after it
	for _, service := range slices.Sorted(maps.Keys(twinNames)) {
		twinName := twinNames[service]
		view := proposed.View(twinName)
		view.TwinCount += newTwins
		before, after := diff.Preview(present.View(twinName)), diff.Preview(view)
		if view.Twin == nil && after.Twin.Twin != nil {
			newTwins++
		}
		change := TwinChange{
			Service:  service,
			Twin:     twinName,
			Compared: true,
			Changes:  without(after.Differences, before.Differences),
			Notes:    without(after.Twin.Notes, before.Twin.Notes),
		}
		if after.Twin.Refusal.Exists() && after.Twin.Refusal != before.Twin.Refusal {
			change.Refusals = []desired.Cause{after.Twin.Refusal}
		}
		if len(change.Changes)+len(change.Refusals)+len(change.Notes) > 0 {
			changes = append(changes, change)
		}
	}
	return changes, nil
}

func without[T comparable](items, known []T) []T {
	return slices.DeleteFunc(items, func(item T) bool { return slices.Contains(known, item) })
}
