package addressbook

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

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
	ip, err := netip.ParseAddr(t.Address)
	switch {
	case t.Address == "":
		name := model.NameClaim(t.Service)
		formerBorrower := names.IsParked(twin) && model.Borrowed(twin, name)
		return slices.Contains(model.TwinClaims(twin), name) && !formerBorrower
	case err == nil:
		return slices.Contains(model.HeldIPs(twin), ip.Unmap())
	default:
		return slices.Contains(desired.Addresses(twin.Status.LoadBalancer.Ingress), t.Address)
	}
}

// find reads the target's twins, and fails if there is none. It also fails if two tenants have the address, as
// they can on separate networks.
func (t Target) find(ctx context.Context, c *fleetclient.Client) (parked, served []*corev1.Service, err error) {
	var scope []tenant.ID
	if t.Tenant != (tenant.ID{}) {
		scope = append(scope, t.Tenant)
	}
	twins, err := read(ctx, c, scope...)
	if err != nil {
		return nil, nil, err
	}
	tenants := sets.New[string]()
	for _, twin := range twins {
		if !t.matches(twin) || twin.DeletionTimestamp != nil {
			continue
		}
		tenants.Insert(Describe(twin).Tenant)
		if names.IsParked(twin) {
			parked = append(parked, twin)
		} else {
			served = append(served, twin)
		}
	}
	switch tenants.Len() {
	case 0:
		return nil, nil, fmt.Errorf("%s is not served, parked or reserved; see `kvfleet addresses`", t)
	case 1:
		return parked, served, nil
	default:
		return nil, nil, fmt.Errorf("%s is held by the tenants %s; name a TENANT and a NAMESPACE/NAME instead",
			t, text.List(sets.List(tenants), 5))
	}
}

// errServed says that the twin is served, and then why that stops the command.
func (t Target) errServed(twin *corev1.Service, consequence string) error {
	e := Describe(twin)
	return fmt.Errorf("%s is served, for the Service %s of the tenant %s; %s", t, e.Service, e.Tenant, consequence)
}
