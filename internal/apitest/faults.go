package apitest

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
)

// Status answers with an HTTP status, and with Retry-After unless that is 0.
func Status(code, retryAfter int) Fault {
	return func(Request) *http.Response {
		header := http.Header{"Content-Type": {"text/plain"}}
		if retryAfter > 0 {
			header.Set("Retry-After", strconv.Itoa(retryAfter))
		}
		body := io.NopCloser(strings.NewReader(http.StatusText(code)))
		return &http.Response{StatusCode: code, Header: header, Body: body}
	}
}

// Hang never answers.
func Hang(r Request) *http.Response {
	<-r.Context().Done()
	return nil
}

// Silence begins an answer, and then neither goes on nor ends it.
func Silence(r Request) *http.Response {
	body, never := io.Pipe()
	context.AfterFunc(r.Context(), func() { never.CloseWithError(r.Context().Err()) })
	return r.answer(body)
}

// When limits the fault to the requests that match.
func (f Fault) When(match func(Request) bool) Fault {
	return func(r Request) *http.Response {
		if !match(r) {
			return nil
		}
		return f(r)
	}
}

// On limits the fault to one verb and resource.
func (f Fault) On(verb, resource string) Fault {
	return f.When(func(r Request) bool { return r.Verb == verb && r.Resource == resource })
}

// Once limits the fault to the first request that reaches it.
func (f Fault) Once() Fault {
	var used atomic.Bool
	return f.When(func(Request) bool { return !used.Swap(true) })
}

// Every limits the fault to every nth request that reaches it.
func (f Fault) Every(n int64) Fault {
	var seen atomic.Int64
	return f.When(func(Request) bool { return seen.Add(1)%n == 0 })
}
