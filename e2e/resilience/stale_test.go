package resilience

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// statusSays holds when `kvfleet status` exits with code and prints the fragment.
func statusSays(f *lab.Fleet, code int, fragment string, tenants ...string) lab.Check {
	return func() error {
		time.Sleep(time.Second / 2) // each look starts a process
		result := f.Exec(
			append(
				[]string{"status", "--kubeconfig=" + f.Lab.Infra.Kubeconfig, "--instance=" + f.Instance},
				tenants...)...)
		if result.ExitCode != code || !strings.Contains(result.Stdout, fragment) {
			return fmt.Errorf("want exit code %d and %q, got %+v", code, fragment, result)
		}
		return nil
	}
}

func TestAResourceThatCannotBeReadShowsAndRecovers(t *testing.T) {
	f := newWaitingFleet(t)
	s := newSite(f)
	replica := f.Run()
	f.Eventually(s.served, replica.Ready)
	uninterrupted := s.web.Uninterrupted()

	f.Infra.Inject(
		lab.Status(
			http.StatusForbidden,
		).When(
			func(r lab.Request) bool { return r.Resource == "virtualmachineinstances" || r.Resource == "secrets" },
		),
	)
	f.Infra.Cut()
	s.VMs[s.at].Migrate()
	f.Eventually(
		replica.Reports(2, "kvfleet_resource_stale"),
		replica.Reports(1, "kvfleet_resource_stale", "resource=secrets"),
	)
	f.Eventually(statusSays(f, 2, "cannot watch secrets, virtualmachineinstances"), replica.Healthy)
	if replica.Ready() == nil {
		t.Error("the replica is ready")
	}

	f.Infra.Up()
	f.Eventually(s.served, replica.Ready, replica.Reports(0, "kvfleet_resource_stale"), statusSays(f, 0, s.ID()))
	f.Must(uninterrupted())
}

func TestCredentialsThatFailUnderOpenWatchesShow(t *testing.T) {
	f := newWaitingFleet(t)
	expired, corrupt := newSite(f), newSite(f)
	replica := f.Run()
	f.Eventually(expired.served, corrupt.served)

	expired.Proxy.Inject(lab.Status(http.StatusUnauthorized))
	expired.NewService("needs-a-write")
	corrupt.PublishKubeconfig([]byte("{not a kubeconfig"))
	f.Eventually(
		replica.Reports(1, "kvfleet_tenant_problems", "reason=Unauthorized"),
		replica.Reports(1, "kvfleet_tenant_problems", "state=engaged", "reason=KubeconfigRefused"),
		statusSays(f, 2, "Unauthorized", expired.ID()), statusSays(f, 2, "KubeconfigRefused", corrupt.ID()),
	)

	expired.Proxy.Up()
	corrupt.PublishKubeconfig(corrupt.Proxy.Kubeconfig())
	f.Eventually(replica.Reports(0, "kvfleet_tenant_problems"), expired.served, corrupt.served)
}

// The mock stands for the server as it was long ago: with no Services, at resource version 1.
func TestARestoredTenantIsReadAgainAndShows(t *testing.T) {
	f := newWaitingFleet(t)
	s := newSite(f)
	replica := f.Run("--offboard-grace=1h")
	f.Eventually(s.served)
	kept := s.keepsTwin()
	s.Proxy.Inject(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		switch request := lab.ParseRequest(r); request.Verb {
		case "list":
			answers(emptyList(request.Resource))(w, r, server)
		case "watch":
			w.(http.Flusher).Flush()
			lab.Hang(w, r, server)
		}
	})
	s.Proxy.Cut()
	f.Eventually(
		replica.Reports(1, "kvfleet_restores_total", "target=tenant"),
		statusSays(f, 0, "ServerRestored"),
		kept,
		s.routed,
	)
}

func emptyList(resource string) []byte {
	list := map[string]client.ObjectList{
		"services": &corev1.ServiceList{}, "nodes": &corev1.NodeList{},
		"endpointslices": &discoveryv1.EndpointSliceList{}, "leases": &coordinationv1.LeaseList{},
	}[resource]
	list.SetResourceVersion("1")
	return encode(list)
}
