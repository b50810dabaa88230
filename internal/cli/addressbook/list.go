// Package addressbook is behind `kvfleet addresses`: it says who holds which address, and reserves and
// releases parked ones. It works from the infra cluster alone, and whether or not the controller runs.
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

// Entry is one twin's hold on its addresses. Scripts read its JSON, so fields may be added but not changed.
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
	// LostOnRollback says that a controller which knows twins only by their Service's UID would give the
	// Service another address, or never use or release this one.
	LostOnRollback bool            `json:"lostOnRollback"`
	Problems       []desired.Cause `json:"problems"`
}

// Describe reads a twin, parked or not.
func Describe(twin *corev1.Service) Entry {
	origin, _ := names.HolderOf(twin)
	e := Entry{
		Addresses: desired.Addresses(twin.Status.LoadBalancer.Ingress), Tenant: origin.InfraID.String(), Service: origin.Service.String(),
		Twin: twin.Namespace + "/" + twin.Name, State: twinplan.StateOf(twin), Problems: []desired.Cause{},
		AddressName: names.Stored(twin, names.AddressNameAnnotation), ReservedFor: names.Stored(twin, names.ReservedAnnotation),
		LostOnRollback: names.IsParked(twin) || names.FirstName(twin) != twin.Name,
	}
	if id, err := names.TenantOf(twin); err == nil {
		e.Tenant = id.String()
	}
	switch {
	case e.State == twinplan.AddressReserved && len(e.Addresses) == 0:
		e.Problems = append(e.Problems, desired.Causef(names.AddressPending, "the allocator has given the reservation no address; see kubectl -n %s describe service %s", twin.Namespace, twin.Name))
	case e.State == twinplan.AddressParked:
		e.Until, _ = twinplan.ParkedUntil(twin) // Damage says why there is none
		if damage := twinplan.Damage(twin); damage.Exists() {
			e.Problems = append(e.Problems, damage)
		}
	}
	return e
}

// List returns the installation's addresses, sorted by tenant and Service. It keeps those of the tenants,
// if any are named. One with no name stands for its whole namespace.
func List(ctx context.Context, c *fleetclient.Client, tenants ...tenant.ID) ([]Entry, error) {
	twins, err := read(ctx, c, tenants...)
	entries := []Entry{}
	for _, twin := range twins {
		if e := Describe(twin); len(e.Addresses) > 0 || e.State != twinplan.AddressServed {
			entries = append(entries, e)
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Service, b.Service), cmp.Compare(a.Twin, b.Twin))
	})
	return entries, err
}

// read returns the twins of List that have this installation's mark.
func read(ctx context.Context, c *fleetclient.Client, tenants ...tenant.ID) ([]*corev1.Service, error) {
	twins, err := c.ListHeld(ctx, c.InfraNamespaces(tenants...)...)
	if apierrors.IsForbidden(err) && len(tenants) == 0 {
		return nil, fmt.Errorf("name a namespace with -n: %w", err)
	}
	return slices.DeleteFunc(twins, func(twin *corev1.Service) bool {
		id, _ := names.TenantOf(twin) // the zero ID is no tenant that can be named
		named := len(tenants) == 0 || slices.Contains(tenants, id) || slices.Contains(tenants, tenant.ID{Namespace: id.Namespace})
		return !named || twin.Labels[names.InstanceLabel] != c.Instance
	}), err
}
