package status

import (
	"fmt"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/servicestatus"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/names"
)

func TestOnlyAServiceWithAProblemOrALeftOutVMIsReported(t *testing.T) {
	served := desired.Cause{Reason: names.Served}
	pending, skipped := desired.Cause{Reason: names.AddressPending}, desired.Cause{Reason: names.EndpointsSkipped}
	leftOut := servicestatus.Details{LeftOut: []sliceplan.Skip{{VM: "vm"}}}
	for _, test := range []struct {
		name     string
		computed servicestatus.Status
		reported bool
		problems []desired.Cause
	}{
		{name: "served", computed: servicestatus.Status{Ready: served}},
		{name: "a VM is left out", computed: servicestatus.Status{Ready: served, Details: leftOut}, reported: true},
		{
			name:     "pending and degraded",
			computed: servicestatus.Status{Ready: pending, Degraded: skipped},
			reported: true,
			problems: []desired.Cause{pending, skipped},
		},
	} {
		got, reported := NewService(types.NamespacedName{Namespace: "default", Name: "web"}, test.computed)
		if reported != test.reported || !slices.Equal(got.Problems, test.problems) {
			t.Errorf("%s: got %+v; reported: %v", test.name, got, reported)
		}
	}
}

func TestServicesWithAProblemComeFirstAndTheRestAreCounted(t *testing.T) {
	items := []Service{{Name: "a/only-left-out", LeftOut: []sliceplan.Skip{{VM: "vm"}}}}
	for i := range 300 {
		problems := []desired.Cause{{Reason: names.NoNodePorts}}
		items = append(items, Service{Name: fmt.Sprintf("default/web-%03d", 299-i), Problems: problems})
	}
	got := NewServices(items)
	if len(got.Items) != maxServices || got.Omitted != 301-maxServices || got.Items[0].Name != "default/web-000" {
		t.Errorf("%d are kept and %d omitted, and the first is %s", len(got.Items), got.Omitted, got.Items[0].Name)
	}
}

func TestAServiceIsFoundByItsNameAndTwin(t *testing.T) {
	services := NewServices([]Service{{Name: "default/web", Twin: "a1"}})
	for twin, want := range map[string]bool{"a1": true, "": true, "a2": false} {
		if found := services.Find("default/web", twin) != nil; found != want {
			t.Errorf("with the twin %q, found: %v", twin, found)
		}
	}
	if services.Find("default/api", "") != nil || (*Services)(nil).Find("default/web", "") != nil {
		t.Error("a Service that is not reported was found")
	}
}
