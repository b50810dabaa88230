package infra

import (
	"fmt"
	"maps"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestSharingChangesNoContent(t *testing.T) {
	// There are more of each value than slots, so some collide.
	for i := range 3 * len(recentStrings) {
		name := fmt.Sprint("vm-", i)
		slice := &discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{
				Namespace:       "infra",
				Labels:          map[string]string{"vm": name, name: "vm"},
				OwnerReferences: []metav1.OwnerReference{{Kind: "Service", Name: name}},
			},
			Endpoints: []discoveryv1.Endpoint{
				{NodeName: new(name), TargetRef: &corev1.ObjectReference{Namespace: "infra", Name: name}},
				{},
			},
		}
		want := slice.DeepCopy()
		shareMetadata(&slice.ObjectMeta)
		if shareEndpoints(slice); !reflect.DeepEqual(slice, want) {
			t.Fatalf("got %v, want %v", slice, want)
		}

		again := want.DeepCopy()
		shareEndpoints(again)
		if again.Endpoints[0].TargetRef != slice.Endpoints[0].TargetRef {
			t.Fatal("an equal targetRef is not shared")
		}
		if reflect.ValueOf(internMap(maps.Clone(want.Labels))).Pointer() != reflect.ValueOf(slice.Labels).Pointer() {
			t.Fatal("equal labels are not shared")
		}
	}
}
