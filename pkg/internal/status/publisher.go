package status

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/kube"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/shard"
)

const (
	// period is also what a state must outlast to be worth an Event.
	period = 2 * time.Second
	// Heartbeat is how often a report that has not changed is renewed.
	Heartbeat = time.Minute
)

// Publisher writes the report of each shard that the replica serves.
type Publisher struct {
	Layout  shard.Layout
	Replica string
	Leases  coordinationclient.LeaseInterface
	// Management takes the Events.
	Management client.Client
	Rows       func(*shard.Term) []Tenant
}

// Publish keeps a shard's report current until the term ends.
func (p *Publisher) Publish(term *shard.Term) {
	report, failing := &shardReport{Publisher: p, term: term}, false
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-term.Context().Done():
			return
		case <-ticker.C:
		}
		if ctx, done, admitted := term.Begin(); admitted {
			err := report.update(ctx)
			if err != nil && !failing && term.Context().Err() == nil {
				logr.FromContextOrDiscard(ctx).Error(err, "Cannot publish the report", "shard", term.Index)
			}
			failing = err != nil
			done()
		}
	}
}

type shardReport struct {
	*Publisher
	term *shard.Term
	// known are the rows last seen, at first those of the shard's previous owner.
	known     map[string]Tenant
	published []Tenant
	lease     *coordinationv1.Lease
}

func (r *shardReport) update(ctx context.Context) error {
	name := r.Layout.Name(shard.Report, r.term.Index)
	if r.known == nil {
		lease, err := r.Leases.Get(ctx, name, metav1.GetOptions{})
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		inherited, _ := Decode(lease) // one that is absent or damaged costs only repeated Events
		r.remember(inherited)
	}
	rows := r.Rows(r.term)
	slices.SortFunc(rows, func(a, b Tenant) int { return cmp.Compare(a.ID, b.ID) })
	r.tell(ctx, rows)
	r.remember(rows)
	if r.lease != nil && reflect.DeepEqual(rows, r.published) && time.Since(r.lease.Spec.RenewTime.Time) < Heartbeat {
		return nil
	}
	encoded, err := Encode(rows)
	if err != nil {
		return err
	}
	r.lease, err = shard.Put(ctx, r.Leases, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: r.Layout.Labels(shard.Report, r.term.Index), Annotations: map[string]string{Annotation: encoded}},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &r.Replica, RenewTime: new(metav1.NowMicro())},
	}, r.lease)
	if r.published = rows; err != nil {
		r.lease = nil
	}
	return err
}

func (r *shardReport) remember(rows []Tenant) {
	r.known = make(map[string]Tenant, len(rows))
	for _, row := range rows {
		r.known[row.ID] = row
	}
}

// tell sends an Event for each row that has news. An Event is tried once: the report has the same.
func (r *shardReport) tell(ctx context.Context, rows []Tenant) {
	writer, started := &kube.Writer{Client: r.Management, Target: kube.Infra}, time.Now()
	for i := range rows {
		row, before := &rows[i], r.known[rows[i].ID]
		if row.Told = before.Told; !row.Connected && row.LastSync.IsZero() {
			row.LastSync = before.LastSync
		}
		kind, reason, message := eventFor(*row)
		if news := string(reason) + "/" + string(row.Reason); reason != "" && news != row.Told && time.Since(started) < period {
			row.Told = news
			if err := writer.Event(ctx, row.Object, kind, reason, message); err != nil {
				logr.FromContextOrDiscard(ctx).V(1).Info("Dropped an Event", "tenant", row.ID, "cause", err.Error())
			}
		}
	}
}

func eventFor(row Tenant) (kind string, reason names.Reason, message string) {
	switch {
	case row.State == Refused, row.State == Engaged && row.Reason != "":
		return corev1.EventTypeWarning, names.TenantRefused, row.Message
	case row.State == Engaged && row.Throttled:
		return corev1.EventTypeWarning, names.TenantThrottled, "the tenant causes more writes than limits.writesPerSecond allows, so its changes are delayed"
	case row.State == Engaged:
		return corev1.EventTypeNormal, names.TenantEngaged, "kvfleet serves the tenant"
	case row.State == Unreachable:
		return corev1.EventTypeWarning, names.TenantLost, row.Message
	case row.State == Standby:
		return corev1.EventTypeNormal, names.TenantStandby, row.Message
	default:
		return "", "", ""
	}
}
