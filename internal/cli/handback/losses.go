package handback

import (
	"cmp"
	"slices"

	"github.com/kvfleet/kvfleet/internal/cli/addressbook"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
)

// losses returns the addresses that KCCM would not find, since it knows a twin only by its Service's UID.
func (h tenantTwins) losses() []addressbook.Entry {
	held := slices.Clone(h.parked)
	for _, t := range h.twins {
		held = append(held, t.Service)
	}
	lost := []addressbook.Entry{}
	for _, twin := range held {
		if entry := addressbook.Describe(twin); entry.LostOnHandback {
			lost = append(lost, entry)
		}
	}
	slices.SortFunc(lost, func(a, b addressbook.Entry) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Twin, b.Twin))
	})
	return lost
}

// needsConsent reports whether a served or reserved address would be lost. One that is merely parked
// would expire anyway.
func (r Result) needsConsent() bool {
	return slices.ContainsFunc(r.Lost, func(e addressbook.Entry) bool { return e.State != twinplan.AddressParked })
}

// Fate says what a handback does to an address that it loses.
func Fate(lost addressbook.Entry) string {
	if lost.State == twinplan.AddressServed {
		return "the Service gets a new address; this one answers until you delete the twin " + lost.Twin
	}
	return "it is " + string(lost.State) + ", and is released"
}
