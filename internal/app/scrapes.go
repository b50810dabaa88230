package app

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/kvfleet/kvfleet/internal/metrics"
)

// metricsOptions says who may read which series. Guests share the pod network with kvfleet, so by
// default only an authorized caller sees the tenants' names and addresses.
func metricsOptions(o Options) metricsserver.Options {
	options := metricsserver.Options{
		BindAddress:   o.MetricsAddress,
		SecureServing: o.SecureMetrics,
		CertDir:       o.MetricsCertDir,
	}
	switch {
	case o.SecureMetrics:
		options.FilterProvider = authorizeScrapes
	case !o.MetricsNameTenants:
		options.FilterProvider = anonymizeScrapes
	}
	return options
}

// anonymizeScrapes replaces controller-runtime's handler by one whose series name no tenant.
func anonymizeScrapes(*rest.Config, *http.Client) (metricsserver.Filter, error) {
	return func(logr.Logger, http.Handler) (http.Handler, error) {
		// The text of an error can quote a series with all its labels, so it is never sent to the caller.
		options := promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}
		return promhttp.HandlerFor(metrics.Anonymous(ctrlmetrics.Registry), options), nil
	}, nil
}

// authorizeScrapes admits a request whose bearer token belongs to a user who may get its path.
// controller-runtime has such a filter too, but that one would link in most of an API server.
func authorizeScrapes(config *rest.Config, httpClient *http.Client) (metricsserver.Filter, error) {
	clientset, err := kubernetes.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	return func(log logr.Logger, next http.Handler) (http.Handler, error) {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			code, err := reviewScrape(clientset, r)
			if err != nil {
				log.Error(err, "Cannot review a request for metrics")
			}
			if code != http.StatusOK {
				http.Error(w, http.StatusText(code), code)
				return
			}
			next.ServeHTTP(w, r)
		}), nil
	}, nil
}

// reviewScrape asks the infra cluster who the caller is, and whether that user may get the path. It
// returns the HTTP status code for the answer.
func reviewScrape(clientset kubernetes.Interface, r *http.Request) (code int, err error) {
	token, isBearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !isBearer || token == "" {
		return http.StatusUnauthorized, nil
	}

	identity := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
	identity, err = clientset.AuthenticationV1().TokenReviews().Create(r.Context(), identity, metav1.CreateOptions{})
	if err != nil {
		return http.StatusInternalServerError, fmt.Errorf("reviewing the token: %w", err)
	}
	if !identity.Status.Authenticated {
		return http.StatusUnauthorized, nil
	}

	access := accessReview(identity.Status.User, r.URL.Path)
	access, err = clientset.AuthorizationV1().SubjectAccessReviews().Create(r.Context(), access, metav1.CreateOptions{})
	if err != nil {
		return http.StatusInternalServerError, fmt.Errorf("reviewing the user's access: %w", err)
	}
	if !access.Status.Allowed {
		return http.StatusForbidden, nil
	}
	return http.StatusOK, nil
}

func accessReview(user authenticationv1.UserInfo, path string) *authorizationv1.SubjectAccessReview {
	extra := map[string]authorizationv1.ExtraValue{}
	for key, values := range user.Extra {
		extra[key] = authorizationv1.ExtraValue(values)
	}
	return &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:                  user.Username,
		UID:                   user.UID,
		Groups:                user.Groups,
		Extra:                 extra,
		NonResourceAttributes: &authorizationv1.NonResourceAttributes{Path: path, Verb: "get"},
	}}
}
