package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/text"
)

// maxStatusMessage bounds how much of a server's error message is repeated.
const maxStatusMessage = 300

var errNoResponse = errors.New("timeout awaiting the server's answer")

// get sends a list or watch request, and returns the body of a successful response.
func (l *link) get(ctx context.Context, pathAndQuery string) (*responseBody, error) {
	if err := l.readLimiter.WaitN(ctx, requestCost); err != nil {
		return nil, err
	}
	body := &responseBody{link: l}
	body.ctx, body.cancel = context.WithCancelCause(ctx)
	request, err := http.NewRequestWithContext(body.ctx, http.MethodGet, l.server+pathAndQuery, nil)
	if err != nil {
		body.cancel(err)
		return nil, err
	}
	request.Header = l.header
	body.timeoutError.Store(errNoResponse)
	body.timer = time.AfterFunc(responseTimeout, func() { body.cancel(body.timeoutError.Load().(error)) })

	response, err := l.send(request) //nolint:bodyclose // responseBody.Close does
	if err != nil {
		defer body.Close()
		// A dropped connection must not look like the normal end of a watch.
		return nil, cmp.Or(context.Cause(body.ctx), noEOF(err))
	}
	body.raw = response.Body
	if response.StatusCode == http.StatusOK {
		l.answered.Store(true)
		response.Header = nil // the transport keeps the response for as long as a watch lasts
		return body, nil
	}
	defer body.Close()
	if response.StatusCode/100 == 3 {
		return nil, errRedirect
	}
	// If the body cannot be read, the status code is reported without it.
	page, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes))
	return nil, statusError(page, int32(response.StatusCode), kube.RetryAfter(response))
}

// responseBody reads a response within a timeout, and no faster than the tenant's read rate.
type responseBody struct {
	link   *link
	raw    io.ReadCloser
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	// timeoutError is the error that reads return once timer has fired.
	timeoutError atomic.Value
	// buffered counts the bytes that were read since releaseBuffer. They count towards the memory budget,
	// because many tenants that each stall within a large object would otherwise use memory unnoticed.
	buffered atomic.Int64
}

// setTimeout replaces the timeout, which starts now.
func (b *responseBody) setTimeout(timeout time.Duration, err error) {
	b.timeoutError.Store(err)
	b.timer.Reset(timeout)
}

func (b *responseBody) Read(into []byte) (int, error) {
	n, err := b.raw.Read(into)
	return n, b.afterRead(n, err)
}

// afterRead counts the bytes against the tenant's limits. It is apart from Read for the reason given at watcher.Next.
func (b *responseBody) afterRead(n int, err error) error {
	if err != nil {
		return cmp.Or(context.Cause(b.ctx), err)
	}
	b.buffered.Add(int64(n))
	b.link.memory.add(int64(n))
	return b.link.readLimiter.WaitN(b.link.ctx, n)
}

// releaseBuffer says that the bytes read so far have been decoded and can be freed.
func (b *responseBody) releaseBuffer() { b.link.memory.add(-b.buffered.Swap(0)) }

// Close may be called during Read.
func (b *responseBody) Close() error {
	b.timer.Stop()
	b.releaseBuffer()
	defer b.cancel(nil)
	if b.raw == nil {
		return nil
	}
	return b.raw.Close()
}

// statusError repeats the server's message only if it comes as a Kubernetes Status, so that a
// kubeconfig cannot be used to read the error pages of other servers.
func statusError(body []byte, code, retryAfter int32) error {
	var status metav1.Status
	if unmarshalEnvelope(body, "Status", &status) != nil {
		status = metav1.Status{Code: code, Message: fmt.Sprintf("%d %s", code, http.StatusText(int(code)))}
	}
	if status.Details != nil {
		retryAfter = cmp.Or(retryAfter, status.Details.RetryAfterSeconds)
	}
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Code:    status.Code,
		Message: text.Plain(status.Message, maxStatusMessage),
		Details: &metav1.StatusDetails{RetryAfterSeconds: retryAfter},
	}}
}
