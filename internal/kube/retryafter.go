package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// longestDelay caps Retry-After, in seconds.
const longestDelay = 60

// RetryAfter returns the seconds for which an answer asks to hold its request back, at most a
// minute's, or 0 if it does not ask.
func RetryAfter(response *http.Response) int32 {
	if response.StatusCode != http.StatusTooManyRequests && response.StatusCode < http.StatusInternalServerError {
		return 0
	}
	header := response.Header.Get("Retry-After")
	seconds, err := strconv.ParseFloat(header, 64)
	if date, dateErr := http.ParseTime(header); dateErr == nil {
		seconds = time.Until(date).Seconds()
	} else if err != nil || math.IsNaN(seconds) {
		return 0
	}
	return int32(min(max(math.Ceil(seconds), 1), longestDelay))
}

// Delay returns how long the server that gave err asked to wait, at most a minute, or 0.
func Delay(err error) time.Duration {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return time.Duration(min(max(seconds, 0), longestDelay)) * time.Second
}

// Sleep waits for the duration, or returns the cause with which ctx has ended.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return context.Cause(ctx)
}

type noWaitingKey struct{}

// NoWaiting makes the requests under ctx fail on Retry-After, with an error that carries the Delay.
func NoWaiting(ctx context.Context) context.Context {
	return context.WithValue(ctx, noWaitingKey{}, true)
}

// ReportRetryAfter bounds client-go's sleep on Retry-After, which is as long as it is told, to a
// minute, and leaves it out under NoWaiting.
func ReportRetryAfter(next http.RoundTripper) http.RoundTripper {
	return RoundTripper(func(request *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		seconds := RetryAfter(response)
		if seconds == 0 {
			return response, nil
		}
		if request.Context().Value(noWaitingKey{}) == nil {
			response.Header.Set("Retry-After", strconv.Itoa(int(seconds)))
			return response, nil
		}
		defer response.Body.Close()
		body, err := json.Marshal(delayedStatus(response, seconds))
		if err != nil {
			return nil, err
		}
		response.Header = http.Header{"Content-Type": {runtime.ContentTypeJSON}}
		response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		return response, nil
	})
}

// delayedStatus returns the answer's Status, or one for its code, with the delay in its details.
func delayedStatus(response *http.Response, seconds int32) *metav1.Status {
	const longestStatus = 16 << 10
	body, _ := io.ReadAll(io.LimitReader(response.Body, longestStatus)) // the code is enough
	decoded, _, _ := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	status, isStatus := decoded.(*metav1.Status)
	if !isStatus {
		code := response.StatusCode
		text, resource := http.StatusText(code), schema.GroupResource{}
		status = &apierrors.NewGenericServerResponse(code, "", resource, "", text, 0, false).ErrStatus
	}
	if status.Details == nil {
		status.Details = &metav1.StatusDetails{}
	}
	status.APIVersion, status.Kind, status.Status = "v1", "Status", metav1.StatusFailure
	status.Details.RetryAfterSeconds = seconds
	return status
}
