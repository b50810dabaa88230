package desired_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
)

const firstIPv4, secondIPv4, firstIPv6 = "198.51.100.1", "198.51.100.2", "2001:db8::1"

func ingressAt(ips ...string) (ingress []corev1.LoadBalancerIngress) {
	for _, ip := range ips {
		ingress = append(ingress, corev1.LoadBalancerIngress{IP: ip})
	}
	return ingress
}

// newServedWorld has a dual-stack Service with a pod, and a twin with these addresses.
func newServedWorld(ips ...string) *world {
	w := newWorld()
	w.Service.Balancer.Families = []corev1.IPFamily{v4, v6}
	w.run("a", "host", "10.0.0.1", "fd00::1")
	w.place(ready("a"))
	w.settle()
	w.Twin.Status.LoadBalancer.Ingress = ingressAt(ips...)
	return w
}

func TestWhatAServiceIsToldOfItsAddresses(t *testing.T) {
	cilium := func(satisfied metav1.ConditionStatus) func(*world) {
		return func(w *world) {
			w.Twin.Status.Conditions = []metav1.Condition{
				{Type: "cilium.io/IPAMRequestSatisfied", Status: satisfied, Message: "no IPv6 pool"},
			}
		}
	}
	event := func(policy corev1.IPFamilyPolicy) func(*world) {
		return func(w *world) { w.Twin.Spec.IPFamilyPolicy, w.AllocationEvent = &policy, "no IPv6 pool" }
	}
	takeIPv4 := func(w *world) { w.TakenAddresses = []string{firstIPv4} }
	one, both := []string{firstIPv4}, []string{firstIPv4, firstIPv6}
	for _, test := range []struct {
		name            string
		assigned, shown []string
		change          func(*world)
		ready, degraded names.Reason
		says            string
	}{
		{
			name:     "an address that another tenant had first is not shown",
			assigned: one,
			change:   takeIPv4,
			ready:    names.AddressConflict, says: "already in use",
		},
		{
			name:     "but the other family's is",
			assigned: both, shown: []string{firstIPv6},
			change: takeIPv4,
			ready:  names.Served, degraded: names.AddressConflict,
		},
		{
			name:     "Cilium says why one address is missing",
			assigned: one, shown: one,
			change: cilium(metav1.ConditionFalse),
			ready:  names.Served, degraded: names.AllocationFailed, says: "no IPv6 pool",
		},
		{
			name:     "Cilium is satisfied",
			assigned: one, shown: one,
			change: cilium(metav1.ConditionTrue),
			ready:  names.Served,
		},
		{
			name:     "an Event says why a required address is missing",
			assigned: one, shown: one,
			change: event(corev1.IPFamilyPolicyRequireDualStack),
			ready:  names.Served, degraded: names.AllocationFailed, says: "no IPv6 pool",
		},
		{
			name:     "an Event counts no longer once both are there",
			assigned: both, shown: both,
			change: event(corev1.IPFamilyPolicyRequireDualStack),
			ready:  names.Served,
		},
		{
			name:     "nor if the second is only preferred",
			assigned: one, shown: one,
			change: event(corev1.IPFamilyPolicyPreferDualStack),
			ready:  names.Served,
		},
		{
			name:     "an address that is announced from a host without endpoints stays",
			assigned: one, shown: one,
			change: func(w *world) { w.AnnouncedWithoutEndpoint, w.AnnouncementHasSettled = true, true },
			ready:  names.HostWithoutEndpoint, says: "externalTrafficPolicy Cluster",
		},
		{
			name:     "an announcement gets time to follow a pod",
			assigned: one, shown: one,
			change: func(w *world) { w.AnnouncedWithoutEndpoint = true },
			ready:  names.Served,
		},
		{
			name:     "but not again after a restart",
			assigned: one, shown: one,
			change: func(w *world) {
				w.AnnouncedWithoutEndpoint = true
				w.Service.Conditions = []metav1.Condition{
					{Type: names.ReadyCondition, Reason: string(names.HostWithoutEndpoint)},
				}
			},
			ready: names.HostWithoutEndpoint,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newServedWorld(test.assigned...)
			test.change(w)
			status := w.judge(desired.Cause{})
			check(t, "addresses", desired.Addresses(status.Ingress), test.shown)
			check(t, "the cached twin's addresses", w.Twin.Status.LoadBalancer.Ingress, ingressAt(test.assigned...))
			check(t, "Ready", status.Ready.Reason, test.ready)
			check(t, "Degraded", status.Degraded.Reason, test.degraded)
			if said := status.Ready.Message + status.Degraded.Message; !strings.Contains(said, test.says) {
				t.Errorf("%q does not say %q", said, test.says)
			}
		})
	}
}

func TestAServiceIsToldOfAnAddressThatItLosesUnasked(t *testing.T) {
	requested := func(ago time.Duration) func(*world) {
		return func(w *world) { w.Twin.Annotations[names.AddressRequestedAt] = w.Now.Add(-ago).Format(time.RFC3339) }
	}
	nothing, moved := func(*world) {}, []string{secondIPv4, firstIPv6}
	for _, test := range []struct {
		name     string
		assigned []string
		change   func(*world)
		told     bool
	}{
		{"both stay", []string{firstIPv6, firstIPv4}, nothing, false},
		{"the allocator has changed one", moved, nothing, true},
		{"it has withdrawn one", []string{firstIPv6}, nothing, true},
		{"the tenant has just asked for another", moved, requested(time.Minute), false},
		{"that was long ago", moved, requested(time.Hour), true},
		{
			name:     "the tenant has given up the family",
			assigned: []string{firstIPv6},
			change:   func(w *world) { w.Service.Balancer.Families = []corev1.IPFamily{v6} },
		},
		{
			name:     "another tenant had it first",
			assigned: []string{firstIPv4, firstIPv6},
			change:   func(w *world) { w.TakenAddresses = []string{firstIPv4} },
			told:     true,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newServedWorld(test.assigned...)
			w.Service.Balancer.Ingress = ingressAt(firstIPv4, firstIPv6)
			test.change(w)
			status := w.judge(desired.Cause{})
			_, events := status.Apply(w.Service)
			told := false
			for _, event := range events {
				if event.Reason == names.AddressChanged {
					told = true
					check(t, "names only the lost address", strings.Contains(event.Message, firstIPv4+";"), true)
				}
			}
			check(t, "told", told, test.told)
		})
	}
}
