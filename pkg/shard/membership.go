package shard

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/leases"
	"github.com/kvfleet/kvfleet/internal/names"
)

func (g *Gate) memberName() string {
	return fmt.Sprintf("%s-%s-%.5x", g.layout.Instance, leases.Membership, sha256.Sum256([]byte(g.identity)))
}

// renewMembership writes the replica's membership Lease, if a renewal is due or its annotations have changed.
func (g *Gate) renewMembership(ctx context.Context) error {
	now := metav1.NowMicro()
	annotations := leases.HandoverAnnotations(g.leaving.Load(), g.preloadedShards())
	if g.options.Annotations != nil {
		maps.Copy(annotations, g.options.Annotations())
	}
	recent := g.member != nil && now.Sub(g.member.Spec.RenewTime.Time) < renewPeriod
	if recent && maps.Equal(annotations, g.member.Annotations) {
		return nil
	}
	labels := g.layout.Labels(leases.Membership, 0)
	delete(labels, leases.IndexLabel)
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: g.memberName(), Labels: labels, Annotations: annotations},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity:       &g.identity,
			RenewTime:            &now,
			LeaseDurationSeconds: new(int32(leases.Duration / time.Second)),
		},
	}
	written, err := leases.Put(ctx, g.client, lease, g.member)
	if err != nil {
		return err
	}
	if g.member != nil && time.Since(g.member.Spec.RenewTime.Time) > writeWindow {
		g.recordLapse()
	}
	g.member = written
	return nil
}

// observeLeases lists the membership and shard Leases of all replicas.
func (g *Gate) observeLeases(ctx context.Context) (*observedLeases, error) {
	listedAt := time.Now()
	selector := fmt.Sprintf("%s=%s,%s!=%s", names.InstanceLabel, g.layout.Instance, leases.RoleLabel, leases.Report)
	list, err := g.client.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, err
	}
	return g.observed.Load().next(list.Items, listedAt), nil
}

// deleteAbandoned deletes the Leases that nobody will use again. The next rebalance retries a failure.
func (g *Gate) deleteAbandoned(ctx context.Context, observed *observedLeases) {
	for _, lease := range observed.abandoned(g.layout.Count) {
		_ = g.client.Delete(ctx, lease.name, *metav1.NewRVDeletionPrecondition(lease.resourceVersion))
	}
}
