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
	deadline, limited := ctx.Deadline()
	fresh, fenced := ctx.Value(fenceKey{}).(func() bool)
	return (!limited || time.Now().Before(deadline)) && (!fenced || fresh())
}

// Fence refuses the requests for which MayWrite is false.
func Fence(next http.RoundTripper) http.RoundTripper {
	return RoundTripper(func(request *http.Request) (*http.Response, error) {
		if !MayWrite(request.Context()) {
			return nil, context.DeadlineExceeded
		}
		return next.RoundTrip(request)
	})
}
