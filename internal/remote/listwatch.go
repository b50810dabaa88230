package remote

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/kube"
)

const (
	maxVersionLength = 64
	// pageTimeout bounds one page of a list, and eventTimeout one watch event, from the first byte.
	pageTimeout, eventTimeout = 20 * time.Second, 20 * time.Second
	// maxRetryTime is how long one request is repeated before the tenant counts as down.
	maxRetryTime = 20 * time.Second
	// A request that gets a 429 or 503 with no Retry-After is sent overloadTries times, overloadDelay apart.
	overloadTries, overloadDelay = 3, 250 * time.Millisecond
)

var (
	errStalled = errors.New("the server stalled")
	errNoEvent = errors.New("no event began in time")
)

// apiObject is an API object with generated protobuf code.
type apiObject interface {
	client.Object
	message
}

// resource says where a tenant serves one kind of object. All connections share it.
type resource struct {
	kind, path, fieldSelector string
	newObject                 func() apiObject
}

// listerWatcher reads one resource of a tenant. It decodes one object at a time and checks each, so
// that no response can take unbounded memory or time.
type listerWatcher struct {
	*resource
	conn *Connection
}

// List implements reflector.ListerWatcher.
func (lw *listerWatcher) List(
	ctx context.Context, options metav1.ListOptions, add func(client.Object) error,
) (metav1.ListMeta, error) {
	body, err := lw.get(ctx, url.Values{
		"limit":    {strconv.FormatInt(options.Limit, 10)},
		"continue": {options.Continue},
	})
	if err != nil {
		return metav1.ListMeta{}, err
	}
	defer body.Close()
	body.setTimeout(pageTimeout, errStalled)
	limit := lw.conn.Settings.responseBytes
	page, err := readList(http.MaxBytesReader(nil, body, limit), lw.kind, func(data []byte) error {
		object, err := lw.decode(ctx, data)
		if err != nil {
			return err
		}
		body.releaseBuffer()
		return add(object)
	})
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return page, fmt.Errorf("%w: one answer is larger than limits.responseBytes (%d)", ErrLimit, limit)
	}
	if err == nil && len(page.ResourceVersion) > maxVersionLength {
		return page, errGarbage
	}
	return page, err
}

// Watch implements reflector.ListerWatcher.
func (lw *listerWatcher) Watch(ctx context.Context, options metav1.ListOptions) (reflector.Watcher, error) {
	body, err := lw.get(ctx, url.Values{
		"watch":               {"true"},
		"resourceVersion":     {options.ResourceVersion},
		"allowWatchBookmarks": {strconv.FormatBool(options.AllowWatchBookmarks)},
		"timeoutSeconds":      {strconv.FormatInt(*options.TimeoutSeconds, 10)},
	})
	if err != nil {
		return nil, err
	}
	return &watcher{source: lw, body: body}, nil
}

// RetryDelay implements reflector.ListerWatcher. It gives up if the server asks for a longer wait than
// a cache may be stale. The connection then fails, and the next one honours the error's kube.Delay.
func (lw *listerWatcher) RetryDelay(_ context.Context, err error, tries int, elapsed time.Duration) time.Duration {
	delay := kube.Delay(err)
	overloaded := apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err)
	// A server that has never answered is taken to be down, not overloaded.
	if delay == 0 && overloaded && tries < overloadTries && lw.conn.answered.Load() {
		delay = overloadDelay
	}
	if elapsed+delay > maxRetryTime {
		return 0
	}
	return delay
}

func (lw *listerWatcher) get(ctx context.Context, query url.Values) (*responseBody, error) {
	if lw.fieldSelector != "" {
		query.Set("fieldSelector", lw.fieldSelector)
	}
	return lw.conn.get(ctx, lw.path+"?"+query.Encode())
}

// decode returns one object of a list or watch, as fast as the tenant's read rate allows.
func (lw *listerWatcher) decode(ctx context.Context, data []byte) (client.Object, error) {
	if err := lw.conn.readLimiter.WaitN(ctx, objectCost); err != nil {
		return nil, err
	}
	object := lw.newObject()
	if err := unmarshal(data, object); err != nil {
		return nil, err
	}
	if len(object.GetNamespace()) > validation.DNS1123LabelMaxLength ||
		len(object.GetName()) > validation.DNS1123SubdomainMaxLength ||
		len(object.GetResourceVersion()) > maxVersionLength {
		return nil, fmt.Errorf("%w: a name is too long", errGarbage)
	}
	return object, nil
}

// watcher is an open watch of a tenant.
type watcher struct {
	source *listerWatcher
	body   *responseBody
}

// Next implements reflector.Watcher.
//
// Each tenant has four goroutines that wait in it. The runtime shrinks their stacks from 8 KiB to 4 only if they use
// under 1.2 KiB, so the functions in which they wait leave all other work to functions that they call.
func (w *watcher) Next(timeout time.Duration) (watch.EventType, client.Object, error) {
	var length [4]byte
	w.body.setTimeout(timeout, errNoEvent)
	_, err := io.ReadFull(w.body, length[:1])
	if errors.Is(err, errNoEvent) {
		return "", nil, io.EOF
	}
	if err != nil {
		return "", nil, err
	}
	return w.readEvent(&length)
}

// readEvent reads one event, which its length in four bytes precedes. The first of those has been read, and the
// rest of the event must come within eventTimeout.
func (w *watcher) readEvent(length *[4]byte) (watch.EventType, client.Object, error) {
	defer w.body.releaseBuffer()
	w.body.setTimeout(eventTimeout, errStalled)
	if _, err := io.ReadFull(w.body, length[1:]); err != nil {
		return "", nil, noEOF(err)
	}
	frame, err := readSized(w.body, uint64(binary.BigEndian.Uint32(length[:])))
	if err != nil {
		return "", nil, err
	}
	var event metav1.WatchEvent
	if event.Unmarshal(frame) != nil {
		return "", nil, errGarbage
	}
	switch eventType := watch.EventType(event.Type); eventType {
	case watch.Added, watch.Modified, watch.Deleted, watch.Bookmark:
		content, err := openEnvelope(event.Object.Raw, w.source.kind)
		if err != nil {
			return "", nil, err
		}
		object, err := w.source.decode(w.source.conn.ctx, content)
		return eventType, object, err
	case watch.Error:
		return "", nil, statusError(event.Object.Raw, http.StatusInternalServerError, 0)
	default:
		return "", nil, errGarbage
	}
}

// Stop implements reflector.Watcher.
func (w *watcher) Stop() { _ = w.body.Close() }
