package desired_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

const internalClass = "example.com/internal"

// classWorld has a default pool, and a class with a pool and other settings of its own.
func classWorld(class string) *world {
	w := newWorld()
	w.Policy.Services.Annotations = map[string]string{poolKey: "public"}
	w.Policy.Services.Classes = map[string]*policy.Services{internalClass: {
		Annotations:  map[string]string{poolKey: "private", "example.com/scheme": "internal"},
		Labels:       map[string]string{"zone": "inner"},
		InfraClass:   "example.com/infra",
		AllowedPools: []string{"storage"},
	}}
	w.Service.Balancer.Class = class
	return w
}

func TestScope(t *testing.T) {
	for _, test := range []struct {
		name, class string
		change      func(*policy.Services)
		offered     bool
	}{
		{"no class", "", func(*policy.Services) {}, true},
		{"a listed class", internalClass, func(s *policy.Services) { s.Classless = false }, true},
		{
			name:    "the tenant class",
			class:   internalClass,
			change:  func(s *policy.Services) { s.Classes, s.TenantClass = nil, internalClass },
			offered: true,
		},
		{"a removed class", internalClass, func(s *policy.Services) { s.Classes = nil }, false},
		{"classless off", "", func(s *policy.Services) { s.Classless = false }, false},
		{"services off", "", func(s *policy.Services) { s.Enabled = false }, false},
		{"services off, with a class", internalClass, func(s *policy.Services) { s.Enabled = false }, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := classWorld(test.class)
			w.writeTwin()
			test.change(&w.Policy.Services)
			check(t, "a served Service wants its twin", w.WantsTwin(w.Service), true)
			w.Twin = nil
			check(t, "a new one wants a twin", w.WantsTwin(w.Service), test.offered)
			check(t, "its finalizer is kvfleet's", w.OwnsFinalizer(w.Service), test.offered)
		})
	}
}

func TestAServiceThatTookAnotherClassGivesUpItsTwin(t *testing.T) {
	w := classWorld("")
	w.writeTwin()
	w.assignAddress()
	w.Service.Balancer.Class = "example.com/other"
	check(t, "wants it", w.WantsTwin(w.Service), false)
	w.Service.Balancer.Ingress = w.Twin.Status.LoadBalancer.Ingress
	check(t, "wants one that was made before twins noted the class", w.WantsTwin(w.Service), true)
}

func TestAnotherBalancersFinalizerStays(t *testing.T) {
	w := newWorld()
	foreignAddress(w)
	check(t, "with its address", w.OwnsFinalizer(w.Service), false)
	w.Service.Balancer, w.Policy.Services.Enabled = nil, false
	check(t, "after a change of type, with services off", w.OwnsFinalizer(w.Service), false)
	w.Service.Conditions = []metav1.Condition{{Type: names.ReadyCondition}}
	check(t, "with kvfleet's condition", w.OwnsFinalizer(w.Service), true)
}

func TestAClassHasItsOwnSettings(t *testing.T) {
	w := classWorld(internalClass)
	w.writeTwin()
	w.assignAddress()
	check(t, "pool", w.Twin.Annotations[poolKey], "private")
	check(t, "label", w.Twin.Labels["zone"], "inner")
	check(t, "infra class", *w.Twin.Spec.LoadBalancerClass, "example.com/infra")
	for class, want := range map[string]names.Reason{internalClass: "", "": names.PoolNotAllowed} {
		other := classWorld(class)
		other.Service.Balancer.Annotations[poolKey] = "storage"
		check(t, "a request for the class's pool from "+class, twinplan.Compute(other.View).Refusal.Reason, want)
	}

	want := w.Twin.DeepCopy()
	w.Policy.Services.Classes = nil
	w.Service.Balancer.Affinity = corev1.ServiceAffinityClientIP
	want.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
	plan := w.writeTwin()
	check(t, "the twin once the class is removed", w.Twin, want)
	check(t, "note", firstReason(plan.Notes), names.PolicyNotApplied)
}
