package addressbook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/writer"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const pollInterval = 200 * time.Millisecond

// ReserveHeld reserves an address that is served or parked, for the Service that has it or had it last.
func ReserveHeld(ctx context.Context, c *fleetclient.Client, target Target) (Outcome, error) {
	parked, served, err := target.find(ctx, c)
	if err != nil {
		return Outcome{}, err
	}
	done := Outcome{Warnings: []string{}}
	for _, twin := range slices.Concat(served, parked) {
		if !names.IsReserved(twin) {
			origin, _ := names.OriginOf(twin)
			twin, err = reserveExisting(ctx, c, twin, origin.Service)
			if err != nil {
				return done, err
			}
		}
		done.Addresses = append(done.Addresses, Describe(twin))
	}
	return done, nil
}

// Reserve keeps an address for a name. It uses the tenant's twin that has the requested address or that name,
// or else creates one. It waits up to timeout for the allocator to give a new twin its address.
func Reserve(
	ctx context.Context, c *fleetclient.Client, id tenant.ID, r twinplan.Reservation, timeout time.Duration,
) (Outcome, error) {
	twins, err := read(ctx, c, id)
	if err != nil {
		return Outcome{}, err
	}
	twin, err := chooseTwin(twins, id, r)
	switch {
	case err != nil:
	case twin == nil:
		twin, err = create(ctx, c, id, r, timeout)
	case twin.Annotations[names.ReservedAnnotation] != r.Name.String():
		twin, err = reserveExisting(ctx, c, twin, r.Name)
	}
	if err != nil {
		return Outcome{}, err
	}
	return Outcome{Addresses: []Entry{Describe(twin)}, Warnings: []string{}}, nil
}

// chooseTwin returns the one of the tenant's twins that becomes the reservation, or nil if a new one is needed.
func chooseTwin(twins []*corev1.Service, id tenant.ID, r twinplan.Reservation) (*corev1.Service, error) {
	byName, byAddress := Target{Tenant: id, Service: r.Name}, Target{Tenant: id, Address: r.Address.String()}
	addressName := model.Claim{Kind: model.ByAddressName, Namespace: r.Name.Namespace, Value: r.Name.Name}
	var reserved, served, parked *corev1.Service
	for _, twin := range twins {
		hasName := byName.matches(twin) || slices.Contains(model.TwinClaims(twin), addressName)
		hasAddress := r.Address.IsValid() && byAddress.matches(twin)
		concerned := hasName || hasAddress
		if !concerned || twin.DeletionTimestamp != nil {
			continue
		}
		reservedFor, isServed := names.Stored(twin, names.ReservedAnnotation), !names.IsParked(twin)
		wanted := r
		if isServed { // the operator need not repeat the class of a Service that exists
			wanted.Class = cmp.Or(r.Class, names.Stored(twin, names.ClassAnnotation))
		}
		addressFits := hasAddress || !r.Address.IsValid()
		fits := addressFits && twinplan.Fulfils(twin, wanted)
		switch {
		case reservedFor == r.Name.String() && fits:
			reserved = twin
		case reservedFor == r.Name.String():
			return nil, fmt.Errorf("%s has a reservation already, with other settings; release it first", r.Name)
		case reservedFor != "" && (hasAddress || isServed):
			held := Target{Address: strings.Join(Describe(twin).Addresses, ",")}
			return nil, fmt.Errorf("%s is reserved for %s; release it first", held, reservedFor)
		case isServed && !hasName:
			return nil, byAddress.errServed(twin, "it can be reserved only for that Service")
		case isServed && !fits:
			return nil, byName.errServed(twin, "it has another address, class, pool or IP family than you ask for")
		case isServed:
			served = twin
		case hasAddress && !fits:
			return nil, fmt.Errorf("%s is parked with another class, pool or IP family", byAddress)
		case fits && reservedFor == "":
			parked = cmp.Or(parked, twin)
		}
	}
	return cmp.Or(reserved, served, parked), nil
}

func reserveExisting(
	ctx context.Context, c *fleetclient.Client, existing *corev1.Service, name types.NamespacedName,
) (*corev1.Service, error) {
	twin, infra := twinplan.AsReservation(existing, name), writer.Writer{Client: c.Infra, Target: kube.Infra}
	patch := client.MergeFromWithOptions(existing, client.MergeFromWithOptimisticLock{})
	if err := infra.Patch(ctx, twin, patch); err != nil {
		return nil, raced(err)
	}
	record(ctx, infra, names.AddressReserved, twin, "the operator has run `kvfleet addresses reserve`")
	return twin, nil
}

func create(
	ctx context.Context, c *fleetclient.Client, id tenant.ID, r twinplan.Reservation, timeout time.Duration,
) (*corev1.Service, error) {
	t, err := findTenant(ctx, c, id)
	if err != nil {
		return nil, err
	}
	if _, served := t.Policy.Services.ForClass(r.Class); !served {
		return nil, fmt.Errorf("--class: the policy of %s serves no Service of the class %q", id, r.Class)
	}
	if err := checkFree(ctx, c, r); err != nil {
		return nil, err
	}
	owner := desired.Tenant{Installation: c.Installation, ID: id, FoundBy: t.Object.Kind, Policy: t.Policy}
	twin, writer := twinplan.Reserve(owner, r, time.Now()), writer.Writer{Client: c.Infra, Target: kube.Infra}
	if err := writer.Create(ctx, twin); err != nil {
		return nil, raced(err)
	}
	err = wait.PollUntilContextTimeout(ctx, pollInterval, timeout, true, func(context.Context) (bool, error) {
		err := c.Infra.Get(ctx, client.ObjectKeyFromObject(twin), twin)
		return len(twin.Status.LoadBalancer.Ingress) > 0, err
	})
	if err != nil && !wait.Interrupted(err) { // Describe reports a reservation that is still pending
		return nil, fmt.Errorf("the reservation is made, but cannot be read: %w", err)
	}
	record(ctx, writer, names.AddressAssigned, twin, "the operator has reserved it")
	return twin, nil
}

// findTenant fails for an unknown tenant, so that a mistyped name does not hold an address for ever.
func findTenant(ctx context.Context, c *fleetclient.Client, id tenant.ID) (*fleetclient.Tenant, error) {
	tenants, err := c.Tenants(ctx, id)
	if err != nil {
		return nil, err
	}
	t, err := tenants.Find(id)
	if err == nil && t.Takeover == names.HandBack {
		return nil, errors.New("the tenant is handed back, and cloud-provider-kubevirt knows no reservations")
	}
	return t, err
}

// checkFree refuses an address that another tenant holds, as far as the user may list twins. Not every
// allocator would refuse it.
func checkFree(ctx context.Context, c *fleetclient.Client, r twinplan.Reservation) error {
	if !r.Address.IsValid() {
		return nil
	}
	twins, _ := c.ListHeld(ctx, "")
	for _, twin := range twins {
		if slices.Contains(model.HeldIPs(twin), r.Address) {
			e := Describe(twin)
			return fmt.Errorf("the address %s is %s for the Service %s of the tenant %s",
				r.Address, e.State, e.Service, e.Tenant)
		}
	}
	return nil
}
