package handback

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/testworld"
)

// served returns a Local twin as kvfleet serves it, with a slice and an Endpoints object, after the edits.
func served(edits ...func(*twin)) twin {
	w := testworld.New()
	t := twin{Service: w.Twin, slices: w.Written, endpoints: sliceplan.EndpointsObject(w.View).Write}
	for _, edit := range edits {
		edit(&t)
	}
	return t
}

func cluster(t *twin)     { t.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyCluster }
func hadSelector(t *twin) { t.Annotations[names.HadSelector] = "true" }
func noSlices(t *twin)    { t.slices = nil }
func hasSelector(t *twin) { t.Spec.Selector = map[string]string{"a": "b"} }
func unmarked(t *twin)    { delete(t.Labels, names.InstanceLabel) }
func adopted(t *twin)     { t.slices[0].Name = t.Name + "-x7k2p" }

// tookOverSelector gives the twin the slice that Kubernetes had made for its selector.
func tookOverSelector(t *twin) {
	hadSelector(t)
	adopted(t)
	metav1.SetMetaDataAnnotation(&t.slices[0].ObjectMeta, names.FromSelectorAnnotation, "true")
}

func dualStack(t *twin) {
	t.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol}
	second := t.slices[0].DeepCopy()
	second.Name, second.AddressType = t.Name+"-ipv6-0", discoveryv1.AddressTypeIPv6
	second.Endpoints[0].Addresses = []string{"fd00::1"}
	t.slices = append(t.slices, second)
}

func filledBy(manager string) func(*twin) {
	return func(t *twin) {
		t.slices = append(t.slices, &discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{
				Name: manager, UID: t.UID, ResourceVersion: "1",
				Labels: map[string]string{discoveryv1.LabelManagedBy: manager},
			},
			AddressType: discoveryv1.AddressTypeIPv4,
			Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{"10.0.0.1"}}},
		})
	}
}

// apply makes one write. Kubernetes answers a new selector with an IPv4 slice, unless it still remembers
// one that kvfleet took over.
func (t *twin) apply(w write) {
	switch after := w.after.(type) {
	case *corev1.Service:
		gainsSelector := !t.hasSelector() && len(after.Spec.Selector) > 0
		isReplaced := t.hasSelector() && !reflect.DeepEqual(t.Spec.Selector, after.Spec.Selector)
		t.Service = after
		answers := gainsSelector || isReplaced
		if answers && !slices.ContainsFunc(t.slices, sliceplan.FromSelector) {
			filledBy(names.SelectorManager)(t)
		}
	case *model.CoreEndpoints:
		t.endpoints = after
	case *discoveryv1.EndpointSlice:
		t.slices[t.indexOf(after.Name)] = after
	default:
		if _, isSlice := w.before.(*discoveryv1.EndpointSlice); isSlice {
			i := t.indexOf(w.before.GetName())
			t.slices = slices.Delete(t.slices, i, i+1)
		} else {
			t.endpoints = nil
		}
	}
}

func (t *twin) indexOf(name string) int {
	return slices.IndexFunc(t.slices, func(s *discoveryv1.EndpointSlice) bool { return s.Name == name })
}

// runInterrupted makes only the first write of each round, as if the command were started again after each.
// It returns the writes, and the twins that are left waiting.
func runInterrupted(t *testing.T, h *tenantTwins) (made []write, waiting []string) {
	result := h.result()
	for range 50 {
		h.now = h.now.Add(time.Second)
		next := h.nextRound()
		if len(next.writes) == 0 {
			waiting = next.waiting
			continue
		}
		w := next.writes[0][0]
		i := slices.IndexFunc(h.twins, func(t twin) bool { return t.has(w) })
		h.twins[i].apply(w)
		made = append(made, w)
		if !reflect.DeepEqual(h.result(), result) {
			t.Fatalf("after %q the result is %+v, and was %+v", w.what, h.result(), result)
		}
	}
	return made, waiting
}

// has tells twins apart by their UID, which newTenant also gives to their other objects.
func (t twin) has(w write) bool { return w.before.GetUID() == t.UID }

func newTenant(twins ...twin) *tenantTwins {
	for i, t := range twins {
		t.UID = types.UID(fmt.Sprint(i))
		t.endpoints.UID = t.UID
		for _, slice := range t.slices {
			slice.UID = t.UID
		}
	}
	return &tenantTwins{Tenant: testworld.New().Tenant, twins: twins, now: time.Now()}
}

func TestHandBack(t *testing.T) {
	const (
		bySelector = "selector endpointslice-controller.k8s.io, "
		byKCCM     = "slices kubevirt-eps-controller, "
		// These are KCCM's settings.
		neither          = "eps=false selectorless=false"
		epsOnly          = "eps=true selectorless=false"
		selectorlessOnly = "eps=false selectorless=true"
		both             = "eps=true selectorless=true"
	)
	avoidSelector := func(h *tenantTwins) { h.avoidSelector = true }
	ask := func(shape Shape) func(*tenantTwins) { return func(h *tenantTwins) { h.asked = shape } }
	forceCluster := func(h *tenantTwins) { h.Policy.Services.ForceClusterPolicy = true }

	for _, test := range []struct {
		name  string
		twins []twin
		edit  func(*tenantTwins)
		// want is each twin's shape and the managers of its slices, and then KCCM's settings.
		want              string
		warnings, waiting int
	}{
		{name: "no twins", want: neither},
		{name: "Local twins get slices", twins: []twin{served()}, want: byKCCM + epsOnly},
		{
			name:  "one that had a selector decides for all",
			twins: []twin{served(hadSelector), served(), served(cluster)}, edit: avoidSelector,
			want: bySelector + bySelector + bySelector + neither,
		},
		{
			name: "a selector's own slice goes back to it", twins: []twin{served(tookOverSelector)},
			want: bySelector + neither,
		},
		{name: "the flag overrides", twins: []twin{served(hadSelector)}, edit: ask(Slices), want: byKCCM + epsOnly},
		{name: "the other way too", twins: []twin{served()}, edit: ask(Selector), want: bySelector + neither},
		{name: "a Cluster twin gets a selector", twins: []twin{served(cluster)}, want: bySelector + neither},
		{
			name:  "its selector says nothing of the Local twins",
			twins: []twin{served(cluster, tookOverSelector), served(adopted)}, want: bySelector + byKCCM + epsOnly,
		},
		{name: "its Service may be Local", twins: []twin{served(cluster)}, edit: forceCluster, want: byKCCM + epsOnly},
		{
			name: "but not if it had a selector", twins: []twin{served(cluster, hadSelector)}, edit: forceCluster,
			want: bySelector + neither,
		},
		{name: "a selector would not do", twins: []twin{served(cluster)}, edit: avoidSelector, want: byKCCM + both},
		{
			name: "though it did before the takeover", twins: []twin{served(cluster), served(cluster, hadSelector)},
			edit: avoidSelector, want: bySelector + bySelector + neither,
		},
		{
			name:  "KCCM filled a Cluster twin before the takeover",
			twins: []twin{served(cluster, adopted), served(cluster)}, want: byKCCM + byKCCM + both,
		},
		{
			name:  "the selector of a run with the wrong labels is replaced",
			twins: []twin{served(cluster, hasSelector)}, want: bySelector + neither,
		},
		{
			name:  "a third controller keeps its twin",
			twins: []twin{served(noSlices, filledBy("other"))}, want: "selectorless other, " + selectorlessOnly,
		},
		{
			name: "even before it has written", twins: []twin{served(cluster, noSlices)},
			edit: func(h *tenantTwins) { h.Policy.Endpoints.Cluster = policy.External },
			want: "selectorless, " + selectorlessOnly,
		},
		{
			name: "a Local twin with no slice is no third controller's", twins: []twin{served(noSlices)},
			want: "slices, " + epsOnly,
		},
		{name: "beside KCCM only the slices are marked", twins: []twin{served(unmarked)}, want: byKCCM + epsOnly},
		{
			name: "a selector is never taken away", twins: []twin{served(hasSelector, noSlices)}, edit: ask(Slices),
			want: "selector, " + epsOnly, warnings: 1,
		},
		{
			name: "KCCM cannot keep IPv6 slices", twins: []twin{served(dualStack)},
			want: "slices kubevirt-eps-controller kubevirt-eps-controller, " + epsOnly, warnings: 1,
		},
		{
			name: "slices stay until the selector serves every family", twins: []twin{served(cluster, dualStack)},
			want: "selector kvfleet.io kvfleet.io endpointslice-controller.k8s.io, " + neither, waiting: 1,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			h := newTenant(test.twins...)
			if test.edit != nil {
				test.edit(h)
			}
			_, waiting := runInterrupted(t, h)
			result, got := h.result(), ""
			for _, twin := range h.twins {
				got += string(h.shapeOf(twin))
				for _, slice := range twin.slices {
					got += " " + slice.Labels[discoveryv1.LabelManagedBy]
				}
				got += ", "
				if left := twin.leftovers(); len(waiting) == 0 && left != "" {
					t.Errorf("this is left: %s", left)
				}
			}
			got += fmt.Sprintf("eps=%v selectorless=%v", result.EnableEPSController, result.Selectorless)
			if got != test.want || len(result.Warnings) != test.warnings || len(waiting) != test.waiting {
				t.Errorf("got %q, want %q; warnings %q; waiting for %q", got, test.want, result.Warnings, waiting)
			}
		})
	}
}

// leftovers describes what remains of kvfleet's on the twin and its other objects, or returns "".
func (t twin) leftovers() string {
	metas := []metav1.ObjectMeta{t.ObjectMeta}
	for _, slice := range t.slices {
		metas = append(metas, slice.ObjectMeta)
	}
	if t.endpoints != nil {
		if !t.hasSelector() {
			return "an Endpoints object that nobody keeps"
		}
		metas = append(metas, t.endpoints.ObjectMeta)
	}
	for _, meta := range metas {
		keys := fmt.Sprint(meta.Labels, meta.Annotations)
		if strings.Contains(keys, "kvfleet.io") || strings.Contains(keys, discoveryv1.LabelSkipMirror) {
			return keys
		}
	}
	return ""
}

func TestASliceIsEmptiedBeforeItIsDeletedAndTheSelectorsIsWrittenLast(t *testing.T) {
	made, _ := runInterrupted(t, newTenant(served(cluster)))
	var got []string
	for _, w := range made {
		before, isSlice := w.before.(*discoveryv1.EndpointSlice)
		switch after, _ := w.after.(*discoveryv1.EndpointSlice); {
		case !isSlice:
		case after == nil:
			got = append(got, fmt.Sprint("delete with ", len(before.Endpoints)))
		case after.Name == names.SelectorManager:
			got = append(got, "write the selector's")
		default:
			got = append(got, fmt.Sprint("update to ", len(after.Endpoints)))
		}
	}
	testworld.Check(t, "writes", got, []string{
		"write the selector's", "update to 0", "write the selector's", "delete with 0", "write the selector's",
	})
}

func TestSlicesForKCCMHaveNothingThatCrashesIt(t *testing.T) {
	got := inKCCMShape(served().slices[0])
	if got.OwnerReferences != nil || got.Endpoints[0].TargetRef != nil || got.Endpoints[0].Addresses[0] != "10.0.0.1" {
		t.Errorf("got %v", got)
	}
}
