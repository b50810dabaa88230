package lab

import (
	"net/http/httptest"
	"testing"
)

func TestParseRequest(t *testing.T) {
	for _, test := range []struct {
		method, target string
		want           Request
	}{
		{"GET", "/apis/kubevirt.io/v1", Request{Verb: "get", Name: "/apis/kubevirt.io/v1"}},
		{"GET", "/api/v1/nodes?limit=500", Request{Verb: "list", Resource: "nodes"}},
		{
			"GET", "/api/v1/namespaces/a/services?watch=true",
			Request{Verb: "watch", Resource: "services", Namespace: "a"},
		},
		{"GET", "/api/v1/namespaces/a", Request{Verb: "get", Resource: "namespaces", Name: "a"}},
		{"POST", "/api/v1/namespaces/a/events", Request{Verb: "create", Resource: "events", Namespace: "a"}},
		{
			"PUT", "/apis/discovery.k8s.io/v1/namespaces/a/endpointslices/b",
			Request{Verb: "update", Resource: "endpointslices", Namespace: "a", Name: "b"},
		},
		{"PATCH", "/api/v1/nodes/b/status", Request{Verb: "patch", Resource: "nodes/status", Name: "b"}},
	} {
		if got := ParseRequest(httptest.NewRequest(test.method, test.target, nil)); got != test.want {
			t.Errorf("%s %s: got %+v, want %+v", test.method, test.target, got, test.want)
		}
	}
}
