package report

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/text"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/shard"
)

const (
	// connectGrace is how long a shard's new owner may take to connect before a report that was Ready
	// says so. Without it every report would change twice in a rolling upgrade.
	connectGrace = 10 * time.Second
	// deleteDelay is how long a tenant must be gone before its report is deleted. A tenant whose Cluster
	// is deleted is absent for a moment, and then comes back as departed.
	deleteDelay = 3 * time.Second
	// maxDelay is how long a change may wait to be written before the report counts as outdated.
	maxDelay = 15 * time.Second
)

// shardState is what the Publisher knows of one shard, for as long as the replica owns it.
type shardState struct {
	owned *shard.Ownership
	taken time.Time
	// compared is set once the shard's tenants have been compared with their reports.
	compared bool
	reports  map[types.NamespacedName]*reportState
	// writing has the namespaces in which a goroutine is writing reports.
	writing map[string]bool
}

// reportState is what the Publisher knows of one tenant's report.
type reportState struct {
	tenant string
	state  status.State
	why    desired.Cause
	// These are carried from one version of the report to the next, also from the shard's last owner.
	lastSync  time.Time
	lastEvent string
	namesakes []string

	// unwritten is the content that the report should have and has not, or nil.
	unwritten *v1alpha1.TenantReportStatus
	// differsSince is when the report first differed. It is zero while the report is right.
	differsSince time.Time
	// inherited is set until a report that the shard came with has been found right, or written.
	inherited bool
	// goneSince is when the tenant was first missed. It is zero while there is a tenant.
	goneSince time.Time
	// failure is why the report cannot be written, and retryAt when it is tried again.
	failure string
	retryAt time.Time
}

func newReportState(cached *cachedReport, instance string) *reportState {
	if cached == nil || cached.instance != instance {
		return &reportState{}
	}
	return &reportState{lastSync: cached.lastSync, lastEvent: cached.lastEvent, namesakes: cached.namesakes}
}

// observe takes in a tenant's present status. It returns the content of its report, and the Events that
// are new, by tenant ID.
func (r *reportState) observe(t status.Tenant, replica string) (v1alpha1.TenantReportStatus, map[string]event) {
	r.tenant, r.state, r.goneSince = t.ID, t.State, time.Time{}
	r.why = desired.Cause{Reason: t.Reason, Message: t.Message}
	// Only the replica that lost the connection knows when that was.
	if !t.Connected && t.LastSync.IsZero() {
		t.LastSync = r.lastSync
	}
	r.lastSync = t.LastSync

	events := map[string]event{}
	if e := eventFor(t); e.id != "" && e.id != r.lastEvent {
		events[t.ID], r.lastEvent = e, e.id
	}
	var namesakes []string
	for _, other := range t.Namesakes {
		if !slices.Contains(r.namesakes, other.ID) {
			events[other.ID] = eventFor(other)
		}
		namesakes = append(namesakes, other.ID)
	}
	slices.Sort(namesakes)
	r.namesakes = namesakes

	content := Content(t, replica)
	content.LastEvent, content.Namesakes = r.lastEvent, r.namesakes
	return content, events
}

// compare decides whether the report must be written. cached is nil if there is no report.
func (r *reportState) compare(
	t status.Tenant, content v1alpha1.TenantReportStatus, cached *cachedReport, instance string, now time.Time,
) {
	own := cached != nil && cached.instance == instance
	if own && cached.digest == digestOf(content) {
		r.markRight()
		return
	}
	if r.differsSince.IsZero() {
		r.differsSince = now
	}
	justConnecting := t.State == status.Connecting && now.Sub(t.Since) < connectGrace
	switch {
	case cached != nil && !own && cached.instance != "":
		r.forbid("it belongs to --instance=" + cached.instance)
	case own && justConnecting && cached.ready.Status == metav1.ConditionTrue:
		r.unwritten = nil
	default:
		r.unwritten = &content
	}
}

// forbid notes that the report is not this installation's to write.
func (r *reportState) forbid(why string) { r.unwritten, r.failure = nil, why }

func (r *reportState) markRight() {
	r.unwritten, r.differsSince, r.inherited = nil, time.Time{}, false
	r.failure, r.retryAt = "", time.Time{}
}

// markGone notes that a report has no tenant.
func (r *reportState) markGone(now time.Time) {
	if r.goneSince.IsZero() {
		r.markRight()
		r.goneSince = now
	}
}

// due reports whether the report should be written or deleted now.
func (r *reportState) due(now time.Time) bool {
	if now.Before(r.retryAt) {
		return false
	}
	if !r.goneSince.IsZero() {
		return now.Sub(r.goneSince) >= deleteDelay
	}
	return r.unwritten != nil
}

// outdated returns the reports that `kvfleet status` must not trust. A change that is about to be
// written does not count, or every change would show as a fault for a moment.
func (s *shardState) outdated(now time.Time) (found []Outdated) {
	for _, r := range s.reports {
		if r.differsSince.IsZero() {
			continue
		}
		if r.inherited || r.failure != "" || now.Sub(r.differsSince) > maxDelay {
			found = append(found, Outdated{
				Tenant: r.tenant, Shard: s.owned.Index, Cause: r.failure,
				State: r.state, Reason: r.why.Reason, Message: text.Plain(r.why.Message, maxCause),
			})
		}
	}
	return found
}
