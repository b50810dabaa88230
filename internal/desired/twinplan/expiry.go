package twinplan

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// claimRecheck is how often a twin whose time is up looks whether a Service would still take it.
const claimRecheck = 5 * time.Second

// SweepPlan is what is due among a tenant's parked twins.
type SweepPlan struct {
	// Endings release twins, or put back what someone has changed on them.
	Endings []Ending
	// Recheck is how soon more is due by time alone, or zero.
	Recheck time.Duration
}

// Sweep releases the twins whose time is up, and the oldest of those that are too many. The tenant must be
// synced or gone, since a twin stays while one of its Services would take it.
func Sweep(t desired.Tenant, parked []*corev1.Service, now time.Time) (sweep SweepPlan) {
	parked = inOrderOfAge(t, parked)
	wait := func(left time.Duration) { sweep.Recheck = min(cmp.Or(sweep.Recheck, left), left) }
	var kept, yielding []*corev1.Service
	for _, twin := range parked {
		switch until, damaged := ParkedUntil(twin); {
		case names.IsReserved(twin):
			kept = append(kept, twin)
		case Claimed(t, twin):
			kept = append(kept, twin)
			wait(claimRecheck)
		case damaged != nil:
			yielding = append(yielding, twin)
		case now.Before(until):
			yielding = append(yielding, twin)
			wait(until.Sub(now))
		default:
			sweep.Endings = append(sweep.Endings, Ending{Twin: twin, Why: "its time is up"})
		}
	}
	surplus := max(0, len(yielding)-maxRetained(t, yielding))
	sweep.Endings = append(sweep.Endings, endings(yielding[:surplus], "it is the oldest of more than services.maxRetained")...)
	for _, twin := range append(kept, yielding[surplus:]...) {
		if len(twin.Spec.Selector) > 0 || twin.Labels[names.ClusterLabel] != "" {
			sweep.Endings = append(sweep.Endings, Ending{Twin: twin, Parked: shutOff(twin.DeepCopy())})
		}
	}
	return sweep
}

// maxRetained lets a lower limit take effect with the next parking: no change of policy releases a twin.
func maxRetained(t desired.Tenant, oldestFirst []*corev1.Service) int {
	if len(oldestFirst) == 0 {
		return 0
	}
	stored, err := strconv.Atoi(oldestFirst[len(oldestFirst)-1].Annotations[names.MaxRetainedAnnotation])
	if err != nil || stored < 1 {
		return len(oldestFirst)
	}
	return max(stored, t.Policy.Services.MaxRetained)
}

// inOrderOfAge returns the tenant's own among parked, the longest parked first. One whose time is damaged
// comes last, so that the damage costs no address.
func inOrderOfAge(t desired.Tenant, parked []*corev1.Service) []*corev1.Service {
	parked = slices.DeleteFunc(slices.Clone(parked), func(twin *corev1.Service) bool { return !t.Parks(twin) || twin.DeletionTimestamp != nil })
	slices.SortFunc(parked, func(a, b *corev1.Service) int {
		atA, errA := readTime(a, names.ParkedAtAnnotation)
		atB, errB := readTime(b, names.ParkedAtAnnotation)
		return cmp.Or(desired.TrueFirst(errA == nil, errB == nil), atA.Compare(atB), desired.OlderFirst(a, b))
	})
	return parked
}

// yielding returns the parked twins that may give way, in the order in which they do.
func yielding(t desired.Tenant, parked []*corev1.Service) []*corev1.Service {
	return slices.DeleteFunc(inOrderOfAge(t, parked), func(twin *corev1.Service) bool { return names.IsReserved(twin) || Claimed(t, twin) })
}

func endings(twins []*corev1.Service, why string) (released []Ending) {
	for _, twin := range twins {
		released = append(released, Ending{Twin: twin, Why: why})
	}
	return released
}

// makeRoom returns the parked twins that must go so that one more twin stays within the tenant's limit,
// and whether that is enough.
func makeRoom(v desired.View) (released []Ending, enough bool) {
	over := v.TwinCount + 1 - maxTwins(v.Tenant)
	if over <= 0 {
		return nil, true
	}
	parked := v.Inventory.ParkedTwins()
	for _, twin := range parked {
		if twin.DeletionTimestamp != nil || !v.Parks(twin) {
			over--
		}
	}
	yielding := yielding(v.Tenant, parked)
	if over > len(yielding) {
		return nil, false
	}
	return endings(yielding[:max(0, over)], "a new Service needs its place within services.maxLoadBalancers"), true
}

// blockers returns the parked twins that hold a port which twin needs on an address that it shares.
func blockers(t desired.Tenant, twin *corev1.Service) []Ending {
	if len(model.Pick(twin.Annotations, sharingKeys)) == 0 {
		return nil
	}
	blocking := slices.DeleteFunc(t.Inventory.ParkedTwins(), func(parked *corev1.Service) bool {
		return parked.Name == twin.Name || !sameKey(twin, parked) || !samePort(twin, parked) || !wouldShare(t, twin, parked)
	})
	return endings(yielding(t, blocking), "a Service needs its port on the address that they share")
}

// formerSharers returns the parked twins that hold the address of have under a sharing key which want no
// longer has. The allocator would move the served twin and leave them the address.
func formerSharers(t desired.Tenant, have, want *corev1.Service) []Ending {
	if have == nil || sameKey(have, want) {
		return nil
	}
	pools := model.Pick(want.Annotations, poolKeys)
	if !holdsAll(have, requestedAddresses(want)) || len(pools) > 0 && !placedAs(have, pools, have.Annotations) {
		return nil // it asks to be moved
	}
	holders := slices.DeleteFunc(sharers(t, have), func(other *corev1.Service) bool { return !sameKey(have, other) })
	yielding := yielding(t, holders)
	if len(yielding) < len(holders) {
		return nil // one of them stays, so it is moved anyway
	}
	// A dual-stack twin is listed once for each address.
	return endings(slices.CompactFunc(yielding, func(a, b *corev1.Service) bool { return a.Name == b.Name }), "a Service on its address has changed its sharing key")
}

func sameKey(a, b *corev1.Service) bool {
	keys := slices.Collect(maps.Values(model.Pick(a.Annotations, sharingKeys)))
	return slices.ContainsFunc(sharingKeys, func(key string) bool { return slices.Contains(keys, b.Annotations[key]) })
}

func requestedAddresses(twin *corev1.Service) map[string]string {
	asked := map[string]string{}
	maps.Copy(asked, model.Pick(twin.Annotations, addressKeys))
	desired.SetOrDelete(asked, loadBalancerIPKey, twin.Spec.LoadBalancerIP)
	return asked
}

// wouldShare reports whether twin has the parked twin's address, asks for it, or would join a Service on it.
func wouldShare(t desired.Tenant, twin, parked *corev1.Service) bool {
	asked := requestedAddresses(twin)
	return len(asked) > 0 && holdsAll(parked, asked) || slices.ContainsFunc(sharers(t, parked), func(other *corev1.Service) bool {
		return other.Name == twin.Name || len(asked)+len(twin.Status.LoadBalancer.Ingress) == 0 && !names.IsParked(other)
	})
}

func samePort(a, b *corev1.Service) bool {
	return slices.ContainsFunc(a.Spec.Ports, func(p corev1.ServicePort) bool {
		return slices.ContainsFunc(b.Spec.Ports, func(q corev1.ServicePort) bool { return p.Port == q.Port && p.Protocol == q.Protocol })
	})
}
