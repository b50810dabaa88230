package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/settings"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/text"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const (
	// waitTimeout outlasts a change of owner after a crash, and the connections that follow.
	waitTimeout  = 2 * time.Minute
	waitInterval = 500 * time.Millisecond
)

func newStatus(shared *sharedFlags) *cobra.Command {
	cmd := newClientCommand(shared, usualTimeout, &cobra.Command{
		Use:   "status [TENANT...]",
		Short: "Show each tenant's state, shard and Services",
		Long: "Show each tenant's state, shard and Services, from the Leases in the infra cluster.\n" +
			"Exits with 2 if a shard is not served or its replica cannot watch a resource, a setting is not in force,\n" +
			"or a tenant shown is unreachable, refused, or has another fault that an operator must mend.",
		Example: "  kvfleet status\n  kvfleet status --wait\n  kvfleet status -n team-a -o json",
	})
	cmd.withoutSettings = true
	all := cmd.Flags().BoolP("all-namespaces", "A", false, "show all namespaces, as without -n")
	untilSettled := cmd.Flags().Bool("wait", false, "wait until nothing is wrong and no tenant is connecting; the default --timeout is then "+waitTimeout.String())
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *all {
			cmd.namespace = ""
		}
		if *untilSettled && !cmd.Flags().Changed("timeout") {
			cmd.timeout = waitTimeout
		}
		return nil
	}
	cmd.RunE = cmd.connected(func(ctx context.Context, c *fleetclient.Client, args []string) error {
		ids, err := cmd.tenantIDs(c, args)
		if err != nil {
			return err
		}
		fleet, err := readStatus(ctx, c, cmd.namespace, ids)
		// A user who may not read the Leases would wait in vain.
		done := func() bool {
			return err == nil && settled(fleet) || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)
		}
		if *untilSettled && !done() {
			_ = wait.PollUntilContextCancel(ctx, waitInterval, false, func(ctx context.Context) (bool, error) {
				if next, failure := readStatus(ctx, c, cmd.namespace, ids); ctx.Err() == nil {
					fleet, err = next, failure
				}
				return done(), nil
			})
		}
		if err != nil {
			return err
		}
		return cmd.show(fleet, fleet.Troubled() || *untilSettled && !settled(fleet), func(p printer) { p.fleet(fleet) })
	})
	return cmd.Command
}

func settled(fleet *fleetstatus.Fleet) bool {
	return !fleet.Troubled() && !slices.ContainsFunc(fleet.Tenants, func(t fleetstatus.Tenant) bool { return t.State == status.Connecting })
}

// readStatus keeps the rows of the namespace and of the tenants, if any are named.
func readStatus(ctx context.Context, c *fleetclient.Client, namespace string, ids []tenant.ID) (*fleetstatus.Fleet, error) {
	fleet, unseen, err := c.ReadFleet(ctx)
	if err := cmp.Or(err, unseen); err != nil {
		return nil, err
	}
	named := map[string]bool{}
	for _, id := range ids {
		if named[id.String()] = true; fleet.Tenant(id) == nil {
			return nil, fmt.Errorf("no replica has reported a tenant %s", id)
		}
	}
	fleet.Tenants = slices.DeleteFunc(fleet.Tenants, func(t fleetstatus.Tenant) bool {
		return len(ids) > 0 && !named[t.ID] || namespace != "" && !strings.HasPrefix(t.ID, namespace+"/")
	})
	published, err := settings.Read(ctx, c.Infra, fleet.LeaseNamespace, c.Instance)
	if err != nil && !errors.Is(err, settings.ErrDamaged) { // the controller soon writes a damaged one again
		return nil, err
	}
	if published != nil && !published.Stale(fleet.Time) {
		fleet.ConfigProblems = published.Problems
	}
	return fleet, nil
}

func (p printer) fleet(f *fleetstatus.Fleet) {
	rows := []row{{bold, []string{"TENANT", "STATE", "REASON", "SHARD", "REPLICA", "SERVED", "PENDING", "LAST SYNC"}}}
	var notes []row
	for _, t := range f.Tenants {
		rows = append(rows, row{toneOf(t), []string{
			t.ID, stateOf(t), cmp.Or(string(t.Reason), "-"), strconv.Itoa(t.Shard), cmp.Or(t.Replica, "<none>"),
			fmt.Sprintf("%d/%d", t.Served, t.Served+t.Pending+t.Refused), strconv.Itoa(t.Pending), lastSync(t, f.Time),
		}})
		if t.Message != "" {
			notes = append(notes, row{normal, []string{t.ID, t.Message}})
		}
	}
	if len(f.Tenants) > 0 {
		p.table("", rows)
		p.section("Why", notes)
		p.blank()
	}
	p.linef(normal, "%s, %s, %s; Leases in %s", count(len(f.Tenants), "tenant"), count(len(f.Shards), "shard"), count(len(f.Replicas), "live replica"), f.LeaseNamespace)

	byProblem := map[string][]string{}
	for _, s := range f.Shards {
		if s.Problem != "" {
			byProblem[s.Problem] = append(byProblem[s.Problem], strconv.Itoa(s.Index))
		}
	}
	for _, problem := range slices.Sorted(maps.Keys(byProblem)) {
		p.linef(bad, "WARNING: %s with %s: %s. Their rows are stale or missing.", count(len(byProblem[problem]), "shard"), problem, text.List(byProblem[problem], 16))
	}
	for _, r := range f.Replicas {
		if r.ShardCount != len(f.Shards) {
			p.linef(warning, "%s has --shards=%d, and waits until the replicas with %d have left.", r.ID, r.ShardCount, len(f.Shards))
		}
	}
	if i := slices.IndexFunc(f.Shards, func(s fleetstatus.Shard) bool { return !s.Restored.IsZero() }); i >= 0 {
		p.linef(warning, "The resource versions of the infra or management cluster went back %s ago, as after a restore, and it was read again.",
			duration.HumanDuration(max(0, f.Time.Sub(f.Shards[i].Restored))))
	}
	p.configProblems(f.ConfigProblems)
}

func toneOf(t fleetstatus.Tenant) tone {
	switch {
	case t.Troubled():
		return bad
	case t.State != status.Engaged || t.Reason != "" || t.Pending+t.Refused > 0:
		return warning
	default:
		return normal
	}
}

func stateOf(t fleetstatus.Tenant) string {
	if t.Stale {
		return "STALE (" + string(t.State) + ")"
	}
	return string(t.State)
}

func lastSync(t fleetstatus.Tenant, now time.Time) string {
	switch {
	case t.Connected:
		return "now"
	case t.LastSync.IsZero():
		return "-"
	default:
		return duration.HumanDuration(max(0, now.Sub(t.LastSync))) + " ago"
	}
}
