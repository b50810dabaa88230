package standin

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

// kind is a resource that is served. As in Kubernetes, built-in ones are stored as protobuf and
// custom ones as JSON.
type kind struct {
	schema.GroupVersionKind
	plural  string
	goType  reflect.Type
	builtIn bool
}

type message interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

var kindsByPlural, kindsByType = indexKinds(map[string]client.Object{
	"services": &corev1.Service{}, "endpoints": &corev1.Endpoints{}, //nolint:staticcheck // kvfleet watches them
	"pods": &corev1.Pod{}, "nodes": &corev1.Node{}, "secrets": &corev1.Secret{}, "events": &corev1.Event{},
	"endpointslices": &discoveryv1.EndpointSlice{}, "leases": &coordinationv1.Lease{},
	"virtualmachineinstances": &kubevirtv1.VirtualMachineInstance{}, "virtualmachines": &kubevirtv1.VirtualMachine{},
	"clusters": &clusterv1.Cluster{}, "machines": &clusterv1.Machine{},
	"tenantpolicies": &v1alpha1.TenantPolicy{}, "tenantreports": &v1alpha1.TenantReport{},
})

func indexKinds(examples map[string]client.Object) (byPlural map[string]*kind, byType map[reflect.Type]*kind) {
	byPlural, byType = map[string]*kind{}, map[reflect.Type]*kind{}
	for plural, example := range examples {
		k := &kind{
			GroupVersionKind: must(apiutil.GVKForObject(example, lab.Scheme)), plural: plural,
			goType: reflect.TypeOf(example).Elem(),
		}
		k.builtIn = strings.HasPrefix(k.goType.PkgPath(), "k8s.io/api/")
		byPlural[plural], byType[k.goType] = k, k
	}
	return byPlural, byType
}

func kindOf(object client.Object) *kind { return kindsByType[reflect.TypeOf(object).Elem()] }

func (k *kind) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: k.Group, Resource: k.plural}
}

func (k *kind) empty() client.Object { return reflect.New(k.goType).Interface().(client.Object) }

func (k *kind) encode(object client.Object) []byte {
	if k.builtIn {
		return must(object.(message).Marshal())
	}
	object.GetObjectKind().SetGroupVersionKind(k.GroupVersionKind)
	return must(json.Marshal(object))
}

func (k *kind) decode(data []byte) client.Object { return k.decodeInto(k.empty(), data) }

func (k *kind) decodeInto(object client.Object, data []byte) client.Object {
	if k.builtIn {
		utilruntime.Must(object.(message).Unmarshal(data))
	} else {
		utilruntime.Must(json.Unmarshal(data, object))
	}
	return object
}

// format is how a client wants the objects of a kind.
type format struct {
	kind               *kind
	protobuf, metadata bool
}

func formatOf(k *kind, r *http.Request) format {
	accept := r.Header.Get("Accept")
	metadata := strings.Contains(accept, "as=PartialObjectMetadata")
	hasProtobuf := k.builtIn || metadata
	wantsProtobuf := strings.HasPrefix(accept, runtime.ContentTypeProtobuf)
	return format{kind: k, metadata: metadata, protobuf: hasProtobuf && wantsProtobuf}
}

func (f format) shownKind() schema.GroupVersionKind {
	if f.metadata {
		return metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata")
	}
	return f.kind.GroupVersionKind
}

// item returns an object as it stands in a list.
func (f format) item(s *stored) []byte {
	if !f.metadata && f.protobuf == f.kind.builtIn {
		return s.data
	}
	object := f.kind.empty()
	if f.metadata {
		object = &metav1.PartialObjectMetadata{} // in protobuf too, every kind has its metadata in the same field
	}
	f.kind.decodeInto(object, s.data)
	if f.protobuf {
		return must(object.(message).Marshal())
	}
	object.GetObjectKind().SetGroupVersionKind(f.shownKind())
	return must(json.Marshal(object))
}

func (f format) object(s *stored) []byte {
	if f.protobuf {
		return f.envelope("", f.item(s))
	}
	return f.item(s)
}

func (f format) envelope(kindSuffix string, content []byte) []byte {
	apiVersion, kind := f.shownKind().ToAPIVersionAndKind()
	wrapped := runtime.Unknown{
		TypeMeta: runtime.TypeMeta{APIVersion: apiVersion, Kind: kind + kindSuffix}, Raw: content,
	}
	return append([]byte("k8s\x00"), must(wrapped.Marshal())...)
}

func (f format) list(meta metav1.ListMeta, objects []*stored) []byte {
	items := make([][]byte, len(objects))
	for i, object := range objects {
		items[i] = f.item(object)
	}
	if !f.protobuf {
		apiVersion, kind := f.shownKind().ToAPIVersionAndKind()
		return fmt.Appendf(nil, `{"apiVersion":%q,"kind":"%sList","metadata":%s,"items":[%s]}`, apiVersion, kind,
			must(json.Marshal(meta)), bytes.Join(items, []byte(",")))
	}
	const metadataField, itemsField = 1, 2
	content := protowire.AppendBytes(protowire.AppendTag(nil, metadataField, protowire.BytesType), must(meta.Marshal()))
	for _, item := range items {
		content = protowire.AppendBytes(protowire.AppendTag(content, itemsField, protowire.BytesType), item)
	}
	return f.envelope("List", content)
}

func (f format) event(c change) []byte {
	event := metav1.WatchEvent{Type: string(c.what), Object: runtime.RawExtension{Raw: f.object(c.object)}}
	if !f.protobuf {
		return must(json.Marshal(event))
	}
	frame := must(event.Marshal())
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)
}

func (f format) answer(w http.ResponseWriter, code int, body []byte) {
	contentType := runtime.ContentTypeJSON
	if f.protobuf {
		contentType = runtime.ContentTypeProtobuf
	}
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(code)
	_, _ = w.Write(body) // the client may have gone
}

// must is for the stand-in's own data, which always encodes and decodes.
func must[T any](value T, err error) T {
	utilruntime.Must(err)
	return value
}
