package resilience

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// The mocks answer in a tenant's proxy, which listens on loopback.

// encode returns an object or a list as an API server sends it in protobuf.
func encode(object runtime.Object) []byte {
	kind, err := apiutil.GVKForObject(object, lab.Scheme)
	utilruntime.Must(err)
	object.GetObjectKind().SetGroupVersionKind(kind)
	var buffer bytes.Buffer
	utilruntime.Must(protobuf.NewSerializer(lab.Scheme, lab.Scheme).Encode(object, &buffer))
	return buffer.Bytes()
}

func serviceList(items ...corev1.Service) []byte {
	return encode(&corev1.ServiceList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}, Items: items})
}

// mockService returns the tenant's Service number i, with an annotation of so many bytes.
func mockService(i, padding int) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "mock", Name: fmt.Sprint("service-", i), ResourceVersion: "1",
			Annotations: map[string]string{"example.com/padding": strings.Repeat("x", padding)},
		},
		Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeClusterIP, Ports: []corev1.ServicePort{{Port: 80}}},
	}
}

// streams answers with chunk(0), chunk(1) and so on, until one is nil or the client hangs up.
func streams(code int, chunk func(i int) []byte) lab.Fault {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
		w.WriteHeader(code)
		for i := 0; r.Context().Err() == nil; i++ {
			data := chunk(i)
			if data == nil {
				return
			}
			_, _ = w.Write(data)
			_ = http.NewResponseController(w).Flush()
		}
	}
}

func answers(body []byte) lab.Fault {
	return streams(http.StatusOK, func(i int) []byte { return map[int][]byte{0: body}[i] })
}
