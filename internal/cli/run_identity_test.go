package cli

import (
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kvfleet/kvfleet/internal/policy"
)

// Otherwise the kvfleet of one infra cluster would take another's note on a Node for its own, and delete the Node.
func TestInfraClustersAtTheSameURLAreToldApart(t *testing.T) {
	identityOf := func(authority string) string {
		config := &rest.Config{Host: "https://10.96.0.1"}
		config.CAData = []byte(authority)
		flags := &runFlags{controllers: allControllers}
		env := environment{config: &policy.Settings{}, infra: config, namespace: "kvfleet-system"}
		if err := flags.complete(&sharedFlags{instance: "kvfleet"}, env); err != nil {
			t.Fatal(err)
		}
		return flags.InfraCluster
	}
	first, again, second := identityOf("first"), identityOf("first"), identityOf("second")
	if first != again || first == second {
		t.Errorf("one cluster is %q and %q, and another is %q", first, again, second)
	}
}
