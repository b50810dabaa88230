package shard

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/leases"
	"github.com/kvfleet/kvfleet/internal/names"
)

// balance renews the membership, looks at all Leases, and tells each elector whether to compete.
func (g *Gate) balance(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, leases.RequestTimeout)
	defer cancel()
	if err := g.renewMembership(ctx); err != nil {
		return err
	}
	asked := time.Now()
	list, err := g.client.List(ctx, metav1.ListOptions{LabelSelector: fmt.Sprintf("%s=%s,%s!=%s", names.InstanceLabel, g.layout.Instance, leases.RoleLabel, leases.Report)})
	if err != nil {
		return err
	}
	now := g.roster.Load().next(list.Items, asked)
	g.roster.Store(now)
	owners := assign(g.layout.Count, now.live)
	for index, e := range g.electors {
		free := !slices.ContainsFunc(now.held, func(l leases.Lease) bool { return l.Count == g.layout.Count && l.Index == index })
		e.want(owners[index] == g.identity, free && owners[index] == g.identity)
	}
	if owners[0] == g.identity {
		g.sweep(ctx, now.abandoned(g.layout.Count))
	}
	return nil
}

// Upgrading reports whether a replica is alive that was built with an earlier revision of this module, one
// that reads less of what is stored. It may take any shard at any time.
func (g *Gate) Upgrading() bool {
	return slices.ContainsFunc(g.roster.Load().live, func(l leases.Lease) bool { return l.Role == leases.Membership && l.Revision < leases.Revision })
}

func (g *Gate) memberName() string {
	return fmt.Sprintf("%s-%s-%.5x", g.layout.Instance, leases.Membership, sha256.Sum256([]byte(g.identity)))
}

func (g *Gate) renewMembership(ctx context.Context) (err error) {
	now := metav1.NowMicro()
	var annotations map[string]string
	if g.options.Annotations != nil {
		annotations = g.options.Annotations()
	}
	recent := g.member != nil && now.Sub(g.member.Spec.RenewTime.Time) < renewPeriod
	if recent && maps.Equal(annotations, g.member.Annotations) {
		return nil
	}
	labels := g.layout.Labels(leases.Membership, 0)
	delete(labels, leases.IndexLabel)
	labels[leases.RevisionLabel] = strconv.Itoa(leases.Revision)
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: g.memberName(), Labels: labels, Annotations: annotations},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &g.identity, RenewTime: &now, LeaseDurationSeconds: new(int32(leases.Duration / time.Second))},
	}
	if lease, err = leases.Put(ctx, g.client, lease, g.member); err != nil {
		return err
	}
	if g.member != nil && time.Since(g.member.Spec.RenewTime.Time) > writeWindow {
		g.noteLapse()
	}
	g.member = lease
	return nil
}

// sweep deletes Leases that nobody will use again. A failure is tried again at the next round.
func (g *Gate) sweep(ctx context.Context, abandoned []*coordinationv1.Lease) {
	for _, lease := range abandoned {
		_ = g.client.Delete(ctx, lease.Name, *metav1.NewRVDeletionPrecondition(lease.ResourceVersion))
	}
}
