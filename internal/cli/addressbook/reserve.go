package addressbook

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kvfleet/kvfleet/internal/writer"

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
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const pollInterval = 200 * time.Millisecond

// ReserveParked keeps a parked address for the Service that had it last.
func ReserveParked(ctx context.Context, c *fleetclient.Client, target Target) (Outcome, error) {
	parked, _, err := target.find(ctx, c)
	if err != nil {
		return Outcome{}, err
	}
	done := Outcome{Warnings: []string{}}
	for _, twin := range parked {
		if !names.IsReserved(twin) {
			origin, _ := names.OriginOf(twin)
			if twin, err = convert(ctx, c, twin, origin.Service); err != nil {
				return done, err
			}
		}
		done.Addresses = append(done.Addresses, Describe(twin))
	}
	return done, nil
}

// Reserve keeps an address for a name: the tenant's parked one that the reservation asks for, else the one
// parked under that name, else a new one. It waits up to patience for the allocator.
func Reserve(ctx context.Context, c *fleetclient.Client, id tenant.ID, r twinplan.Reservation, patience time.Duration) (Outcome, error) {
	twin, err := existing(ctx, c, id, r)
	switch {
	case err != nil:
	case twin == nil:
		twin, err = create(ctx, c, id, r, patience)
	case twin.Annotations[names.ReservedAnnotation] != r.Name.String():
		twin, err = convert(ctx, c, twin, r.Name)
	}
	if err != nil {
		return Outcome{}, err
	}
	return Outcome{Addresses: []Entry{Describe(twin)}, Warnings: []string{}}, nil
}

// existing returns the parked twin that is to be the reservation, or nil if that needs a new one.
func existing(ctx context.Context, c *fleetclient.Client, id tenant.ID, r twinplan.Reservation) (*corev1.Service, error) {
	twins, err := read(ctx, c, id)
	if err != nil {
		return nil, err
	}
	byName, byAddress := Target{Tenant: id, Service: r.Name}, Target{Tenant: id, Address: r.Address.String()}
	var found *corev1.Service
	for _, twin := range twins {
		named := byName.matches(twin) || slices.Contains(model.TwinClaims(twin), model.Claim{Kind: model.ByAddressName, Namespace: r.Name.Namespace, Value: r.Name.Name})
		requested, reserved := r.Address.IsValid() && byAddress.matches(twin), names.Stored(twin, names.ReservedAnnotation)
		fits := (requested || !r.Address.IsValid()) && twinplan.Fulfils(twin, r)
		switch {
		case !named && !requested:
		case !names.IsParked(twin) && requested:
			return nil, byAddress.notParked([]*corev1.Service{twin})
		case !names.IsParked(twin):
			return nil, byName.notParked([]*corev1.Service{twin})
		case reserved == r.Name.String() && !fits:
			return nil, fmt.Errorf("%s has a reservation already, with other settings; release it first", r.Name)
		case reserved != "" && reserved != r.Name.String() && requested:
			return nil, fmt.Errorf("%s is reserved for %s; release it first", byAddress, reserved)
		case requested && !fits:
			return nil, fmt.Errorf("%s is parked with another class, pool or IP family", byAddress)
		case fits && (reserved == r.Name.String() || reserved == "" && found == nil):
			found = twin
		}
	}
	return found, nil
}

func convert(ctx context.Context, c *fleetclient.Client, parked *corev1.Service, name types.NamespacedName) (*corev1.Service, error) {
	twin, writer := twinplan.Reserved(parked, name), writer.Writer{Client: c.Infra, Target: kube.Infra}
	if err := writer.Patch(ctx, twin, client.MergeFromWithOptions(parked, client.MergeFromWithOptimisticLock{})); err != nil {
		return nil, raced(err)
	}
	record(ctx, writer, names.AddressParked, twin, "the operator has reserved it")
	return twin, nil
}

func create(ctx context.Context, c *fleetclient.Client, id tenant.ID, r twinplan.Reservation, patience time.Duration) (*corev1.Service, error) {
	t, err := announced(ctx, c, id)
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
	err = wait.PollUntilContextTimeout(ctx, pollInterval, patience, true, func(context.Context) (bool, error) {
		err := c.Infra.Get(ctx, client.ObjectKeyFromObject(twin), twin)
		return len(twin.Status.LoadBalancer.Ingress) > 0, err
	})
	if err != nil && !wait.Interrupted(err) { // one that is still pending says so itself
		return nil, fmt.Errorf("the reservation is made, but cannot be read: %w", err)
	}
	record(ctx, writer, names.AddressAssigned, twin, "the operator has reserved it")
	return twin, nil
}

// announced keeps a mistyped tenant from holding an address for ever.
func announced(ctx context.Context, c *fleetclient.Client, id tenant.ID) (*fleetclient.Tenant, error) {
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

// checkFree refuses an address that another tenant holds, as far as the user may see. Beyond that the
// allocator leaves the reservation pending.
func checkFree(ctx context.Context, c *fleetclient.Client, r twinplan.Reservation) error {
	if !r.Address.IsValid() {
		return nil
	}
	twins, _ := c.ListHeld(ctx, "")
	for _, twin := range twins {
		if slices.Contains(model.HeldIPs(twin), r.Address) {
			e := Describe(twin)
			return fmt.Errorf("the address %s is %s for the Service %s of the tenant %s", r.Address, e.State, e.Service, e.Tenant)
		}
	}
	return nil
}
