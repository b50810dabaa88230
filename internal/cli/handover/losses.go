package handover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kvfleet/kvfleet/internal/cli/addressbook"
	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
)

// ErrWouldLoseAddresses comes with results that name them. Nothing has been written.
var ErrWouldLoseAddresses = errors.New("the handback would lose addresses")

// losses returns the addresses that KCCM would not find, since it knows a twin only by its Service's UID.
func (h tenantTwins) losses() []addressbook.Entry {
	lost, held := []addressbook.Entry{}, slices.Clone(h.parked)
	for _, t := range h.twins {
		held = append(held, t.Service)
	}
	for _, twin := range held {
		if e := addressbook.Describe(twin); e.LostOnHandback {
			lost = append(lost, e)
		}
	}
	slices.SortFunc(lost, func(a, b addressbook.Entry) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Twin, b.Twin))
	})
	return lost
}

// lose releases the tenant's parked twins, which nothing would release later. It reads again, since the
// controller may have parked or taken over one before it stopped.
func (s *Selection) lose(ctx context.Context, t *fleetclient.Tenant, allowed bool) ([]addressbook.Entry, error) {
	h, _, err := s.read(ctx, t)
	if err != nil {
		return nil, err
	}
	lost := h.losses()
	if len(lost) > 0 && !allowed {
		return nil, fmt.Errorf("the address of %s has just been parked or inherited; run handback again to see what it would lose", lost[0].Service)
	}
	for _, twin := range h.parked {
		if err := addressbook.ReleaseTwin(ctx, s.Client, twin, "its tenant is handed back"); err != nil {
			return nil, err
		}
	}
	return lost, nil
}

// Fate says what a handback does to an address that it loses.
func Fate(lost addressbook.Entry) string {
	if lost.State == twinplan.AddressServed {
		return "the Service gets a new address; this one answers until you delete the twin " + lost.Twin
	}
	return "it is " + string(lost.State) + ", and is released"
}
