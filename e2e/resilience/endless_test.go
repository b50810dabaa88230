//go:build soak

package resilience

import (
	"encoding/binary"
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// costlyBadAnswers take all the time or memory that the limits allow, again at each retry.
func costlyBadAnswers() []badAnswer {
	// The endless list opens with its kind, and claims 512 GiB of content.
	kind, _ := (&runtime.TypeMeta{APIVersion: "v1", Kind: "ServiceList"}).Marshal()
	opening := slices.Concat(
		[]byte("k8s\x00"),
		field(1, kind),
		protowire.AppendVarint(protowire.AppendTag(nil, 2, protowire.BytesType), 1<<39),
	)
	item, _ := mockService(0, 100<<10).Marshal()
	item = field(2, item)
	balancer := func(i int) runtime.Object {
		service := mockService(i, 100<<10)
		service.Spec.Type = corev1.ServiceTypeLoadBalancer
		return service
	}
	dense := corev1.Service{Spec: corev1.ServiceSpec{ExternalIPs: make([]string, 1<<20)}}
	return []badAnswer{
		{"a list without end", "list", streams(http.StatusOK, func(i int) []byte {
			if i == 0 {
				return opening
			}
			return item
		}), "refused", "limits.responseBytes"},
		{
			"pages without end",
			"list",
			padded(&corev1.ServiceList{}, math.MaxInt, func(i int) runtime.Object { return mockService(i, 0) }),
			"refused",
			"more than 20000 Services",
		},
		{
			"large objects without end",
			"list",
			padded(&corev1.ServiceList{}, math.MaxInt, balancer),
			"refused",
			"limits.cacheBytes",
		},
		{"a million empty fields", "list", answers(serviceList(dense)), "refused", "fields"},
		{
			"a watch that adds without end",
			"watch",
			streams(http.StatusOK, func(i int) []byte { return frame(watch.Added, mockService(i, 0)) }),
			"refused",
			"more than 20000 Services",
		},
		{
			"an event of 4 GiB",
			"watch",
			streams(http.StatusOK, func(int) []byte { return slices.Repeat([]byte{0xff}, 4096) }),
			"refused",
			"larger than 3 MiB",
		},
		{
			"a list at a byte a second",
			"list",
			trickle(serviceList(*mockService(0, 1000))),
			"unreachable",
			"list Services",
		},
		{
			"an event at a byte a second",
			"watch",
			trickle(frame(watch.Added, mockService(0, 1000))),
			"unreachable",
			"watch Services",
		},
	}
}

func field(number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
}

func trickle(body []byte) lab.Fault {
	return streams(http.StatusOK, func(i int) []byte {
		time.Sleep(time.Second)
		return body[i : i+1]
	})
}

// frame returns one event of a watch.
func frame(kind watch.EventType, object runtime.Object) []byte {
	event, err := (&metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Raw: encode(object)}}).Marshal()
	utilruntime.Must(err)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(event))), event...)
}

// padded puts count objects before those of the real server, in pages of the size that was asked for.
func padded(emptyList client.ObjectList, count int, item func(i int) runtime.Object) lab.Fault {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		query := r.URL.Query()
		from, _ := strconv.Atoi(query.Get("continue"))
		size, _ := strconv.Atoi(query.Get("limit"))
		if from == count {
			query.Del("continue")
			r.URL.RawQuery = query.Encode()
			server.ServeHTTP(w, r)
			return
		}
		var items []runtime.Object
		for i := from; i < min(from+size, count); i++ {
			items = append(items, item(i))
		}
		page := emptyList.DeepCopyObject().(client.ObjectList)
		utilruntime.Must(meta.SetList(page, items))
		page.SetResourceVersion("1")
		page.SetContinue(strconv.Itoa(from + len(items)))
		answers(encode(page))(w, r, server)
	}
}
