package handover

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

func sliceBy(manager string, family discoveryv1.AddressType) *discoveryv1.EndpointSlice {
	return &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: manager + string(family), Labels: map[string]string{discoveryv1.LabelManagedBy: manager}},
		AddressType: family, Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"10.0.0.1"}, TargetRef: &corev1.ObjectReference{Name: "vm"}}},
	}
}

// served returns a marked Local twin with a slice of kvfleet's, after edits.
func served(name string, edits ...func(*twin)) twin {
	t := twin{
		Service: &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{names.InstanceLabel: "kvfleet", names.ServiceNameLabel: name}},
			Spec:       corev1.ServiceSpec{ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal},
		},
		slices: []*discoveryv1.EndpointSlice{sliceBy(names.SliceManager, discoveryv1.AddressTypeIPv4)},
	}
	for _, edit := range edits {
		edit(&t)
	}
	return t
}

func cluster(t *twin)     { t.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyCluster }
func hadSelector(t *twin) { t.Annotations = map[string]string{names.HadSelector: "true"} }
func noSlices(t *twin)    { t.slices = nil }
func hasSelector(t *twin) { t.Spec.Selector = map[string]string{"a": "b"} }
func unmarked(t *twin)    { delete(t.Labels, names.InstanceLabel) }

func byNodes(p *policy.Policy) { p.Endpoints.Cluster = policy.ByNodes }

func dualStack(t *twin) {
	t.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}
	t.slices = append(t.slices, sliceBy(names.SliceManager, discoveryv1.AddressTypeIPv6))
}

func filledBy(manager string) func(*twin) {
	return func(t *twin) { t.slices = append(t.slices, sliceBy(manager, discoveryv1.AddressTypeIPv4)) }
}

// apply makes one write, and lets Kubernetes answer a new selector with an IPv4 slice.
func (h tenantTwins) apply(w write) {
	for i := range h.twins {
		t := &h.twins[i]
		if w.before == t.Service {
			if t.Service = w.after.(*corev1.Service); len(w.before.(*corev1.Service).Spec.Selector) < len(t.Spec.Selector) {
				filledBy(names.SelectorManager)(t)
			}
		}
		if j := slices.IndexFunc(t.slices, func(s *discoveryv1.EndpointSlice) bool { return s == w.before }); j >= 0 && w.after == nil {
			t.slices = slices.Delete(t.slices, j, j+1)
		} else if j >= 0 {
			t.slices[j] = w.after.(*discoveryv1.EndpointSlice)
		}
	}
}

func TestHandBack(t *testing.T) {
	for _, test := range []struct {
		name   string
		twins  []twin
		policy func(*policy.Policy)
		asked  Shape
		// want is each twin's shape and managers, then KCCM's settings.
		want     string
		warnings int
		waiting  []string
	}{
		{name: "no twins", want: "eps=false selectorless=false"},
		{name: "Local twins get slices", twins: []twin{served("a")}, want: "slices kubevirt-eps-controller, eps=true selectorless=false"},
		{
			name: "one that had a selector decides for all", twins: []twin{served("a", hadSelector), served("b")},
			want: "selector endpointslice-controller.k8s.io, selector endpointslice-controller.k8s.io, eps=false selectorless=false",
		},
		{name: "the flag overrides", twins: []twin{served("a", hadSelector)}, asked: Slices, want: "slices kubevirt-eps-controller, eps=true selectorless=false"},
		{name: "the other way too", twins: []twin{served("a")}, asked: Selector, want: "selector endpointslice-controller.k8s.io, eps=false selectorless=false"},
		{name: "a Cluster twin gets a selector", twins: []twin{served("a", cluster)}, want: "selector endpointslice-controller.k8s.io, eps=false selectorless=false"},
		{
			name: "unless its Service is Local", twins: []twin{served("a", cluster)}, policy: func(p *policy.Policy) { p.Services.ForceClusterPolicy = true },
			want: "slices kubevirt-eps-controller, eps=true selectorless=false",
		},
		{
			name: "or the policy says that a selector will not do", twins: []twin{served("a", cluster)}, policy: byNodes,
			want: "slices kubevirt-eps-controller, eps=true selectorless=true",
		},
		{
			name: "though it did before the takeover", twins: []twin{served("a", cluster), served("b", hadSelector)}, policy: byNodes,
			want: "selector endpointslice-controller.k8s.io, selector endpointslice-controller.k8s.io, eps=false selectorless=false",
		},
		{
			name: "the selector of a run with the wrong labels is replaced", twins: []twin{served("a", cluster, hasSelector)},
			want: "selector endpointslice-controller.k8s.io, eps=false selectorless=false",
		},
		{name: "a third controller keeps its twin", twins: []twin{served("a", noSlices, filledBy("other"))}, want: "selectorless other, eps=false selectorless=true"},
		{
			name: "even before it has written", twins: []twin{served("a", cluster, noSlices)}, policy: func(p *policy.Policy) { p.Endpoints.Cluster = policy.External },
			want: "selectorless, eps=false selectorless=true",
		},
		{name: "a Local twin with no slice is no third controller's", twins: []twin{served("a", noSlices)}, want: "slices, eps=true selectorless=false"},
		{
			name: "an adoption that was cut short", twins: []twin{served("a", hadSelector, noSlices, filledBy(names.MirrorManager))},
			want: "selector endpointslicemirroring-controller.k8s.io endpointslice-controller.k8s.io, eps=false selectorless=false",
		},
		{name: "beside KCCM only the slices are marked", twins: []twin{served("a", unmarked)}, want: "slices kubevirt-eps-controller, eps=true selectorless=false"},
		{
			name: "a selector is never taken away", twins: []twin{served("a", hasSelector, noSlices)}, asked: Slices,
			want: "selector, eps=true selectorless=false", warnings: 1,
		},
		{
			name: "KCCM cannot keep IPv6 slices", twins: []twin{served("a", dualStack)},
			want: "slices kubevirt-eps-controller kubevirt-eps-controller, eps=true selectorless=false", warnings: 1,
		},
		{
			name: "slices stay until the selector serves every family", twins: []twin{served("a", cluster, dualStack)},
			want: "selector kvfleet.io kvfleet.io endpointslice-controller.k8s.io, eps=false selectorless=false", waiting: []string{"a"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			id := tenant.ID{Namespace: "infra", Name: "shop"}
			h := tenantTwins{Tenant: desired.Tenant{ID: id, Policy: policy.Default(id)}, twins: test.twins}
			if test.policy != nil {
				test.policy(h.Policy)
			}
			// Each write is followed by a fresh start, as after an interruption.
			result := h.result(test.asked)
			writes, waiting := h.next(cmp.Or(test.asked, h.localShape()))
			for ; len(writes) > 0; writes, waiting = h.next(cmp.Or(test.asked, h.localShape())) {
				if h.apply(writes[0]); !reflect.DeepEqual(h.result(test.asked), result) {
					t.Fatalf("after %q the result is %+v, and was %+v", writes[0].what, h.result(test.asked), result)
				}
			}
			got := ""
			for i, twin := range h.twins {
				got += string(result.Twins[i].Shape)
				for _, slice := range twin.slices {
					got += " " + slice.Labels[discoveryv1.LabelManagedBy]
				}
				got += ", "
				if marked := strip(&twin.DeepCopy().ObjectMeta); marked != (len(test.waiting) > 0) {
					t.Errorf("the twin %s is marked: %v", twin.Name, marked)
				}
			}
			got += fmt.Sprintf("eps=%v selectorless=%v", result.EnableEPSController, result.Selectorless)
			if got != test.want || len(result.Warnings) != test.warnings || !slices.Equal(waiting, test.waiting) {
				t.Errorf("got %q, want %q; warnings %q; waiting for %q", got, test.want, result.Warnings, waiting)
			}
		})
	}
}

func TestSlicesForKCCMHaveNothingThatCrashesIt(t *testing.T) {
	ours := sliceBy(names.SliceManager, discoveryv1.AddressTypeIPv4)
	ours.OwnerReferences = []metav1.OwnerReference{{Kind: "Service"}}
	if got := asKCCMs(ours); got.OwnerReferences != nil || got.Endpoints[0].TargetRef != nil || got.Endpoints[0].Addresses[0] != "10.0.0.1" {
		t.Errorf("got %v", got)
	}
}

func TestStoppedWriting(t *testing.T) {
	owned := fleetstatus.Shard{Replica: "r"}
	for _, test := range []struct {
		name   string
		row    *fleetstatus.Tenant
		owner  fleetstatus.Shard
		waited time.Duration
		want   bool
	}{
		{name: "it has let go", row: &fleetstatus.Tenant{Replica: "r", State: status.HandedBack, StateIsCurrent: true}, want: true},
		{name: "engaged", row: &fleetstatus.Tenant{Replica: "r", State: status.Engaged}, waited: time.Hour},
		{name: "unreachable tenants still get writes", row: &fleetstatus.Tenant{Replica: "r", State: status.Unreachable}},
		{name: "the word of a former owner", row: &fleetstatus.Tenant{Replica: "r", State: status.HandedBack, Stale: true}},
		{name: "its owner died", row: &fleetstatus.Tenant{State: status.Engaged, Stale: true}, want: true},
		{name: "nothing runs", want: true},
		{name: "its owner may be about to report it", owner: owned},
		{name: "its owner leaves it alone", owner: owned, waited: time.Minute, want: true},
		{name: "its owner does not report", owner: fleetstatus.Shard{Replica: "r", Problem: "no report"}, waited: time.Minute},
	} {
		if got := stoppedWriting(test.row, test.owner, test.waited); got != test.want {
			t.Errorf("%s: got %v", test.name, got)
		}
	}
}
