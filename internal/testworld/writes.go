package testworld

import (
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/apitest"
)

// Writes answers the writes to an apitest.Server and notes them. It stores nothing, so no cache shows them.
type Writes struct {
	mu             sync.Mutex
	writes, events []string
	accepted       int
}

// Accept is an apitest.Fault. It answers the first write with the resource version 2, and counts up from there.
func (w *Writes) Accept(request apitest.Request) *http.Response {
	if request.Method == http.MethodGet {
		return nil
	}
	body, _ := io.ReadAll(request.Body)
	object, _, _ := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil) // a patch is no object
	write := request.Verb + " " + request.Resource

	w.mu.Lock()
	defer w.mu.Unlock()
	switch object := object.(type) {
	case *corev1.Event:
		w.events = append(w.events, object.Type+" "+object.Reason)
		return JSON("{}")
	case *metav1.DeleteOptions:
		write += " at " + ptr.Deref(object.Preconditions.ResourceVersion, "any version")
	case nil:
		write += " " + string(body)
	}
	w.writes = append(w.writes, write)
	w.accepted++
	name := path.Base(strings.TrimSuffix(request.URL.Path, "/status"))
	return JSON(fmt.Sprintf(`{"metadata": {"name": %q, "resourceVersion": "%d"}}`, name, 1+w.accepted))
}

// Take returns the writes since the last call, and after them the Events, which are sent in the background.
// It must be called under testing/synctest.
func (w *Writes) Take() []string {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	taken := slices.Concat(w.writes, w.events)
	w.writes, w.events = nil, nil
	return taken
}

// JSON returns a successful answer with this body.
func JSON(body string) *http.Response {
	return &http.Response{
		StatusCode: http.StatusOK,
		Header:     http.Header{"Content-Type": {"application/json"}},
		Body:       io.NopCloser(strings.NewReader(body)),
	}
}
