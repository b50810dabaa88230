package apitest

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var protobufEncoder = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)

func (r Request) wantsMetadata() bool {
	return strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadata")
}

func (r Request) wantsProtobuf() bool {
	return strings.HasPrefix(r.Header.Get("Accept"), runtime.ContentTypeProtobuf) && !r.wantsMetadata()
}

func (r Request) answer(body io.ReadCloser) *http.Response {
	contentType := runtime.ContentTypeJSON
	if r.wantsProtobuf() {
		contentType = runtime.ContentTypeProtobuf
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {contentType}}, Body: body}
}

// shown returns the object as the request asks for it.
func (r Request) shown(object client.Object) runtime.Object {
	if !r.wantsMetadata() {
		return object
	}
	partial := meta.AsPartialObjectMetadata(object)
	partial.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata"))
	return partial
}

func (r Request) encodeList(objects []client.Object, version, token string) []byte {
	kind, items := r.kind(), []runtime.Object{}
	for _, object := range objects {
		items = append(items, r.shown(object))
	}
	if r.wantsMetadata() {
		kind = metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata")
	}
	kind.Kind += "List"
	if !r.wantsProtobuf() {
		return must(json.Marshal(struct {
			metav1.TypeMeta
			Metadata metav1.ListMeta  `json:"metadata"`
			Items    []runtime.Object `json:"items"`
		}{
			TypeMeta: metav1.TypeMeta{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind},
			Metadata: metav1.ListMeta{ResourceVersion: version, Continue: token},
			Items:    items,
		}))
	}
	list := must(scheme.Scheme.New(kind)).(client.ObjectList)
	list.GetObjectKind().SetGroupVersionKind(kind)
	list.SetResourceVersion(version)
	list.SetContinue(token)
	utilruntime.Must(meta.SetList(list, items))
	return must(runtime.Encode(protobufEncoder, list))
}

func (r Request) encodeEvent(c change) []byte {
	event := metav1.WatchEvent{Type: string(c.eventType)}
	if !r.wantsProtobuf() {
		event.Object.Raw = must(json.Marshal(r.shown(c.object)))
		return must(json.Marshal(event))
	}
	event.Object.Raw = must(runtime.Encode(protobufEncoder, c.object))
	frame := must(event.Marshal())
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)
}
