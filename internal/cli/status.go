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

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/kube"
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
		Long: "Show each tenant's state, shard and Services, from the TenantReports and Leases in the infra\n" +
			"cluster. Exits with 2 if a shard is not served or its replica cannot watch a resource, a setting is\n" +
			"not in force, or a tenant shown is unreachable, refused, or has another fault that an operator\n" +
			"must mend.",
		Example: "  kvfleet status\n  kvfleet status --wait\n  kvfleet status -n team-a -o json",
	})
	cmd.withoutSettings, cmd.takesTenants = true, true
	all := cmd.Flags().BoolP("all-namespaces", "A", false, "show all namespaces, as without -n")
	untilSettled := cmd.Flags().Bool("wait", false,
		"wait until nothing is wrong and no tenant is connecting; the default --timeout is then "+waitTimeout.String())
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
		read := func(ctx context.Context) (*fleetstatus.Fleet, error) { return readStatus(ctx, c, cmd.namespace, ids) }
		fleet, err := read(ctx)
		// A user who may not read the fleet would wait in vain, and so would one without the CRD.
		waitIsOver := func() bool {
			if err == nil {
				return settled(fleet)
			}
			denied := apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)
			return denied || errors.Is(err, fleetclient.ErrNoReportCRD)
		}
		if *untilSettled && errors.Is(err, fleetclient.ErrNoFleet) {
			cmd.logf("Waiting for kvfleet to start")
		}
		for *untilSettled && !waitIsOver() && kube.Sleep(ctx, waitInterval) == nil {
			next, failure := read(ctx)
			if ctx.Err() == nil { // or the last whole answer stands
				fleet, err = next, failure
			}
		}
		if err != nil {
			return err
		}
		waitRanOut := *untilSettled && !settled(fleet)
		return cmd.show(fleet, waitRanOut || fleet.Troubled(), func(p printer) { p.fleet(fleet) })
	})
	return cmd.Command
}

func settled(fleet *fleetstatus.Fleet) bool {
	isConnecting := func(t fleetstatus.Tenant) bool { return t.State == status.Connecting && !t.Deleting }
	return !fleet.Troubled() && !slices.ContainsFunc(fleet.Tenants, isConnecting)
}

// readStatus keeps only the tenants of the namespace and those with the IDs, if any are given.
func readStatus(
	ctx context.Context, c *fleetclient.Client, namespace string, ids []tenant.ID,
) (*fleetstatus.Fleet, error) {
	fleet, unseen, err := c.ReadFleet(ctx)
	if err := cmp.Or(err, unseen); err != nil {
		return nil, err
	}
	named := map[string]bool{}
	for _, id := range ids {
		if fleet.Tenant(id) == nil {
			return nil, fmt.Errorf("no replica has reported a tenant %s", id)
		}
		named[id.String()] = true
	}
	fleet.Tenants = slices.DeleteFunc(fleet.Tenants, func(t fleetstatus.Tenant) bool {
		notNamed := len(ids) > 0 && !named[t.ID]
		elsewhere := namespace != "" && !strings.HasPrefix(t.ID, namespace+"/")
		return notNamed || elsewhere
	})
	published, err := settings.Read(ctx, c.Infra, fleet.LeaseNamespace, c.Instance)
	if err != nil && !errors.Is(err, settings.ErrDamaged) { // the controller soon replaces damaged settings
		return nil, err
	}
	if published != nil && !published.Stale(fleet.Time) {
		fleet.ConfigProblems = published.Problems
	}
	return fleet, nil
}

func (p printer) fleet(f *fleetstatus.Fleet) {
	rows := []row{{bold, []string{
		"TENANT", "STATE", "REASON", "SHARD", "REPLICA", "SERVED", "PENDING", "LAST SYNC", "DARK", "CHECKED VMS",
	}}}
	var notes []row
	for _, t := range f.Tenants {
		rows = append(rows, row{toneOf(t), []string{
			t.ID, stateOf(t), cmp.Or(string(t.Reason), "-"), strconv.Itoa(t.Shard), cmp.Or(t.Replica, "<none>"),
			fmt.Sprintf("%d/%d", t.Served, t.Served+t.Pending+t.Refused), strconv.Itoa(t.Pending), lastSync(t, f.Time),
			strconv.Itoa(t.Dark), fmt.Sprintf("%d/%d", t.CheckedVMs, t.VMs),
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
	p.linef(normal, "%s, %s, %s; Leases in %s", count(len(f.Tenants), "tenant"), count(len(f.Shards), "shard"),
		count(len(f.Replicas), "live replica"), f.LeaseNamespace)
	hasBrokenServices := func(t fleetstatus.Tenant) bool { return t.Dark+t.Refused > 0 && !t.Deleting }
	if slices.ContainsFunc(f.Tenants, hasBrokenServices) {
		p.linef(warning, "Some Services are dark or refused; `kvfleet services --problems` says why.")
	}
	p.shardWarnings(f)
	p.configProblems(f.ConfigProblems)
}

func (p printer) shardWarnings(f *fleetstatus.Fleet) {
	byProblem := map[string][]string{}
	for _, s := range f.Shards {
		if s.Problem != "" {
			byProblem[s.Problem] = append(byProblem[s.Problem], strconv.Itoa(s.Index))
		}
	}
	for _, problem := range slices.Sorted(maps.Keys(byProblem)) {
		p.linef(bad, "WARNING: %s with %s: %s. Their tenants are stale or missing.",
			count(len(byProblem[problem]), "shard"), problem, text.List(byProblem[problem], 16))
	}
	for _, r := range f.Replicas {
		if r.ShardCount != len(f.Shards) {
			p.linef(warning, "%s has --shards=%d, and waits until the replicas with %d have left.",
				r.ID, r.ShardCount, len(f.Shards))
		}
	}
	sawRestore := func(s fleetstatus.Shard) bool { return !s.Restored.IsZero() }
	if i := slices.IndexFunc(f.Shards, sawRestore); i >= 0 {
		p.linef(warning, "The resource versions of the infra or management cluster went back %s ago, "+
			"as after a restore, and it was read again.", duration.HumanDuration(max(0,
			f.Time.Sub(f.Shards[i].Restored))))
	}
}

func toneOf(t fleetstatus.Tenant) tone {
	switch {
	case t.Troubled():
		return bad
	case t.State != status.Engaged || t.Reason != "" || t.Pending+t.Refused+t.Dark > 0:
		return warning
	default:
		return normal
	}
}

func stateOf(t fleetstatus.Tenant) string {
	if t.Stale {
		return "STALE (" + string(t.State) + ")"
	}
	if t.Deleting {
		return "deleting (" + string(t.State) + ")"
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
