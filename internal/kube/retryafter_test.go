package kube_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/kube"
)

func TestNoWaitingReturnsTheDelayOfRetryAfter(t *testing.T) {
	const status = `{"apiVersion":"v1","kind":"Status","status":"Failure","code":503,"message":"in its own words"}`
	for _, test := range []struct {
		code                  int
		header, body, message string
		want                  time.Duration
	}{
		{429, "4", "Too many requests", "too many requests", 4 * time.Second},
		{503, "4", status, "in its own words", 4 * time.Second},
		{429, "0", "", "", time.Second},
		{429, "99999999999999999999", "", "", time.Minute},
		{429, "Sat, 01 Jan 2000 00:00:30 GMT", "", "", 30 * time.Second},
		{429, "soon", "", "", 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			var server apitest.Server
			server.Inject(func(apitest.Request) *http.Response {
				return &http.Response{
					StatusCode: test.code,
					Header:     http.Header{"Retry-After": {test.header}},
					Body:       io.NopCloser(strings.NewReader(test.body)),
				}
			})
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}
			err := server.Client().Create(kube.NoWaiting(t.Context()), node)
			seconds, _ := apierrors.SuggestsClientDelay(err)
			tries, delay := len(server.Requests(http.MethodPost)), time.Duration(seconds)*time.Second
			if tries != 1 || delay != test.want || !strings.Contains(err.Error(), test.message) {
				t.Errorf("%d with %q: %d tries, a delay of %d s, and %v", test.code, test.header, tries, seconds, err)
			}
		})
	}
}

func TestOtherRequestsWaitForAtMostAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var server apitest.Server
		server.Inject(apitest.Status(http.StatusTooManyRequests, 3600).Once())
		began := time.Now()
		err := server.Client().List(t.Context(), &corev1.NodeList{})
		if err != nil || time.Since(began) != time.Minute {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}
