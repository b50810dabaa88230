package kube

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

// thawed is a context whose deadline has passed while its timer has not yet fired.
type thawed struct{ context.Context }

func (thawed) Deadline() (time.Time, bool) { return time.Now().Add(-time.Second), true }

func TestFence(t *testing.T) {
	errSent := errors.New("sent")
	fence := Fence(RoundTripper(func(*http.Request) (*http.Response, error) { return nil, errSent }))
	for ctx, want := range map[context.Context]error{t.Context(): errSent, thawed{t.Context()}: context.DeadlineExceeded} {
		//nolint:bodyclose // there is no response
		if _, err := fence.RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodPut, "/", nil)); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}
