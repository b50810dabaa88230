package kubeconfig_test

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/providers/kubeconfig"
)

func TestAnnounce(t *testing.T) {
	for _, test := range []struct {
		labels   map[string]string
		name     string
		isTenant bool
	}{
		{map[string]string{kubeconfig.Label: "true"}, "secret", true},
		{map[string]string{kubeconfig.Label: "true", "cluster.x-k8s.io/cluster-name": "blue"}, "blue", true},
		{map[string]string{kubeconfig.Label: "false"}, "secret", false},
		{nil, "secret", false},
	} {
		got, isTenant := kubeconfig.Announce(&metav1.ObjectMeta{Namespace: "a", Name: "secret", Labels: test.labels})
		if isTenant != test.isTenant || got.ID.Name != test.name || got.SecretName != "secret" {
			t.Errorf("%v: got %+v, %v", test.labels, got, isTenant)
		}
	}
}
