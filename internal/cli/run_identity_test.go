package cli

import (
	"path/filepath"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kvfleet/kvfleet/internal/policy"
)

// Otherwise the kvfleet of one infra cluster would take another's note on a Node for its own, and delete the Node.
func TestInfraClustersAtTheSameURLAreToldApart(t *testing.T) {
	identityOf := func(authority string) string {
		shared := &sharedFlags{instance: "kvfleet", kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
		cluster := &clientcmdapi.Cluster{Server: "https://10.96.0.1", CertificateAuthorityData: []byte(authority)}
		if err := clientcmd.WriteToFile(clientcmdapi.Config{
			Clusters:       map[string]*clientcmdapi.Cluster{"infra": cluster},
			Contexts:       map[string]*clientcmdapi.Context{"infra": {Cluster: "infra"}},
			CurrentContext: "infra",
		}, shared.kubeconfig); err != nil {
			t.Fatal(err)
		}
		env, err := shared.environmentWith(&policy.Settings{}, asController)
		if err != nil {
			t.Fatal(err)
		}
		flags := &runFlags{controllers: allControllers}
		if err := flags.complete(shared, env); err != nil {
			t.Fatal(err)
		}
		return flags.InfraCluster
	}
	first, again, second := identityOf("first"), identityOf("first"), identityOf("second")
	if first != again || first == second {
		t.Errorf("one cluster is %q and %q, and another is %q", first, again, second)
	}
}
