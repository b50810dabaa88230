package app

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/testworld"
)

// review knows two tokens. Each is of a user in the group of the same name, and "monitoring" may get /metrics.
func review(r apitest.Request) *http.Response {
	body, _ := io.ReadAll(r.Body)
	object, _, _ := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	switch object := object.(type) {
	case *authenticationv1.TokenReview:
		token := object.Spec.Token
		known := token == "monitoring" || token == "developers"
		return testworld.JSON(fmt.Sprintf(`{"status": {"authenticated": %v, "user": {"groups": [%q]}}}`, known, token))
	case *authorizationv1.SubjectAccessReview:
		asked := fmt.Sprint(object.Spec.Groups, *object.Spec.NonResourceAttributes)
		return testworld.JSON(fmt.Sprintf(`{"status": {"allowed": %v}}`, asked == "[monitoring] {/metrics get}"))
	default:
		return nil
	}
}

func scrape(t *testing.T, o Options, infra apitest.Fault, token string) *httptest.ResponseRecorder {
	t.Helper()
	var server apitest.Server
	server.Inject(infra)
	handler := promhttp.HandlerFor(ctrlmetrics.Registry, promhttp.HandlerOpts{})
	if provide := metricsOptions(o).FilterProvider; provide != nil {
		filter, err := provide(&rest.Config{Host: "https://server.invalid"}, &http.Client{Transport: &server})
		if err != nil {
			t.Fatal(err)
		}
		if handler, err = filter(logr.Discard(), handler); err != nil {
			t.Fatal(err)
		}
	}
	request, answer := httptest.NewRequestWithContext(t.Context(), "GET", "/metrics", nil), httptest.NewRecorder()
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	handler.ServeHTTP(answer, request)
	return answer
}

func TestWhoSeesTheNamesOfTenants(t *testing.T) {
	tenants := status.Collector(func() []status.Tenant { return []status.Tenant{{ID: "team-a/shop"}} })
	ctrlmetrics.Registry.MustRegister(tenants)
	defer ctrlmetrics.Registry.Unregister(tenants)

	secure, down := Options{SecureMetrics: true}, apitest.Status(http.StatusServiceUnavailable, 0)
	for _, test := range []struct {
		name      string
		options   Options
		infra     apitest.Fault
		token     string
		code      int
		seesNames bool
	}{
		{"a user who may get the path", secure, review, "monitoring", http.StatusOK, true},
		{"another user", secure, review, "developers", http.StatusForbidden, false},
		{"an unknown token", secure, review, "expired", http.StatusUnauthorized, false},
		{"no token, which needs no review", secure, down, "", http.StatusUnauthorized, false},
		{"a review that fails", secure, down, "monitoring", http.StatusInternalServerError, false},
		{"plain HTTP", Options{}, down, "", http.StatusOK, false},
		{"plain HTTP with names turned on", Options{MetricsNameTenants: true}, down, "", http.StatusOK, true},
	} {
		answer := scrape(t, test.options, test.infra, test.token)
		seesNames := strings.Contains(answer.Body.String(), "team-a")
		seesSums := strings.Contains(answer.Body.String(), "kvfleet_tenants{")
		if answer.Code != test.code || seesNames != test.seesNames || seesSums != (test.code == http.StatusOK) {
			t.Errorf("%s: got the code %d; with names: %v; with sums: %v", test.name, answer.Code, seesNames, seesSums)
		}
	}
}
