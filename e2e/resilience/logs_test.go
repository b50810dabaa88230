package resilience

import (
	"encoding/base64"
	"net/http"
	"strings"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// deadTenants announces tenants that fail in four ways, a quarter each. It returns the tenant
// whose proxy they all lead to, and their credentials.
func deadTenants(f *lab.Fleet, count int) (dead *lab.Tenant, credentials []string) {
	dead = f.BuildTenant(lab.TenantOptions{})
	revoked, credentials := dead.Proxy.Kubeconfig(), []string{dead.Proxy.Token()}
	dead.Proxy.Revoke()
	dead.Proxy.Inject(lab.Status(http.StatusServiceUnavailable))
	unavailable := dead.Proxy.Kubeconfig()
	untrusted := dead.Proxy.Kubeconfig(
		func(cluster *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) { cluster.TLSServerName = "other.invalid" },
	)
	malformed := []byte("users: " + dead.Proxy.Token())
	for _, kubeconfig := range [][]byte{revoked, unavailable, untrusted, malformed} {
		announceMany(dead, count/4, kubeconfig)
		encoded := base64.StdEncoding.EncodeToString(kubeconfig)
		credentials = append(credentials, encoded[len(encoded)-32:])
	}
	return dead, append(credentials, dead.Proxy.Token(), f.Infra.Token())
}

// requireNoCredential looks for halves, because a hex dump breaks its text into lines of 16.
func requireNoCredential(t *testing.T, log string, credentials []string) {
	t.Helper()
	for line := range strings.Lines(log) {
		for _, credential := range credentials {
			if strings.Contains(line, credential[:10]) || strings.Contains(line, credential[len(credential)-10:]) {
				t.Fatalf("a credential is in the log: %.300s", line)
			}
		}
	}
}

func TestDeadTenantsDoNotFloodTheLog(t *testing.T) {
	const count, tries = 100, 6
	f := newFleet(t)
	dead, credentials := deadTenants(f, count)
	replica := f.Run()
	// Half of the tenants get as far as a request.
	f.Eventually(atLeast(tries*count/2, dead.Proxy, lab.Request.IsRead))
	f.Eventually(replica.HasTenants(count*3/4, "unreachable"), replica.HasTenants(count/4, "refused"))

	// Each has a line for its state, one for its Event and two for its report. A line for each try would be 450 more.
	log := replica.Log()
	lines := strings.Count(log, "\n")
	if lines < count || lines > 5*count {
		t.Errorf("%d lines for %d tenants", lines, count)
	}
	requireNoCredential(t, log, credentials)
	t.Logf("figure: %d lines of log for %d dead tenants, after %d tries each", lines, count, tries)
}

func TestNoCredentialAtTheHighestLogLevel(t *testing.T) {
	f := newFleet(t)
	_, credentials := deadTenants(f, 4)
	s := newSite(f)
	replica := f.Run("--zap-log-level=10")
	f.Eventually(s.served, replica.HasTenants(3, "unreachable"), replica.HasTenants(1, "refused"))
	requireNoCredential(t, replica.Log(), append(credentials, s.Proxy.Token()))
}
