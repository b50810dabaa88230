// Package apitest serves lists and watches from memory, for tests of the read path. It needs no
// socket, so it runs under testing/synctest, where minutes pass at once. Like a server with no watch
// cache it sends no bookmarks. It ignores selectors, and takes no writes.
package apitest

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/kvfleet/kvfleet/internal/kube"
)

// Server is an http.RoundTripper. Its zero value is an empty cluster.
type Server struct {
	mu sync.Mutex
	// history has one change for each resource version after firstVersion.
	history   []change
	compacted int
	fault     Fault
	requests  []Request
	watches   map[*context.CancelFunc]chan struct{}
}

const firstVersion = 1

type change struct {
	kind      schema.GroupKind
	eventType watch.EventType
	object    client.Object
}

// Request is a request that the server has received.
type Request struct {
	*http.Request
	// Verb is "list", "watch" or a method other than GET.
	Verb, Resource, Namespace string
	Time                      time.Time
}

// Fault answers in the server's place, or returns nil.
type Fault func(Request) *http.Response

// Client returns a client as the controller makes it.
func (s *Server) Client() client.WithWatch {
	return must(kube.NewClient(&rest.Config{Host: "https://server.invalid", Transport: s}))
}

// Put creates or replaces an object.
func (s *Server) Put(object client.Object) { s.record(watch.Modified, object) }

// Delete removes an object.
func (s *Server) Delete(object client.Object) { s.record(watch.Deleted, object) }

func (s *Server) record(eventType watch.EventType, object client.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	object, kind := object.DeepCopyObject().(client.Object), must(apiutil.GVKForObject(object, scheme.Scheme))
	object.GetObjectKind().SetGroupVersionKind(kind)
	object.SetResourceVersion(strconv.Itoa(s.version() + 1))
	s.history = append(s.history, change{kind.GroupKind(), eventType, object})
	for _, wake := range s.watches {
		select {
		case wake <- struct{}{}:
		default:
		}
	}
}

func (s *Server) version() int { return firstVersion + len(s.history) }

// Backup returns a function that takes the server back to now, and ends its watches with no error.
func (s *Server) Backup() (restore func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	saved := slices.Clone(s.history)
	return func() {
		s.mu.Lock()
		s.history = saved
		s.mu.Unlock()
		s.EndWatches()
	}
}

// Compact refuses later watches that start before now.
func (s *Server) Compact() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.compacted = s.version()
}

// EndWatches ends the open watches with no error.
func (s *Server) EndWatches() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for end := range s.watches {
		(*end)()
	}
}

// Inject applies fault to later requests; nil lifts it.
func (s *Server) Inject(fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

// Requests returns the requests so far with this verb.
func (s *Server) Requests(verb string) []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.requests), func(r Request) bool { return r.Verb != verb })
}

// RoundTrip implements http.RoundTripper.
func (s *Server) RoundTrip(raw *http.Request) (*http.Response, error) {
	path := strings.Split(raw.URL.Path, "/")
	r := Request{Request: raw, Verb: raw.Method, Resource: path[len(path)-1], Time: time.Now()}
	if i := slices.Index(path, "namespaces"); i >= 0 {
		r.Namespace = path[i+1]
	}
	if raw.Method == http.MethodGet {
		r.Verb = "list"
		if raw.URL.Query().Get("watch") == "true" {
			r.Verb = "watch"
		}
	}
	s.mu.Lock()
	s.requests = append(s.requests, r)
	fault := s.fault
	s.mu.Unlock()
	var response *http.Response
	if fault != nil {
		response = fault(r)
	}
	switch {
	case raw.Context().Err() != nil:
		return nil, raw.Context().Err()
	case response != nil:
		return response, nil
	case r.Verb == "watch":
		return s.watch(r), nil
	case r.Verb == "list":
		return s.list(r), nil
	default:
		return Status(http.StatusMethodNotAllowed, 0)(r), nil
	}
}

func (r Request) number(parameter string) int {
	n, _ := strconv.Atoi(r.URL.Query().Get(parameter))
	return n
}

func (r Request) kind() schema.GroupVersionKind {
	return must(kube.Mapper.KindsFor(schema.GroupVersionResource{Resource: r.Resource}))[0]
}

func (r Request) covers(c change) bool {
	inNamespace := r.Namespace == "" || r.Namespace == c.object.GetNamespace()
	return inNamespace && c.kind == r.kind().GroupKind()
}

func (s *Server) list(r Request) *http.Response {
	s.mu.Lock()
	defer s.mu.Unlock()
	objects := map[string]client.Object{}
	for _, c := range s.history {
		key := client.ObjectKeyFromObject(c.object).String()
		switch {
		case !r.covers(c) || key <= r.URL.Query().Get("continue"):
		case c.eventType == watch.Deleted:
			delete(objects, key)
		default:
			objects[key] = c.object
		}
	}
	keys, token := slices.Sorted(maps.Keys(objects)), ""
	if limit := cmp.Or(r.number("limit"), len(keys)); len(keys) > limit {
		keys, token = keys[:limit], keys[limit-1]
	}
	var items []client.Object
	for _, key := range keys {
		items = append(items, objects[key])
	}
	return r.answer(io.NopCloser(bytes.NewReader(r.encodeList(items, strconv.Itoa(s.version()), token))))
}

// watch accepts a version that the server has yet to reach, as a real one does.
func (s *Server) watch(r Request) *http.Response {
	s.mu.Lock()
	defer s.mu.Unlock()
	sent := r.number("resourceVersion")
	if sent < s.compacted {
		return Status(http.StatusGone, 0)(r)
	}
	ctx, end := context.WithTimeout(r.Context(), time.Duration(r.number("timeoutSeconds"))*time.Second)
	wake := make(chan struct{}, 1)
	if s.watches == nil {
		s.watches = map[*context.CancelFunc]chan struct{}{}
	}
	s.watches[&end] = wake
	body, events := io.Pipe()
	context.AfterFunc(ctx, func() { events.CloseWithError(r.Context().Err()) })
	go func() {
		for ctx.Err() == nil {
			s.mu.Lock()
			unsent := s.history[min(sent-firstVersion, len(s.history)):]
			s.mu.Unlock()
			for _, c := range unsent {
				sent++
				if r.covers(c) {
					_, _ = events.Write(r.encodeEvent(c)) // it fails only once the watch has ended
				}
			}
			select {
			case <-ctx.Done():
			case <-wake:
			}
		}
	}()
	return r.answer(body)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
