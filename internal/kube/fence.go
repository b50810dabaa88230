package kube

import (
	"context"
	"net/http"
	"time"
)

type fenceKey struct{}

// WithFence returns a context whose requests are sent only while fresh says that the Lease still holds.
func WithFence(ctx context.Context, fresh func() bool) context.Context {
	return context.WithValue(ctx, fenceKey{}, fresh)
}

// MayWrite reports whether the context's deadline is ahead and its Lease is fresh. It reads the clock,
// because a process that was frozen wakes with the timers that would end the context yet to fire.
func MayWrite(ctx context.Context) bool {
	fresh, fenced := ctx.Value(fenceKey{}).(func() bool)
	return !overdue(ctx) && (!fenced || fresh())
}

func overdue(ctx context.Context) bool {
	deadline, limited := ctx.Deadline()
	return limited && !time.Now().Before(deadline)
}

// Fence refuses the requests for which MayWrite is false.
func Fence(next http.RoundTripper) http.RoundTripper {
	return RoundTripper(func(request *http.Request) (*http.Response, error) {
		ctx := request.Context()
		if MayWrite(ctx) {
			return next.RoundTrip(request)
		}
		if overdue(ctx) {
			<-ctx.Done() // its timer is due, and callers ask ctx.Err() whether their time ran out or the server failed
		}
		return nil, context.DeadlineExceeded
	})
}
