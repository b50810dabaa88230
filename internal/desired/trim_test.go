package desired_test

import (
	"reflect"
	"testing"

	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/policy"
)

func TestTrimmedAnnotationsGiveTheSamePlanOrNone(t *testing.T) {
	allow := func(w *world, pattern string) {
		glob, err := policy.ParseGlob(pattern)
		if err != nil {
			t.Fatal(err)
		}
		w.Policy.Services.AllowedAnnotations = []policy.Glob{glob}
	}
	w := newWorld()
	allow(w, "a/*")
	w.Service.Balancer.Annotations = map[string]string{"a/key": "1", "b/key": "2", sharingKey: "dns"}
	want := twinplan.Compute(w.View)

	twinplan.TrimAnnotations(w.Service.Balancer, &w.Policy.Services)
	if got := twinplan.Compute(w.View); got.Twin == nil || !reflect.DeepEqual(got, want) {
		t.Errorf("after trimming the plan is %+v, want %+v", got, want)
	}

	allow(w, "*")
	if got := twinplan.Compute(w.View); got.Twin != nil {
		t.Errorf("a twin is written with the annotations %v before the Service was read again", got.Twin.Annotations)
	}
}
