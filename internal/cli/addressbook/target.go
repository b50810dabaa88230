package addressbook

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/text"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Target names twins by an address, or by a tenant and a Service.
type Target struct {
	// Address is an IP or a host name.
	Address string
	// Tenant may have only a namespace, or be zero, if there is an Address.
	Tenant  tenant.ID
	Service types.NamespacedName
}

func (t Target) String() string {
	if t.Address != "" {
		return "the address " + t.Address
	}
	return fmt.Sprintf("the address of %s in the tenant %s", t.Service, t.Tenant)
}

func (t Target) matches(twin *corev1.Service) bool {
	switch ip, err := netip.ParseAddr(t.Address); {
	case t.Address == "":
		name := model.NameClaim(t.Service)
		return slices.Contains(model.TwinClaims(twin), name) && (!names.IsParked(twin) || !model.Borrowed(twin, name))
	case err == nil:
		return slices.Contains(model.HeldIPs(twin), ip.Unmap())
	default:
		return slices.Contains(desired.Addresses(twin.Status.LoadBalancer.Ingress), t.Address)
	}
}

// find reads the target's twins, and fails unless one is parked. Separate networks can give two tenants
// the same address, and then it is not enough to go by.
func (t Target) find(ctx context.Context, c *fleetclient.Client) (parked, served []*corev1.Service, err error) {
	var scope []tenant.ID
	if t.Tenant != (tenant.ID{}) {
		scope = append(scope, t.Tenant)
	}
	twins, err := read(ctx, c, scope...)
	var tenants []string
	for _, twin := range twins {
		switch {
		case !t.matches(twin) || twin.DeletionTimestamp != nil:
		case names.IsParked(twin):
			parked, tenants = append(parked, twin), append(tenants, Describe(twin).Tenant)
		default:
			served = append(served, twin)
		}
	}
	if tenants = slices.Compact(slices.Sorted(slices.Values(tenants))); len(tenants) > 1 {
		return nil, nil, fmt.Errorf("%s is parked for the tenants %s; name a TENANT and a NAMESPACE/NAME instead", t, text.List(tenants, 5))
	}
	if err == nil && len(parked) == 0 {
		err = t.notParked(served)
	}
	return parked, served, err
}

// notParked says why there is nothing to act on.
func (t Target) notParked(served []*corev1.Service) error {
	if len(served) == 0 {
		return fmt.Errorf("%s is not parked or reserved; see `kvfleet addresses`", t)
	}
	e := Describe(served[0])
	return fmt.Errorf("%s is served, for the Service %s of the tenant %s; only a parked address can be reserved or released", t, e.Service, e.Tenant)
}
