package remote

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/table"
	"github.com/kvfleet/kvfleet/pkg/internal/text"
)

const (
	pageSize = 250
	// pageTimeout and eventTimeout bound one page of a list and one watch event, from its first byte.
	pageTimeout, eventTimeout = 20 * time.Second, 20 * time.Second
	// watchTimeout is the shortest life of a watch. Each lives up to twice as long, to spread them.
	watchTimeout = 5 * time.Minute
	// rewatchPause paces a server that ends each watch at once.
	rewatchPause = time.Second
)

var errStalled = errors.New("the server stalled")

// object is the pointer to an API type.
type object[O any] interface {
	*O
	client.Object
	message
}

// stream keeps one table in step with one resource of a tenant. Unlike an informer it lists once and
// never retries: any failure ends the connection, so that a cache is either current or not there.
type stream[O any, P object[O], T any] struct {
	conn *Connection
	// kind and plural name the resource, and path and fields find it.
	kind, plural, path, fields string
	table                      *table.Table[T]
	limit                      int
	// read turns an object into its row or nil, and weigh gives the memory that a row holds.
	read    func(P) *T
	weigh   func(*T) int
	version string
}

// sync lists the resource and opens its watch. The function that it returns follows the watch.
func (s *stream[O, P, T]) sync(ctx context.Context) (follow func() error, err error) {
	for token := ""; ; {
		if token, err = s.listPage(ctx, token); err != nil {
			return nil, fmt.Errorf("list %s: %w", s.plural, err)
		} else if token == "" {
			break
		}
	}
	w, err := s.openWatch(ctx)
	if err != nil {
		return nil, fmt.Errorf("watch %s: %w", s.plural, err)
	}
	return func() error { return fmt.Errorf("watch %s: %w", s.plural, s.follow(ctx, w)) }, nil
}

func (s *stream[O, P, T]) listPage(ctx context.Context, token string) (next string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, pageTimeout, errStalled)
	defer cancel()
	body, err := s.get(ctx, url.Values{"limit": {strconv.Itoa(pageSize)}, "continue": {token}})
	if err != nil {
		return "", err
	}
	defer body.Close()
	limit := s.conn.Settings.responseBytes
	list, err := readList(http.MaxBytesReader(nil, body, limit), s.kind, func(data []byte) error {
		item := P(new(O))
		if err := unmarshal(data, item); err != nil {
			return err
		}
		return s.apply(ctx, item, watch.Added)
	})
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		err = fmt.Errorf("%w: one answer is larger than limits.responseBytes (%d)", ErrLimit, limit)
	}
	s.version = list.ResourceVersion
	return list.Continue, err
}

// openWatch is one watch request, with the timer that ends it if the server does not.
type openWatch struct {
	body     io.ReadCloser
	opened   time.Time
	expiry   time.Time
	watchdog *time.Timer
	cancel   context.CancelCauseFunc
}

func (s *stream[O, P, T]) openWatch(ctx context.Context) (*openWatch, error) {
	life := watchTimeout + rand.N(watchTimeout)
	ctx, cancel := context.WithCancelCause(ctx)
	body, err := s.get(ctx, url.Values{
		"watch": {"true"}, "resourceVersion": {s.version}, "allowWatchBookmarks": {"true"}, "timeoutSeconds": {strconv.Itoa(int(life.Seconds()))},
	})
	if err != nil {
		cancel(err)
		return nil, err
	}
	w := &openWatch{body: body, opened: time.Now(), expiry: time.Now().Add(life + answerTimeout), cancel: cancel}
	w.watchdog = time.AfterFunc(time.Until(w.expiry), func() { cancel(errStalled) })
	return w, nil
}

// follow applies events, and opens the next watch when the server ends one. It returns only errors.
func (s *stream[O, P, T]) follow(ctx context.Context, w *openWatch) (err error) {
	for {
		for err == nil {
			err = s.readEvent(ctx, w)
		}
		w.watchdog.Stop()
		w.cancel(err)
		_ = w.body.Close()
		if !errors.Is(err, io.EOF) {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(rewatchPause - time.Since(w.opened)):
		}
		if w, err = s.openWatch(ctx); err != nil {
			return err
		}
	}
}

func (s *stream[O, P, T]) readEvent(ctx context.Context, w *openWatch) error {
	var size [4]byte
	if _, err := io.ReadFull(w.body, size[:1]); err != nil {
		return err
	}
	w.watchdog.Reset(eventTimeout)
	if _, err := io.ReadFull(w.body, size[1:]); err != nil {
		return noEOF(err)
	}
	data, err := readSized(w.body, uint64(binary.BigEndian.Uint32(size[:])))
	if err != nil {
		return err
	}
	w.watchdog.Reset(time.Until(w.expiry))

	var event metav1.WatchEvent
	if event.Unmarshal(data) != nil {
		return errGarbage
	}
	switch kind := watch.EventType(event.Type); kind {
	case watch.Added, watch.Modified, watch.Deleted, watch.Bookmark:
		item := P(new(O))
		if err := unwrap(event.Object.Raw, s.kind, item); err != nil {
			return err
		}
		s.version = item.GetResourceVersion()
		return s.apply(ctx, item, kind)
	case watch.Error:
		return statusError(event.Object.Raw, http.StatusInternalServerError)
	default:
		return errGarbage
	}
}

// apply puts one object in the table, within the tenant's limits.
func (s *stream[O, P, T]) apply(ctx context.Context, item P, kind watch.EventType) error {
	if err := s.conn.pacer.WaitN(ctx, objectCost); err != nil || kind == watch.Bookmark {
		return err
	}
	key, row := client.ObjectKeyFromObject(item), table.Row[T]{Version: item.GetResourceVersion()}
	if len(key.Namespace) > 63 || len(key.Name) > 253 || len(row.Version) > 64 {
		return fmt.Errorf("%w: a name is too long", errGarbage)
	}
	if kind != watch.Deleted {
		row.Value = s.read(item)
	}
	before := s.table.Get(key)
	if before == nil && row.Value != nil && s.table.Len() >= s.limit {
		return fmt.Errorf("%w: more than %d %s", ErrLimit, s.limit, s.plural)
	}
	if err := s.conn.charge(s.weight(row.Value) - s.weight(before)); err != nil {
		return err
	}
	s.table.Set(key, row)
	return nil
}

func (s *stream[O, P, T]) weight(value *T) int {
	const rowOverhead = 512
	if value == nil {
		return 0
	}
	return rowOverhead + s.weigh(value)
}

func (s *stream[O, P, T]) get(ctx context.Context, query url.Values) (io.ReadCloser, error) {
	if err := s.conn.pacer.WaitN(ctx, requestCost); err != nil {
		return nil, err
	}
	if s.fields != "" {
		query.Set("fieldSelector", s.fields)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.conn.server+s.path+"?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", runtime.ContentTypeProtobuf)
	response, err := s.conn.streams.Do(request)
	if failure, wrapped := errors.AsType[*url.Error](err); wrapped {
		return nil, failure.Err // the URL and its query would only make the message long
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		watchdog := time.AfterFunc(answerTimeout, func() { _ = response.Body.Close() })
		defer watchdog.Stop()
		body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // the code is enough
		return nil, statusError(body, int32(response.StatusCode))
	}
	return pacedBody{ReadCloser: response.Body, conn: s.conn}, nil
}

type pacedBody struct {
	io.ReadCloser
	conn *Connection
}

func (b pacedBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	if err == nil {
		err = b.conn.pacer.WaitN(b.conn.ctx, n)
	}
	return n, err
}

// statusError repeats the server's words only if they come as a Kubernetes Status, so that a
// kubeconfig cannot be used to read the error pages of other servers.
func statusError(body []byte, code int32) error {
	var status metav1.Status
	if unwrap(body, "Status", &status) != nil {
		status = metav1.Status{Code: code, Message: fmt.Sprintf("%d %s", code, http.StatusText(int(code)))}
	}
	return &apierrors.StatusError{ErrStatus: metav1.Status{Code: status.Code, Message: text.Plain(status.Message, 300)}}
}
