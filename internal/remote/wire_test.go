package remote

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

// encode uses the API server's own serializer.
func encode(t testing.TB, object runtime.Object) []byte {
	t.Helper()
	serializer := protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
	data, err := runtime.Encode(scheme.Codecs.EncoderForVersion(serializer, corev1.SchemeGroupVersion), object)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func services(names ...string) *corev1.ServiceList {
	list := &corev1.ServiceList{ListMeta: metav1.ListMeta{ResourceVersion: "7", Continue: "next"}}
	for _, name := range names {
		list.Items = append(list.Items, corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	return list
}

func readServices(data []byte) (names []string, list metav1.ListMeta, err error) {
	list, err = readList(bytes.NewReader(data), "Service", func(item []byte) error {
		var service corev1.Service
		err := unmarshal(item, &service)
		names = append(names, service.Name)
		return err
	})
	return names, list, err
}

func TestReadList(t *testing.T) {
	names, list, err := readServices(encode(t, services("a", "b")))
	if err != nil || !slices.Equal(names, []string{"a", "b"}) || list != services().ListMeta {
		t.Errorf("got %v, %+v, %v", names, list, err)
	}
}

func TestNothingElsePassesForAList(t *testing.T) {
	for name, test := range map[string]struct {
		data []byte
		want error
	}{
		"nothing":        {nil, io.ErrUnexpectedEOF},
		"only the magic": {magic, errGarbage},
		"JSON":           {[]byte(`{"kind":"ServiceList","items":[]}`), errGarbage},
		"another kind":   {encode(t, &corev1.NodeList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}}), errGarbage},
		"a Status":       {encode(t, &metav1.Status{}), errGarbage},
		"no version":     {encode(t, &corev1.ServiceList{}), errGarbage},
		"padding":        {append(encode(t, services("a")), bytes.Repeat([]byte{0x1a, 0}, 100)...), errGarbage},
		"a huge object":  {encode(t, services(strings.Repeat("x", maxObjectBytes))), ErrLimit},
	} {
		if _, _, err := readServices(test.data); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

func TestACutListIsNeverTakenForAShorterOne(t *testing.T) {
	data := encode(t, services("a", "b", "c"))
	for length := range data {
		names, _, err := readServices(data[:length])
		if err == nil && len(names) != 3 {
			t.Errorf("the first %d of %d bytes read as %v", length, len(data), names)
		}
	}
}

func TestDensity(t *testing.T) {
	var full discoveryv1.EndpointSlice
	for i := range 1000 {
		full.Endpoints = append(full.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{fmt.Sprint("10.0.0.", i)}, NodeName: new("node"), Zone: new("zone"),
			Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
			TargetRef: &corev1.ObjectReference{
				Kind: "Pod", Namespace: "default",
				Name: strings.Repeat("pod", 20), UID: "uid",
			},
		})
	}
	data, err := full.Marshal()
	if err != nil || len(data) <= harmlessBytes || unmarshal(data, &discoveryv1.EndpointSlice{}) != nil {
		t.Errorf("the largest slice that Kubernetes allows (%d bytes) is refused", len(data))
	}
	var annotated corev1.Service
	annotated.Annotations = map[string]string{"a": strings.Repeat("x", 256<<10)}
	data, err = annotated.Marshal()
	if err != nil || unmarshal(data, &corev1.Service{}) != nil {
		t.Error("the largest annotation that Kubernetes allows is refused")
	}
	for name, prefix := range map[string][]byte{
		"nothing":                       nil,
		"a field number that overflows": {0xf8, 0x80, 0x80, 0x80, 0x80, 0x01, 0},
		"a value that overflows":        {0x78, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x7f},
		"a group":                       {0x7b, 0x7c},
	} {
		if err := new(discoveryv1.EndpointSlice).Unmarshal(prefix); err != nil {
			t.Fatalf("the decoder does not accept %s: %v", name, err)
		}
		dense := slices.Concat(prefix, bytes.Repeat([]byte{0x12, 0}, 1<<20))
		if err := unmarshal(dense, &discoveryv1.EndpointSlice{}); !errors.Is(err, ErrLimit) {
			t.Errorf("a million empty endpoints after %s: got %v", name, err)
		}
	}
}

func TestAnswersToWrites(t *testing.T) {
	const json, proto = runtime.ContentTypeJSON, runtime.ContentTypeProtobuf
	dense := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Finalizers: make([]string, maxFields)}}
	for name, test := range map[string]struct {
		code        int
		contentType string
		body        []byte
		want        error
	}{
		"a Service":         {http.StatusOK, proto, encode(t, &corev1.Service{}), nil},
		"a proxy's error":   {http.StatusBadGateway, "text/html", []byte("<html>"), nil},
		"another kind":      {http.StatusOK, proto, encode(t, &corev1.Pod{}), errGarbage},
		"JSON":              {http.StatusOK, json, []byte("{}"), errGarbage},
		"a long error":      {http.StatusBadGateway, json, make([]byte, maxErrorBytes+1), errGarbage},
		"a huge object":     {http.StatusOK, proto, make([]byte, maxObjectBytes+1), ErrLimit},
		"countless entries": {http.StatusOK, proto, encode(t, dense), ErrLimit},
	} {
		response := &http.Response{StatusCode: test.code, Header: http.Header{"Content-Type": {test.contentType}}}
		if err := checkResponse(response, test.body); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

func TestOnlyAStatusIsQuoted(t *testing.T) {
	status := encode(t, &metav1.Status{Code: 403, Message: "no\x1b[2J"})
	if got := statusError(status, 403, 0).Error(); got != `no\x1b[2J` {
		t.Errorf("a Status: got %q", got)
	}
	if got := statusError([]byte("an internal page"), 404, 0).Error(); got != "404 Not Found" {
		t.Errorf("another body: got %q", got)
	}
}

func FuzzReadList(f *testing.F) {
	f.Add(encode(f, services("a", "b")))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, list, err := readServices(data)
		if err == nil && list.ResourceVersion == "" {
			t.Error("a list with no version was accepted")
		}
	})
}
