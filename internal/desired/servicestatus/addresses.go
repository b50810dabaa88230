package servicestatus

import (
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/text"
)

// ownIngress returns the twin's addresses, without those that another tenant had first.
func ownIngress(v desired.View) []corev1.LoadBalancerIngress {
	if !v.HasTwin() {
		return nil
	}
	ingress := v.Twin.Status.LoadBalancer.Ingress
	if len(v.TakenAddresses) == 0 {
		return ingress
	}
	return slices.DeleteFunc(slices.Clone(ingress), func(entry corev1.LoadBalancerIngress) bool {
		return slices.Contains(v.TakenAddresses, entry.IP)
	})
}

func addressConflict(v desired.View) desired.Cause {
	if !v.HasTwin() || len(v.TakenAddresses) == 0 {
		return desired.Cause{}
	}
	return desired.Causef(names.AddressConflict, "the infra cluster has assigned an address that is already in use; "+
		"request another address, or ask the operator")
}

// requestedMoveTime is how long after a tenant has asked for another address the loss of the old one is expected.
const requestedMoveTime = 5 * time.Minute

// addressLost names the addresses that the Service shows and is about to lose, unless it has asked for that.
func addressLost(v desired.View, next []corev1.LoadBalancerIngress) desired.Cause {
	if !v.HasTwin() {
		return desired.Cause{}
	}
	requestedAt, _ := time.Parse(time.RFC3339, names.Stored(v.Twin, names.AddressRequestedAt)) // zero if there is none
	if v.Now.Sub(requestedAt) < requestedMoveTime {
		return desired.Cause{}
	}
	var lost []string
	for _, shown := range v.Service.Balancer.Ingress {
		stays := slices.ContainsFunc(next, func(entry corev1.LoadBalancerIngress) bool { return entry.IP == shown.IP })
		family := corev1.IPv4Protocol
		if netutils.IsIPv6String(shown.IP) {
			family = corev1.IPv6Protocol
		}
		if shown.IP != "" && !stays && slices.Contains(v.Service.Balancer.Families, family) {
			lost = append(lost, shown.IP)
		}
	}
	if len(lost) == 0 {
		return desired.Cause{}
	}
	return desired.Causef(names.AddressChanged, "the load balancer no longer has the address %s; update the DNS "+
		"records and firewalls that name it", text.List(lost, 2))
}

// whyPending is for a Service that has no address.
func whyPending(v desired.View) desired.Cause {
	said := v.AllocationEvent
	if denial := ciliumDenial(v); denial != "" {
		said = denial
	}
	if said == "" {
		return desired.Causef(names.AddressPending, "waiting for the infra cluster to assign an address")
	}
	return allocatorSays(v, said)
}

// missingAddress is for a Service that has an address, and says why it lacks another.
func missingAddress(v desired.View) desired.Cause {
	said := ciliumDenial(v)
	// An Event outlives its cause, so it counts only while an address is missing that the twin requires.
	requiresBoth := ptr.Deref(v.Twin.Spec.IPFamilyPolicy, "") == corev1.IPFamilyPolicyRequireDualStack
	if said == "" && requiresBoth && len(v.Twin.Status.LoadBalancer.Ingress) == 1 {
		said = v.AllocationEvent
	}
	if said == "" {
		return desired.Cause{}
	}
	return allocatorSays(v, said)
}

// ciliumDenial returns the message with which Cilium's allocator says that it cannot satisfy the twin, or "".
func ciliumDenial(v desired.View) string {
	if !v.HasTwin() {
		return ""
	}
	condition := twinplan.CiliumCondition(v.Twin)
	if condition == nil || condition.Status != metav1.ConditionFalse {
		return ""
	}
	return condition.Message
}

var (
	// slashed matches "namespace/name", with which allocators name the Service that holds an address. It
	// also matches annotation keys, ranges and ports, which notAName tells apart.
	slashed  = regexp.MustCompile(`[A-Za-z0-9.-]+/[A-Za-z0-9-]+`)
	notAName = regexp.MustCompile(`[A-Z]|\w\.\w|/\d+$`)
	// othersKey matches the sharing key or selector of the Service that holds an address, in MetalLB's words.
	othersKey = regexp.MustCompile(`(existing sharing key) "(\\.|[^"])*"`)
)

// allocatorSays passes an allocator's message on, without what it says of other tenants.
func allocatorSays(v desired.View, said string) desired.Cause {
	said = slashed.ReplaceAllStringFunc(othersKey.ReplaceAllString(said, "$1"), func(name string) string {
		switch {
		case strings.HasSuffix(name, "/"+v.TwinName(v.Service)):
			return v.Service.Key.String()
		case notAName.MatchString(name):
			return name
		default:
			return "another Service"
		}
	})
	return desired.Causef(names.AllocationFailed, "the infra cluster's allocator says: %s", said)
}
