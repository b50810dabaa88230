package report

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/leases"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/pkg/shard"
)

// deleteReportLeases deletes the Leases in which earlier releases kept their reports: the one of this
// shard, and those of other shard counts. Nobody writes them while this replica owns the shard.
func (p *Publisher) deleteReportLeases(owned *shard.Ownership) {
	layout, infra := p.options.Layout, p.options.Infra
	selector := client.MatchingLabels{names.InstanceLabel: layout.Instance, leases.RoleLabel: string(leases.Report)}
	deleteAll := func(ctx context.Context) error {
		var list coordinationv1.LeaseList
		if err := infra.List(ctx, &list, client.InNamespace(p.options.LeaseNamespace), selector); err != nil {
			return err
		}
		for i := range list.Items {
			lease := leases.Read(&list.Items[i])
			if lease.Count == layout.Count && lease.Index != owned.Index {
				continue
			}
			if err := infra.Delete(ctx, &list.Items[i]); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
		return nil
	}
	// The poll fails only when the shard is lost, and then its next owner does this.
	_ = wait.PollUntilContextCancel(owned.Context(), time.Minute, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, leases.RequestTimeout)
		defer cancel()
		err := deleteAll(ctx)
		if err != nil {
			logr.FromContextOrDiscard(ctx).V(1).Info("Cannot delete the report Leases", "cause", err.Error())
		}
		return err == nil, nil
	})
}
