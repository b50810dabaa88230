package kubeconfig

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTenantOf(t *testing.T) {
	allGreen := Options{NameOfSecret: func(_, _ string) (string, bool) { return "green", true }}
	for _, test := range []struct {
		labels  map[string]string
		options Options
		// want is the tenant's name, or empty if the Secret is no tenant.
		want string
	}{
		{labels: map[string]string{Label: "true"}, want: "secret"},
		{labels: map[string]string{Label: "true", "cluster.x-k8s.io/cluster-name": "blue"}, want: "blue"},
		{labels: map[string]string{Label: "false"}},
		{},
		{options: allGreen, want: "green"},
		{labels: map[string]string{Label: "true"}, options: allGreen, want: "secret"},
	} {
		got := tenantOf(&metav1.ObjectMeta{Namespace: "a", Name: "secret", Labels: test.labels}, test.options)
		switch {
		case (got == nil) != (test.want == ""):
			t.Errorf("%v: got %+v, want the tenant %q", test.labels, got, test.want)
		case got == nil:
		case got.ID.Name != test.want || got.Secret.String() != "a/secret":
			t.Errorf("%v: got %+v, want the tenant %q", test.labels, got, test.want)
		}
	}
}
