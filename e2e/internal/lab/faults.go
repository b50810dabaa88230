package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Fault handles a request in the API server's place. It may pass the request on to server.
type Fault func(w http.ResponseWriter, r *http.Request, server http.Handler)

func pass(w http.ResponseWriter, r *http.Request, server http.Handler) { server.ServeHTTP(w, r) }

// Hang never answers.
func Hang(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() }

// LoseReply lets the server act on a request and then resets the stream. Watches pass.
func LoseReply(w http.ResponseWriter, r *http.Request, server http.Handler) {
	if ParseRequest(r).Verb == "watch" {
		server.ServeHTTP(w, r)
		return
	}
	server.ServeHTTP(httptest.NewRecorder(), r)
	panic(http.ErrAbortHandler)
}

// Status answers with an HTTP status code, in the form that an API server gives it.
func Status(code int) Fault {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		err := apierrors.NewGenericServerResponse(code, r.Method, schema.GroupResource{},
			"", "injected fault", 0, false)
		status := err.ErrStatus
		status.APIVersion, status.Kind = "v1", "Status"
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		_ = json.NewEncoder(w).Encode(status)
	}
}

// Shed answers 429 with Retry-After, as an overloaded API server does.
func Shed(seconds int) Fault {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		w.Header().Set("Retry-After", strconv.Itoa(seconds))
		Status(http.StatusTooManyRequests)(w, r, server)
	}
}

// Stall holds requests until release is closed, as a slow admission webhook does. The server then
// acts on them, even if their client has given up.
func Stall(release <-chan struct{}) Fault {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		<-release
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), Patience)
		defer cancel()
		r = r.Clone(ctx)
		r.Body = io.NopCloser(bytes.NewReader(body))
		server.ServeHTTP(w, r)
	}
}

// Disguise shows a name or UID to clients as another. The two must be equally long, so that
// protobuf stays valid, and the answers so small that they arrive in one piece.
func Disguise(actual, shown string) Fault {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		r = r.Clone(r.Context())
		r.URL.Path = strings.ReplaceAll(r.URL.Path, shown, actual)
		r.Body = io.NopCloser(strings.NewReader(strings.ReplaceAll(string(body), shown, actual)))
		r.Header.Del("Accept-Encoding")
		server.ServeHTTP(disguisingWriter{w, []byte(actual), []byte(shown)}, r)
	}
}

type disguisingWriter struct {
	http.ResponseWriter
	actual, shown []byte
}

func (w disguisingWriter) Write(data []byte) (int, error) {
	return w.ResponseWriter.Write(bytes.ReplaceAll(data, w.actual, w.shown))
}

// Unwrap lets the proxy flush each event of a watch.
func (w disguisingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// Lag holds back what watches deliver for as long as gate is locked.
func Lag(gate *sync.RWMutex) Fault {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if ParseRequest(r).Verb == "watch" {
			w = laggingWriter{w, gate}
		}
		server.ServeHTTP(w, r)
	}
}

type laggingWriter struct {
	http.ResponseWriter
	gate *sync.RWMutex
}

func (w laggingWriter) Write(data []byte) (int, error) {
	w.gate.RLock()
	defer w.gate.RUnlock()
	return w.ResponseWriter.Write(data)
}

// Unwrap lets the proxy flush each event of a watch.
func (w laggingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// When limits the fault to the requests that match.
func (f Fault) When(match func(Request) bool) Fault {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if match(ParseRequest(r)) {
			f(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	}
}

// On limits the fault to one verb and resource.
func (f Fault) On(verb, resource string) Fault {
	return f.When(func(r Request) bool { return r.Verb == verb && r.Resource == resource })
}

// Times limits the fault to the first n requests that reach it.
func (f Fault) Times(n int64) Fault {
	var seen atomic.Int64
	return f.When(func(Request) bool { return seen.Add(1) <= n })
}
