package twinplan

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
)

// claimRecheck is how often a sweep looks whether a Service still claims a parked twin.
const claimRecheck = 5 * time.Second

// SweepPlan is what must be done now to a tenant's parked twins.
type SweepPlan struct {
	// Endings release twins, or repair the ones that stay.
	Endings []Ending
	// Recheck is how soon the plan changes by time alone, or zero if it does not.
	Recheck time.Duration
}

func (s *SweepPlan) recheckWithin(delay time.Duration) {
	s.Recheck = min(cmp.Or(s.Recheck, delay), delay)
}

// Sweep releases the parked twins that have expired or lost their address, and the oldest of those beyond
// maxRetained. The tenant must be synced or gone, since a twin stays while one of its Services claims it.
func Sweep(t desired.Tenant, parked []*corev1.Service, now time.Time) (sweep SweepPlan) {
	var protected, unclaimed []*corev1.Service
	for _, twin := range oldestFirst(t, parked) {
		until, err := ParkedUntil(twin)
		switch {
		case names.IsReserved(twin):
			protected = append(protected, twin)
		case lostKeptAddress(twin):
			why := "the allocator has taken its address back"
			sweep.Endings = append(sweep.Endings, Ending{Twin: twin, Why: why, Early: true})
		case Claimed(t, twin):
			protected = append(protected, twin)
			sweep.recheckWithin(claimRecheck)
		case err != nil: // a time that cannot be read never expires
			unclaimed = append(unclaimed, twin)
		case now.Before(until):
			unclaimed = append(unclaimed, twin)
			sweep.recheckWithin(until.Sub(now))
		default:
			sweep.Endings = append(sweep.Endings, Ending{Twin: twin, Why: "its time is up"})
		}
	}
	surplus := max(0, len(unclaimed)-maxRetained(t, unclaimed))
	sweep.Endings = slices.Concat(sweep.Endings,
		giveWay(unclaimed[:surplus], "its cluster has reached its limit of kept addresses, and it is the oldest"),
		Repair(t, slices.Concat(protected, unclaimed[surplus:])))
	return sweep
}

// Repair returns the updates that the tenant's twins need whatever its Services are, so the tenant may be out
// of reach. A parked twin gets its shape back, and a served one is prepared to outlive a deleted tenant.
func Repair(t desired.Tenant, twins []*corev1.Service) (updates []Ending) {
	for _, twin := range twins {
		repaired := twin.DeepCopy()
		switch {
		case twin.DeletionTimestamp != nil:
		case t.Parks(twin):
			setParkedShape(t, repaired)
		case t.BeingDeleted && t.Keeps(twin) && twin.Labels[names.InstanceLabel] != "":
			setClusterLabel(t, repaired)
		}
		if !equality.Semantic.DeepEqual(twin, repaired) {
			updates = append(updates, Ending{Twin: twin, Parked: repaired})
		}
	}
	return updates
}

// maxRetained returns the limit for the unclaimed twins, which are in order of age. No change of policy releases
// a twin, so a lowered limit takes effect only once another twin is parked under it.
func maxRetained(t desired.Tenant, unclaimed []*corev1.Service) int {
	if len(unclaimed) == 0 {
		return 0
	}
	newest := unclaimed[len(unclaimed)-1]
	stored, err := strconv.Atoi(newest.Annotations[names.MaxRetainedAnnotation])
	if err != nil || stored < 1 {
		return len(unclaimed)
	}
	return max(stored, t.Policy.Services.MaxRetained)
}

// oldestFirst returns those of the twins that are parked for the tenant, the longest parked first. A twin whose
// time cannot be read comes last, so that the damage does not cost it its address.
func oldestFirst(t desired.Tenant, twins []*corev1.Service) []*corev1.Service {
	parked := slices.DeleteFunc(slices.Clone(twins), func(twin *corev1.Service) bool {
		return !t.Parks(twin) || twin.DeletionTimestamp != nil
	})
	slices.SortFunc(parked, func(a, b *corev1.Service) int {
		atA, errA := readTime(a, names.ParkedAtAnnotation)
		atB, errB := readTime(b, names.ParkedAtAnnotation)
		return cmp.Or(desired.TrueFirst(errA == nil, errB == nil), atA.Compare(atB), desired.OlderFirst(a, b))
	})
	return parked
}

// expendable returns those of the twins that may be released early, the longest parked first. These are the
// parked twins that are not reserved and that no Service claims.
func expendable(t desired.Tenant, twins []*corev1.Service) []*corev1.Service {
	return slices.DeleteFunc(oldestFirst(t, twins), func(twin *corev1.Service) bool {
		return names.IsReserved(twin) || Claimed(t, twin)
	})
}

// giveWay releases parked twins before their time is up.
func giveWay(twins []*corev1.Service, why string) (released []Ending) {
	for _, twin := range twins {
		released = append(released, Ending{Twin: twin, Why: why, Early: true})
	}
	return released
}
