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

const (
	// shedPatience is how long one request may be held back before the tenant counts as down.
	shedPatience = 20 * time.Second
	// A request that is shed with no Retry-After is tried shedTries times, shedPause apart.
	shedTries, shedPause = 3, 250 * time.Millisecond
)

var errNoAnswer = errors.New("timeout awaiting the server's answer")

// get sends a read, and again if the server sheds it: a sync takes eight requests, so a busy server
// would seldom let all through at once. target gives the path and query of each try. If the server
// asks for a longer wait than a cache may be stale for, the error carries that kube.Delay.
func (c *Connection) get(ctx context.Context, target func() string) (*answer, error) {
	for began, tries := time.Now(), 1; ; tries++ {
		if err := c.pacer.WaitN(ctx, requestCost); err != nil {
			return nil, err
		}
		body, err := c.getOnce(ctx, target())
		if err == nil {
			c.answered.Store(true)
			return body, nil
		}
		pause := kube.Delay(err)
		// A server that has never answered is not shedding but down.
		if pause == 0 && tries < shedTries && c.answered.Load() && (apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err)) {
			pause = shedPause
		}
		if pause == 0 || time.Since(began)+pause > shedPatience || kube.Sleep(ctx, pause) != nil {
			return nil, err
		}
	}
}

func (c *Connection) getOnce(ctx context.Context, target string) (*answer, error) {
	a := &answer{conn: c}
	a.ctx, a.cancel = context.WithCancelCause(ctx)
	request, err := http.NewRequestWithContext(a.ctx, http.MethodGet, c.server+target, nil)
	if err != nil {
		a.cancel(err)
		return nil, err
	}
	request.Header = c.header
	a.expired.Store(errNoAnswer)
	a.timer = time.AfterFunc(answerTimeout, func() { a.cancel(a.expired.Load().(error)) })
	response, err := c.send(request) //nolint:bodyclose // answer.Close does
	if err != nil {
		defer a.Close()
		return nil, cmp.Or(context.Cause(a.ctx), noEOF(err)) // a dropped connection is no orderly end of a watch
	}
	a.body = response.Body
	if response.StatusCode == http.StatusOK {
		response.Header = nil // the transport keeps the response for as long as a watch lasts
		return a, nil
	}
	defer a.Close()
	if response.StatusCode/100 == 3 {
		return nil, errRedirect
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // the code is enough
	return nil, statusError(body, int32(response.StatusCode), kube.RetryAfter(response))
}

// answer is the body of a response, read at the tenant's pace and within a time limit.
type answer struct {
	conn   *Connection
	body   io.ReadCloser
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	// expired is the error with which reads fail once timer has fired.
	expired atomic.Value
}

// allow replaces the time limit.
func (a *answer) allow(limit time.Duration, expired error) {
	a.expired.Store(expired)
	a.timer.Reset(limit)
}

func (a *answer) Read(into []byte) (int, error) {
	n, err := a.body.Read(into)
	if err != nil {
		return n, cmp.Or(context.Cause(a.ctx), err)
	}
	return n, a.conn.pacer.WaitN(a.conn.ctx, n)
}

func (a *answer) Close() error {
	a.timer.Stop()
	defer a.cancel(nil)
	if a.body == nil {
		return nil
	}
	return a.body.Close()
}

// statusError repeats the server's words only if they come as a Kubernetes Status, so that a
// kubeconfig cannot be used to read the error pages of other servers.
func statusError(body []byte, code, retryAfter int32) error {
	var status metav1.Status
	if unwrap(body, "Status", &status) != nil {
		status = metav1.Status{Code: code, Message: fmt.Sprintf("%d %s", code, http.StatusText(int(code)))}
	}
	if status.Details != nil {
		retryAfter = cmp.Or(retryAfter, status.Details.RetryAfterSeconds)
	}
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Code: status.Code, Message: text.Plain(status.Message, 300), Details: &metav1.StatusDetails{RetryAfterSeconds: retryAfter},
	}}
}
