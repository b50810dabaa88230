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
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/cache/watchdog"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/metrics"
)

const (
	pageSize         = 250
	maxVersionLength = 64
	// pageTimeout and eventTimeout bound one page of a list and one watch event, from its first byte.
	pageTimeout, eventTimeout = 20 * time.Second, 20 * time.Second
)

var (
	errStalled = errors.New("the server stalled")
	errOverdue = errors.New("the server did not end the watch")
)

// object is the pointer to an API type.
type object[O any] interface {
	*O
	client.Object
	message
}

// stream keeps one table in step with one resource of a tenant. Unlike an informer it does not ride
// out failures: they end the connection, so that a cache is either current or not there.
type stream[O any, P object[O], T any] struct {
	conn *Connection
	// kind and plural name the resource, and path and fields find it.
	kind, plural, path, fields string
	store                      *store.Store[T]
	limit                      int
	// read turns an object into its row or nil, and weigh gives the memory that a row holds.
	read  func(P) *T
	weigh func(*T) int

	version atomic.Pointer[string]
	dog     watchdog.Watchdog
}

func (s *stream[O, P, T]) lastVersion() string { return *s.version.Load() }

func (s *stream[O, P, T]) silent() string {
	if s.dog.Silent() {
		return s.plural
	}
	return ""
}

// sync lists the resource and opens its watch. The function that it returns follows the watch.
func (s *stream[O, P, T]) sync(ctx context.Context) (follow func() error, err error) {
	if err := s.list(ctx); err != nil {
		return nil, err
	}
	events, err := s.openWatch(ctx)
	if err != nil {
		return nil, fmt.Errorf("watch %s: %w", s.plural, err)
	}
	return func() error { return fmt.Errorf("watch %s: %w", s.plural, s.follow(ctx, events)) }, nil
}

// list brings the table up to date. Rows that the list lacks go only once it is complete.
func (s *stream[O, P, T]) list(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, syncTimeout, errStalled)
	defer cancel()
	unlisted := sets.New(s.store.Keys()...)
	accept := func(item P) error {
		unlisted.Delete(client.ObjectKeyFromObject(item))
		return s.apply(ctx, item, watch.Added)
	}
	var page metav1.ListMeta
	for first := true; first || page.Continue != ""; first = false {
		var err error
		if page, err = s.listPage(ctx, pageSize, page.Continue, accept); err != nil {
			return fmt.Errorf("list %s: %w", s.plural, err)
		}
	}
	for key := range unlisted {
		_ = s.conn.charge(-s.weight(s.store.Get(key))) // giving back passes no limit
		s.store.Set(key, store.Entry[T]{})
	}
	s.version.Store(new(page.ResourceVersion))
	s.dog.Listed()
	return nil
}

func (s *stream[O, P, T]) listPage(ctx context.Context, size int, token string, accept func(P) error) (metav1.ListMeta, error) {
	body, err := s.get(ctx, func() url.Values { return url.Values{"limit": {strconv.Itoa(size)}, "continue": {token}} })
	if err != nil {
		return metav1.ListMeta{}, err
	}
	defer body.Close()
	body.allow(pageTimeout, errStalled)
	limit := s.conn.Settings.responseBytes
	page, err := readList(http.MaxBytesReader(nil, body, limit), s.kind, func(data []byte) error {
		item := P(new(O))
		if err := unmarshal(data, item); err != nil {
			return err
		}
		return accept(item)
	})
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		err = fmt.Errorf("%w: one answer is larger than limits.responseBytes (%d)", ErrLimit, limit)
	}
	if err == nil && len(page.ResourceVersion) > maxVersionLength {
		err = errGarbage
	}
	return page, err
}

// checkVersion fails if the server is behind what it has sent before.
func (s *stream[O, P, T]) checkVersion(ctx context.Context) error {
	page, err := s.listPage(ctx, 1, "", func(P) error { return s.conn.pacer.WaitN(ctx, objectCost) })
	if err == nil && watchdog.WentBack(s.lastVersion(), page.ResourceVersion) {
		return ErrRestored
	}
	return err
}

func (s *stream[O, P, T]) openWatch(ctx context.Context) (*answer, error) {
	events, err := s.get(ctx, func() url.Values {
		return url.Values{
			"watch": {"true"}, "resourceVersion": {s.lastVersion()}, "allowWatchBookmarks": {"true"},
			"timeoutSeconds": {strconv.FormatInt(s.dog.Open(), 10)},
		}
	})
	if err == nil {
		events.allow(s.dog.Patience(), errOverdue)
	}
	return events, err
}

func (s *stream[O, P, T]) get(ctx context.Context, query func() url.Values) (*answer, error) {
	return s.conn.get(ctx, func() string {
		values := query()
		if s.fields != "" {
			values.Set("fieldSelector", s.fields)
		}
		return s.path + "?" + values.Encode()
	})
}

// follow applies events, and opens the next watch when one ends. It returns only errors.
func (s *stream[O, P, T]) follow(ctx context.Context, events *answer) (err error) {
	for {
		for err == nil {
			err = s.readEvent(ctx, events)
		}
		if events != nil {
			_ = events.Close()
		}
		if err = s.prepareWatch(ctx, err); err != nil {
			return err
		}
		events, err = s.openWatch(ctx)
	}
}

// prepareWatch makes it safe to watch on from lastVersion, after a watch that ended with cause.
func (s *stream[O, P, T]) prepareWatch(ctx context.Context, cause error) error {
	step := watchdog.Relist
	switch {
	case errors.Is(cause, io.EOF), errors.Is(cause, errOverdue):
		step = s.dog.Ended()
	case !apierrors.IsGone(cause): // a quiet resource's version expires where there are no bookmarks
		return cause
	}
	if step == watchdog.ReplaceSilent {
		metrics.SilentWatches.WithLabelValues(string(kube.Tenant)).Inc()
	}
	if err := kube.Sleep(ctx, s.dog.Pause()); err != nil || step == watchdog.Resume {
		return err
	}
	if err := s.checkVersion(ctx); err != nil || step == watchdog.CheckVersion {
		return err
	}
	return s.list(ctx)
}

func (s *stream[O, P, T]) readEvent(ctx context.Context, events *answer) error {
	var size [4]byte
	if _, err := io.ReadFull(events, size[:1]); err != nil {
		return err
	}
	events.allow(eventTimeout, errStalled)
	if _, err := io.ReadFull(events, size[1:]); err != nil {
		return noEOF(err)
	}
	data, err := readSized(events, uint64(binary.BigEndian.Uint32(size[:])))
	if err != nil {
		return err
	}
	events.allow(s.dog.Patience(), errOverdue)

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
		if len(item.GetResourceVersion()) > maxVersionLength {
			return errGarbage
		}
		s.version.Store(new(item.GetResourceVersion()))
		s.dog.Heard()
		return s.apply(ctx, item, kind)
	case watch.Error:
		return statusError(event.Object.Raw, http.StatusInternalServerError, 0)
	default:
		return errGarbage
	}
}

// apply puts one object in the table, within the tenant's limits.
func (s *stream[O, P, T]) apply(ctx context.Context, item P, kind watch.EventType) error {
	if err := s.conn.pacer.WaitN(ctx, objectCost); err != nil || kind == watch.Bookmark {
		return err
	}
	key, row := client.ObjectKeyFromObject(item), store.Entry[T]{Version: item.GetResourceVersion()}
	if len(key.Namespace) > 63 || len(key.Name) > 253 || len(row.Version) > maxVersionLength {
		return fmt.Errorf("%w: a name is too long", errGarbage)
	}
	if kind != watch.Deleted {
		row.Value = s.read(item)
	}
	before := s.store.Get(key)
	if before == nil && row.Value != nil && s.store.Len() >= s.limit {
		return fmt.Errorf("%w: more than %d %s", ErrLimit, s.limit, s.plural)
	}
	if err := s.conn.charge(s.weight(row.Value) - s.weight(before)); err != nil {
		return err
	}
	s.store.Set(key, row)
	return nil
}

func (s *stream[O, P, T]) weight(value *T) int {
	const rowOverhead = 512
	if value == nil {
		return 0
	}
	return rowOverhead + s.weigh(value)
}
