package install

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// serviceMonitor has the fields of the Prometheus Operator's kind that say how to scrape.
type serviceMonitor struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Endpoints []struct {
			Scheme        string `json:"scheme"`
			Authorization struct {
				Credentials corev1.SecretKeySelector `json:"credentials"`
			} `json:"authorization"`
		} `json:"endpoints"`
	} `json:"spec"`
}

// scrape gets the replica's metrics, with the bearer token unless that is empty.
func scrape(replica *lab.Replica, scheme, token string) (code int, page string, err error) {
	scraper, err := rest.HTTPClientFor(&rest.Config{
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{Insecure: true},
	})
	if err != nil {
		return 0, "", err
	}
	response, err := scraper.Get(strings.Replace(replica.MetricsURL, "http", scheme, 1) + "/metrics")
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return response.StatusCode, string(body), err
}

func TestPlainMetricsShowAFaultAndNameNoTenant(t *testing.T) {
	f := newFleet(t)
	served, locked := f.NewTenant(1), f.NewTenant(1)
	locked.Proxy.Inject(lab.Status(http.StatusUnauthorized))
	web := served.NewService("web").RunOn(served.VMs...)
	// The lab turns this flag on for the other tests. False is its default.
	replica := f.Run("--metrics-name-tenants=false")
	f.Eventually(
		web.HasAddress,
		replica.Reports(1, "kvfleet_address_info", "state=served"),
		replica.Reports(1, "kvfleet_tenant_connected"),
		replica.Reports(1, "kvfleet_tenant_status", "reason=Unauthorized"),
	)

	// The API servers' address, 127.0.0.1, would show in client-go's series.
	private := []string{served.Name, locked.Name, f.Namespace, "127.0.0.1"}
	f.Must(web.TwinHas(func(twin *corev1.Service) error {
		private = append(private, twin.Status.LoadBalancer.Ingress[0].IP)
		return nil
	})())
	_, page, err := scrape(replica, "http", "")
	must(t, err)
	for line := range strings.Lines(page) {
		for _, word := range private {
			if strings.Contains(line, word) {
				t.Errorf("a caller with no credentials reads %s", line)
			}
		}
	}
}

func TestOnlyTheShippedScraperReadsTheDeployedMetrics(t *testing.T) {
	f := newFleet(t)
	shipped := kustomize(t, "{resources: [config/default], components: [config/prometheus]}")
	install(t, f, shipped)
	tenant := f.NewTenant(1)
	tenant.NewService("web").RunOn(tenant.VMs...)
	replica := runAsDeployed(t, f, shipped)

	monitor := find[serviceMonitor](t, shipped, "ServiceMonitor")
	endpoint := monitor.Spec.Endpoints[0]
	credentials := endpoint.Authorization.Credentials
	secret, err := lab.Get[corev1.Secret](f.Lab.Infra, monitor.Metadata.Namespace, credentials.Name)
	must(t, err)
	// The lab has no controller that would put a token into this Secret, so the test requests one.
	must(t, lab.Equal("the Secret's type", secret.Type, corev1.SecretTypeServiceAccountToken))
	must(t, lab.Equal("the token's key", credentials.Key, corev1.ServiceAccountTokenKey))
	scraper, err := f.Lab.Infra.ServiceAccountConfig(secret.Namespace, secret.Annotations[corev1.ServiceAccountNameKey])
	must(t, err)
	f.Eventually(func() error {
		code, page, err := scrape(replica, endpoint.Scheme, scraper.BearerToken)
		named := strings.Contains(page, fmt.Sprintf(`state="served",tenant=%q} 1`, tenant.ID()))
		return errors.Join(err, lab.Equal("the code", code, http.StatusOK), lab.Equal("tenant named", named, true))
	})

	f.Create(f.Lab.Infra, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: "other"}})
	other, err := f.Lab.Infra.ServiceAccountConfig(f.Namespace, "other")
	must(t, err)
	for token, want := range map[string]int{
		"":                http.StatusUnauthorized,
		"not-a-token":     http.StatusUnauthorized,
		other.BearerToken: http.StatusForbidden,
	} {
		code, page, err := scrape(replica, endpoint.Scheme, token)
		must(t, err)
		if code != want || strings.Contains(page, "kvfleet_") {
			t.Errorf("got %d and %.80q, want %d and no series", code, page, want)
		}
	}
}
