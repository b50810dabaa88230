// Package addressbook is behind `kvfleet addresses`: it says who holds which address, and reserves and
// releases addresses. It works from the infra cluster alone, and whether or not the controller runs.
package addressbook

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Entry describes one twin and its addresses. Scripts read its JSON, so fields may be added but not changed.
type Entry struct {
	Addresses []string `json:"addresses"`
	Tenant    string   `json:"tenant"`
	// Service is the one that the twin has, or had last.
	Service     string                `json:"service"`
	Twin        string                `json:"twin"`
	State       twinplan.AddressState `json:"state"`
	AddressName string                `json:"addressName,omitempty"`
	ReservedFor string                `json:"reservedFor,omitempty"`
	// Until is when a parked address expires.
	Until time.Time `json:"until,omitzero"`
	// LostOnHandback is true if cloud-provider-kubevirt would not find the twin, which it knows only by the
	// UID of a Service.
	LostOnHandback bool            `json:"lostOnRollback"`
	Problems       []desired.Cause `json:"problems"`
}

// Describe reads a twin, parked or not.
func Describe(twin *corev1.Service) Entry {
	origin, _ := names.HolderOf(twin)
	e := Entry{
		Addresses:      desired.Addresses(twin.Status.LoadBalancer.Ingress),
		Tenant:         origin.InfraID.String(),
		Service:        origin.Service.String(),
		Twin:           twin.Namespace + "/" + twin.Name,
		State:          twinplan.StateOf(twin),
		AddressName:    names.Stored(twin, names.AddressNameAnnotation),
		ReservedFor:    names.Stored(twin, names.ReservedAnnotation),
		LostOnHandback: names.IsParked(twin) || names.FirstName(twin) != twin.Name,
		Problems:       []desired.Cause{},
	}
	if id, err := names.TenantOf(twin); err == nil {
		e.Tenant = id.String()
	}
	if e.State == twinplan.AddressParked {
		e.Until, _ = twinplan.ParkedUntil(twin) // Damage reports the error
	}
	switch {
	case e.State == twinplan.AddressServed && e.ReservedFor == "":
	case e.State == twinplan.AddressReserved && len(e.Addresses) == 0:
		e.Problems = append(e.Problems, desired.Causef(names.AddressPending, "the allocator has given the "+
			"reservation no address; see kubectl -n %s describe service %s", twin.Namespace, twin.Name))
	case twinplan.Damage(twin).Exists():
		e.Problems = append(e.Problems, twinplan.Damage(twin))
	}
	return e
}

// List returns the installation's addresses, sorted by tenant and Service. If tenants are given, it
// returns only theirs. A tenant ID without a name stands for its whole namespace.
func List(ctx context.Context, c *fleetclient.Client, tenants ...tenant.ID) ([]Entry, error) {
	twins, err := read(ctx, c, tenants...)
	entries := []Entry{}
	for _, twin := range twins {
		e := Describe(twin)
		if len(e.Addresses) > 0 || e.State != twinplan.AddressServed {
			entries = append(entries, e)
		}
	}
	markConflicts(entries)
	slices.SortFunc(entries, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Service, b.Service), cmp.Compare(a.Twin, b.Twin))
	})
	return entries, err
}

// markConflicts adds a problem to each entry with an address that another tenant's entry has too.
func markConflicts(entries []Entry) {
	tenantsOf := map[string][]string{}
	for _, e := range entries {
		for _, address := range e.Addresses {
			tenantsOf[address] = append(tenantsOf[address], e.Tenant)
		}
	}
	for i := range entries {
		e := &entries[i]
		for _, address := range e.Addresses {
			other := slices.IndexFunc(tenantsOf[address], func(name string) bool { return name != e.Tenant })
			if other >= 0 {
				e.Problems = append(e.Problems, desired.Causef(names.AddressConflict,
					"the tenant %s has the address %s too", tenantsOf[address][other], address))
			}
		}
	}
}

// read returns the tenants' twins, parked or not, that have this installation's mark.
func read(ctx context.Context, c *fleetclient.Client, tenants ...tenant.ID) ([]*corev1.Service, error) {
	twins, err := c.ListHeld(ctx, c.InfraNamespaces(tenants...)...)
	if apierrors.IsForbidden(err) && len(tenants) == 0 {
		return nil, fmt.Errorf("name a namespace with -n: %w", err)
	}
	return slices.DeleteFunc(twins, func(twin *corev1.Service) bool {
		id, _ := names.TenantOf(twin) // an error gives the zero ID, which matches no named tenant
		wholeNamespace := tenant.ID{Namespace: id.Namespace}
		named := len(tenants) == 0 || slices.Contains(tenants, id) || slices.Contains(tenants, wholeNamespace)
		return !named || twin.Labels[names.InstanceLabel] != c.Instance
	}), err
}
