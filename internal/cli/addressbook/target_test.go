package addressbook

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/names"
)

func TestAReservationIsNotNamedByTheServiceThatBorrowedIt(t *testing.T) {
	twin := &corev1.Service{ObjectMeta: metav1.ObjectMeta{
		Labels: map[string]string{
			names.ParkedLabel: "true", names.InstanceLabel: "kvfleet",
			names.ServiceNamespaceLabel: "default", names.ServiceNameLabel: "api",
		},
		Annotations: map[string]string{names.ReservedAnnotation: "default/web"},
	}}
	for name, want := range map[string]bool{"web": true, "api": false} {
		target := Target{Service: types.NamespacedName{Namespace: "default", Name: name}}
		if got := target.matches(twin); got != want {
			t.Errorf("default/%s matches: %v, want %v", name, got, want)
		}
	}
}
