package twinplan

import (
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
)

// A parked twin holds an address and counts towards the infra cluster's ResourceQuotas. It gives way when that
// keeps a Service of its own tenant from being served.

// displaceParkedTwin releases a parked twin for a twin that waits for an address of an exhausted pool.
//
// The allocator's reason stays visible for a while after an address is freed, so acting on the reason alone
// would release all parked twins. The waiting twin therefore records each step in DisplacesAnnotation:
//
//  1. It names the parked twin that is to go.
//  2. That twin is released.
//  3. It replaces the name with the time. This write also makes kube-vip try again.
//  4. If it still has no address after allocatorTimeout, it starts over.
func (p *Plan) displaceParkedTwin(v desired.View) {
	annotations := p.Twin.Annotations
	if hasAddress(v.Twin) {
		delete(annotations, names.DisplacesAnnotation)
		return
	}
	if !poolIsExhausted(v) {
		return
	}
	since, named := readDisplacement(v.Twin)
	candidates := parkedInSamePool(v)
	if named != "" {
		i := slices.IndexFunc(candidates, func(twin *corev1.Service) bool { return twin.Name == named })
		if i >= 0 {
			const why = "another Service of its cluster needs an address, and the pool has none left"
			p.EndFirst = append(p.EndFirst, giveWay(candidates[i:i+1], why)...)
		} else {
			annotations[names.DisplacesAnnotation] = formatTime(v.Now)
		}
		return
	}
	if left := since.Add(allocatorTimeout).Sub(v.Now); !since.IsZero() && left > 0 {
		p.Recheck = left
		return
	}
	for _, candidate := range candidates {
		if !isBeingDisplaced(v.Tenant, candidate) {
			annotations[names.DisplacesAnnotation] = formatTime(v.Now) + " " + candidate.Name
			return
		}
	}
	p.Recheck = allocatorTimeout // another twin may be parked by then
}

func readDisplacement(twin *corev1.Service) (since time.Time, parkedTwin string) {
	stored, parkedTwin, _ := strings.Cut(names.Stored(twin, names.DisplacesAnnotation), " ")
	since, _ = time.Parse(time.RFC3339, stored) // a damaged time counts as none
	return since, parkedTwin
}

func isBeingDisplaced(t desired.Tenant, parked *corev1.Service) bool {
	return t.Inventory.AnyTwin(func(twin *corev1.Service) bool {
		_, named := readDisplacement(twin)
		return named == parked.Name
	})
}

// poolIsExhausted reports whether the allocator says that it has no free address for the view's twin.
func poolIsExhausted(v desired.View) bool {
	if condition := CiliumCondition(v.Twin); condition != nil {
		return condition.Status == metav1.ConditionFalse && condition.Reason == "out_of_ips"
	}
	const metalLB, kubeVIP = "no available IPs", "no addresses available"
	return strings.Contains(v.AllocationEvent, metalLB) || strings.Contains(v.AllocationEvent, kubeVIP)
}

// parkedInSamePool returns the parked twins whose release would free an address for the view's Service.
func parkedInSamePool(v desired.View) []*corev1.Service {
	return slices.DeleteFunc(expendable(v.Tenant, v.Inventory.ParkedTwins()), func(parked *corev1.Service) bool {
		sharers := sharersOf(v.Tenant, parked)
		staysInUse := len(expendable(v.Tenant, sharers)) < len(sharers)
		return staysInUse || whyUnsuitable(v.Tenant, v.Service, parked) != ""
	})
}

// quotaDenial matches the API server's message for a ResourceQuota. Each group is a list like "a=1,b=2".
var quotaDenial = regexp.MustCompile(`exceeded quota: \S+, requested: (\S+), used: (\S+), limited: (\S+)$`)

// MakeRoomInInfra returns the parked twins to release after the infra cluster has refused to write a twin with
// this message. It returns none unless the cause is a ResourceQuota or the node port range, and releasing
// them would be enough.
func MakeRoomInInfra(t desired.Tenant, refusal string) []Ending {
	var excess Usage
	if strings.Contains(refusal, "failed to allocate a nodePort: range is full") {
		excess.NodePorts = 1
	}
	if lists := quotaDenial.FindStringSubmatch(refusal); lists != nil {
		requested, used, limited := parseAmounts(lists[1]), parseAmounts(lists[2]), parseAmounts(lists[3])
		for name := range requested {
			over := requested[name] + used[name] - limited[name]
			if name == string(corev1.ResourceServicesNodePorts) {
				excess.NodePorts = over
			} else {
				excess.Twins = max(excess.Twins, over) // all other resources of a Service count objects
			}
		}
	}
	if !excess.isPositive() {
		return nil
	}
	chosen, _ := chooseToFree(expendable(t, t.Inventory.ParkedTwins()), excess)
	return giveWay(chosen, "another Service of its cluster needs its place in the infra cluster")
}

func parseAmounts(list string) map[string]int {
	amounts := map[string]int{}
	for entry := range strings.SplitSeq(list, ",") {
		name, value, _ := strings.Cut(entry, "=")
		if quantity, err := resource.ParseQuantity(value); err == nil {
			amounts[name] = int(quantity.Value())
		}
	}
	return amounts
}
