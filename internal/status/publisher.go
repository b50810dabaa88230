package status

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/kvfleet/kvfleet/internal/writer"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/leases"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/pkg/shard"
)

const (
	// period is also what a state must outlast to be worth an Event.
	period = 2 * time.Second
	// Heartbeat is how often a report that has not changed is renewed.
	Heartbeat     = time.Minute
	updateTimeout = 10 * time.Second
)

// Publisher writes the report of each shard that the replica serves.
type Publisher struct {
	Layout  leases.Layout
	Replica string
	Leases  coordinationclient.LeaseInterface
	// Management takes the Events.
	Management client.Client
	Rows       func(*shard.Ownership) []Tenant
}

// Publish keeps a shard's report current for as long as the replica owns it.
func (p *Publisher) Publish(owned *shard.Ownership) {
	report, failing := &shardReport{Publisher: p, owned: owned}, false
	_ = wait.PollUntilContextCancel(owned.Context(), period, false, func(context.Context) (bool, error) {
		if ctx, done, admitted := owned.Begin(); admitted {
			ctx, cancel := context.WithTimeout(ctx, updateTimeout)
			err := report.update(ctx)
			cancel()
			if err != nil && !failing && owned.Context().Err() == nil {
				logr.FromContextOrDiscard(ctx).Error(err, "Cannot publish the report", "shard", owned.Index)
			}
			failing = err != nil
			done()
		}
		return false, nil
	})
}

type shardReport struct {
	*Publisher
	owned *shard.Ownership
	// known are the rows last seen, at first those of the shard's previous owner.
	known     map[string]*Tenant
	published []Tenant
	watches   Watches
	lease     *coordinationv1.Lease
}

func (r *shardReport) update(ctx context.Context) error {
	name := r.Layout.Name(leases.Report, r.owned.Index)
	if r.known == nil {
		lease, err := r.Leases.Get(ctx, name, metav1.GetOptions{})
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		inherited, _ := Decode(lease) // one that is absent or damaged costs only repeated Events
		r.remember(inherited)
	}
	rows := r.Rows(r.owned)
	slices.SortFunc(rows, func(a, b Tenant) int { return cmp.Compare(a.ID, b.ID) })
	r.tell(ctx, rows)
	r.remember(rows)
	watches := watchesOf(reflector.Running().Health())
	if r.lease != nil && reflect.DeepEqual(rows, r.published) && watches == r.watches && time.Since(r.lease.Spec.RenewTime.Time) < Heartbeat {
		return nil
	}
	encoded, err := Encode(rows)
	if err != nil {
		return err
	}
	r.lease, err = leases.Put(ctx, r.Leases, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: r.Layout.Labels(leases.Report, r.owned.Index), Annotations: watches.annotate(map[string]string{Annotation: encoded})},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &r.Replica, RenewTime: new(metav1.NowMicro())},
	}, r.lease)
	if r.published, r.watches = rows, watches; err != nil {
		r.lease = nil
	}
	return err
}

func (r *shardReport) remember(rows []Tenant) {
	r.known = make(map[string]*Tenant, len(rows))
	for i := range rows {
		r.known[rows[i].ID] = &rows[i]
	}
}

// tell sends an Event for each row that has news. An Event is tried once: the report has the same.
func (r *shardReport) tell(ctx context.Context, rows []Tenant) {
	writer := &writer.Writer{Client: r.Management, Target: kube.Infra}
	ctx, cancel := context.WithTimeout(ctx, period) // an Event that hangs must not hold up the report
	defer cancel()
	for i := range rows {
		row, before := &rows[i], cmp.Or(r.known[rows[i].ID], &Tenant{})
		if row.Told = before.Told; !row.Connected && row.LastSync.IsZero() {
			row.LastSync = before.LastSync
		}
		kind, reason, message := eventFor(*row)
		if news := string(reason) + "/" + string(row.Reason); reason != "" && news != row.Told && ctx.Err() == nil {
			row.Told = news
			if err := writer.Event(ctx, row.Object, kind, reason, message); err != nil {
				logr.FromContextOrDiscard(ctx).V(1).Info("Dropped an Event", "tenant", row.ID, "cause", err.Error())
			}
		}
	}
}

func eventFor(row Tenant) (kind string, reason names.Reason, message string) {
	switch {
	case row.Reason == names.Contested, row.Reason == names.KCCMReturned, row.Reason == names.WatchSilent, row.Reason == names.ServerRestored:
		return corev1.EventTypeWarning, row.Reason, row.Message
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
