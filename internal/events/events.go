// Package events sends the Kubernetes Events of `kvfleet run`.
//
// Events are sent in the background and spend no write budget, so a server that is slow to take them
// delays no other write. client-go's broadcaster is not used because it needs goroutines for each cluster,
// and drops an Event that is answered with 429.
package events

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"net/http"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilrand "k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/queue"
	"github.com/kvfleet/kvfleet/internal/text"
	"github.com/kvfleet/kvfleet/internal/writer"
	"github.com/kvfleet/kvfleet/pkg/shard"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const (
	// retryFor is how long an Event is retried. It is longer than the longest Retry-After.
	retryFor = 2 * time.Minute
	// repeatAfter is how long a deduplication key holds. An API server keeps an Event as long, by default.
	repeatAfter = time.Hour
	// maxKeys bounds the deduplication keys of all tenants. The least recently used one is dropped.
	maxKeys = 50_000
	// maxUnsent bounds the Events that wait for one tenant and cluster. Further ones are dropped.
	maxUnsent = 5_000
	// perSecond and burst limit the rate of Events for one tenant and cluster.
	perSecond, burst = 50, 200
)

// Event is something to tell the owner of an object.
type Event struct {
	About corev1.ObjectReference
	// Type is corev1.EventTypeWarning if someone should act, and corev1.EventTypeNormal otherwise.
	Type    string
	Reason  names.Reason
	Message string
	// Key, if set, deduplicates: the Event is dropped if the last one with this Key about the same object had
	// the same reason and message. So a reconcile can record a lasting problem each time that it sees it.
	Key string
}

// Recorder sends the Events of all tenants.
type Recorder struct {
	dryRun bool
	queue  *queue.Queue[lane, *unsentEvent]
	seed   maphash.Seed
	// lastEvents maps the hash of a deduplication key to a lastEvent.
	lastEvents *lru.Cache
}

type lastEvent struct {
	contentHash uint64
	recorded    time.Time
}

type unsentEvent struct {
	event   *corev1.Event
	client  client.Client
	keyHash uint64
	// attempted lets a shard be given up, once the Event has had its first attempt.
	attempted func()
}

// NewRecorder returns a Recorder. In a dry run it only logs the Events.
func NewRecorder(dryRun bool) *Recorder {
	r := &Recorder{dryRun: dryRun, seed: maphash.MakeSeed(), lastEvents: lru.New(maxKeys)}
	r.queue = queue.New(queue.Options{Name: "event", Workers: 4, PerTenant: 1, MaxBacklog: 8}, r.send)
	return r
}

// Sink records the Events about one tenant that go to one cluster.
type Sink struct {
	Recorder *Recorder
	// Context must be the same for all Events of the tenant and cluster. Unsent ones are dropped when it ends.
	Context context.Context
	Tenant  tenant.ID
	Client  client.Client
	Target  kube.Target
	// Shard, if set, is not given up while an Event waits for its first attempt, for up to a second.
	Shard *shard.Ownership
}

// Record queues an Event and returns at once. It reports false if the Event was dropped.
func (s Sink) Record(e Event) bool {
	r, l := s.Recorder, s.lane()
	if r.queue.Len(l) >= maxUnsent {
		return false
	}
	unsent := &unsentEvent{client: s.Client}
	if e.Key != "" {
		unsent.keyHash = s.hashKey(e.About, e.Key)
		if r.isRepeat(unsent.keyHash, e) {
			return false
		}
	}
	unsent.event, unsent.attempted = e.Object(), s.holdShard()
	r.queue.AddBacklog(l, unsent)
	return true
}

// Forget lets the next Event with this Key through. Call it when the problem that the Event told of is over.
func (s Sink) Forget(about corev1.ObjectReference, key string) {
	s.Recorder.lastEvents.Remove(s.hashKey(about, key))
}

func (s Sink) lane() lane { return lane{ctx: s.Context, tenant: s.Tenant, target: s.Target} }

// hashKey includes the Sink's context, since an Event may have been dropped when an earlier one ended.
func (s Sink) hashKey(about corev1.ObjectReference, key string) uint64 {
	return maphash.Comparable(s.Recorder.seed, struct {
		lane  lane
		about corev1.ObjectReference
		key   string
	}{s.lane(), about, key})
}

func (s Sink) holdShard() (release func()) {
	if s.Shard == nil {
		return func() {}
	}
	_, done, admitted := s.Shard.Begin()
	if !admitted {
		return func() {}
	}
	done = sync.OnceFunc(done)
	stop := context.AfterFunc(s.Context, done) // the queue then drops the Event
	return func() {
		stop()
		done()
	}
}

// isRepeat reports whether e equals the last Event with its key. If not, e becomes the last one.
func (r *Recorder) isRepeat(keyHash uint64, e Event) bool {
	contentHash := maphash.Comparable(r.seed, [...]string{string(e.Reason), e.Message})
	if value, found := r.lastEvents.Get(keyHash); found {
		last := value.(lastEvent)
		if last.contentHash == contentHash && time.Since(last.recorded) < repeatAfter {
			return true
		}
	}
	r.lastEvents.Add(keyHash, lastEvent{contentHash: contentHash, recorded: time.Now()})
	return false
}

// Object returns the Event to create. It has a name already, so that a retry after a lost answer makes no duplicate.
func (e Event) Object() *corev1.Event {
	const maxPrefix = 200
	now := metav1.Now()
	prefix := e.About.Name[:min(len(e.About.Name), maxPrefix)]
	return &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cmp.Or(e.About.Namespace, metav1.NamespaceDefault),
			Name:      fmt.Sprintf("%s-%x%s", prefix, now.UnixNano(), utilrand.String(4)),
		},
		InvolvedObject: e.About,
		Type:           e.Type,
		Reason:         string(e.Reason),
		Message:        e.Message,
		Source:         corev1.EventSource{Component: "kvfleet"},
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	}
}

// +kubebuilder:rbac:groups="",resources=events,verbs=create

func (r *Recorder) send(l lane, unsent *unsentEvent, attempt queue.Attempt) queue.Result {
	defer unsent.attempted()
	if time.Since(unsent.event.FirstTimestamp.Time) > retryFor {
		r.lastEvents.Remove(unsent.keyHash) // the next reconcile may record it again
		return queue.Result{}
	}
	log := logr.FromContextOrDiscard(l.ctx).WithValues("tenant", l.tenant.String())
	w := writer.Writer{Client: unsent.client, Target: l.target, DryRun: r.dryRun}
	err := w.Create(logr.NewContext(kube.NoWaiting(l.ctx), log), unsent.event.DeepCopy())
	attempt.LaneBudget.Charge(1, perSecond, burst)
	switch {
	case err == nil, apierrors.IsAlreadyExists(err), l.ctx.Err() != nil:
		return queue.Result{}
	case isRetriable(err):
		return queue.Result{Err: err, RetryAfter: kube.Delay(err)}
	default:
		log.Error(errors.New(text.Plain(err.Error(), 1000)), "Cannot record an Event")
		return queue.Result{}
	}
}

// isRetriable reports whether the server gave no answer, was overloaded or had a fault of its own.
func isRetriable(err error) bool {
	answer, answered := errors.AsType[*apierrors.StatusError](err)
	return !answered || apierrors.IsTooManyRequests(err) || answer.ErrStatus.Code >= http.StatusInternalServerError
}

// lane implements queue.Tenant. A tenant has one for each cluster, so that a tenant API server that hangs
// does not delay the Events in the infra cluster.
type lane struct {
	ctx    context.Context
	tenant tenant.ID
	target kube.Target
}

func (l lane) Context() context.Context { return l.ctx }

func (l lane) Namespace() string { return l.tenant.Namespace }

func (lane) WriteBudget() *queue.Budget { return nil }
