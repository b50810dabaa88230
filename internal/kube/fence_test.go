package kube

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

// thawed is a context whose deadline has passed while its timer has not yet fired.
type thawed struct{ context.Context }

func (thawed) Deadline() (time.Time, bool) { return time.Now().Add(-time.Second), true }

func TestFence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errSent := errors.New("sent")
		fence := Fence(RoundTripper(func(*http.Request) (*http.Response, error) { return nil, errSent }))
		timed, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for name, c := range map[string]struct {
			ctx             context.Context
			want, afterward error
		}{
			"in time":      {t.Context(), errSent, nil},
			"lapsed Lease": {WithFence(t.Context(), func() bool { return false }), context.DeadlineExceeded, nil},
			"thawed":       {thawed{timed}, context.DeadlineExceeded, context.DeadlineExceeded},
		} {
			//nolint:bodyclose // there is no response
			_, err := fence.RoundTrip(httptest.NewRequestWithContext(c.ctx, http.MethodPut, "/", nil))
			if !errors.Is(err, c.want) || !errors.Is(c.ctx.Err(), c.afterward) {
				t.Errorf("%s: the request ended with %v and its context with %v, want %v and %v",
					name, err, c.ctx.Err(), c.want, c.afterward)
			}
		}
	})
}
