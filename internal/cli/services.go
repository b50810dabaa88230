package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/cli/servicelist"
	"github.com/kvfleet/kvfleet/internal/text"
)

func newServices(shared *sharedFlags) *cobra.Command {
	cmd := newClientCommand(shared, usualTimeout, &cobra.Command{
		Use:   "services [TENANT]",
		Short: "List the load balancers of the fleet or of a tenant, with their addresses and where they lead",
		Long: "List the load balancers of the fleet or of a tenant, from the infra cluster alone: each one's\n" +
			"address, its ready VMs and their hosts, and the VMs that are held back. With --problems it exits\n" +
			"with 2 if it lists any.",
		Example: "  kvfleet services --problems\n  kvfleet services team-a/shop\n  kvfleet services --host infra-7",
		Args:    wantArgs(0, 1),
	})
	var filter servicelist.Filter
	all := cmd.Flags().BoolP("all-namespaces", "A", false, "show all namespaces, as without -n")
	cmd.Flags().BoolVar(&filter.Problems, "problems", false,
		"only those with no address or no endpoint, and the Services that are refused or degraded")
	cmd.Flags().StringVar(&filter.Host, "host", "",
		"only those with an endpoint on this infra `node`: what draining it will touch")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if cmd.Flags().Changed("host") && len(validation.IsDNS1123Subdomain(filter.Host)) > 0 {
			return fmt.Errorf("--host: %q is not the name of a node", filter.Host)
		}
		if *all {
			cmd.namespace = ""
		}
		return nil
	}
	cmd.RunE = cmd.connected(func(ctx context.Context, c *fleetclient.Client, args []string) (err error) {
		filter.Tenant.Namespace = cmd.namespace
		if len(args) > 0 {
			if filter.Tenant, err = cmd.tenantID(c, args[0]); err != nil {
				return err
			}
		}
		list, err := servicelist.Read(ctx, c, filter)
		if err != nil {
			return err
		}
		return cmd.show(list, filter.Problems && len(list.Services) > 0, func(p printer) { p.services(list, filter) })
	})
	return cmd.Command
}

func (p printer) services(list servicelist.List, filter servicelist.Filter) {
	rows := []row{{bold, []string{"TENANT", "SERVICE", "POLICY", "ADDRESS", "READY VMS", "HOSTS", "NOTES"}}}
	var why, held []row
	troubled, onlyHost := 0, 0
	for _, s := range list.Services {
		rows = append(rows, serviceRow(s))
		if s.OnlyHost {
			onlyHost++
		}
		if len(s.Problems) > 0 {
			troubled++
		}
		for _, problem := range s.Problems {
			why = append(why, row{normal, []string{s.Tenant, s.Service, problem.Message}})
		}
		for _, hold := range s.Held {
			held = append(held, row{normal, []string{s.Tenant, s.Service, string(hold.Reason), hold.Message}})
		}
	}
	if len(list.Services) > 0 {
		p.table("", rows)
		if filter.Problems {
			p.section("Why", why)
		}
		p.section("Held back", held)
		p.blank()
	}
	switch total := count(len(list.Services), "Service"); {
	case filter.Host != "":
		p.linef(normal, "%s on %s, %d with no ready endpoint elsewhere", total, filter.Host, onlyHost)
	case filter.Problems:
		p.linef(normal, "%s with a problem", total)
	default:
		p.linef(normal, "%s, %d with a problem; --problems also lists those that were refused", total, troubled)
	}
	p.list("Not seen", normal, list.Unseen)
}

func serviceRow(s servicelist.Summary) row {
	t := normal
	var notes []string
	if s.OnlyHost {
		t = warning
		notes = append(notes, "only host")
	}
	for _, problem := range s.Problems {
		t = bad
		notes = append(notes, string(problem.Reason))
	}
	if len(s.Held) > 0 {
		notes = append(notes, fmt.Sprint(len(s.Held), " held"))
	}
	if s.TenantDeleted {
		notes = append(notes, "tenant deleted")
	}
	return row{t, []string{
		s.Tenant, s.Service, cmp.Or(s.TrafficPolicy, "-"), cmp.Or(strings.Join(s.Addresses, ","), "<none>"),
		strconv.Itoa(s.ReadyVMs), cmp.Or(text.List(s.Hosts, 3), "<none>"), strings.Join(notes, ", "),
	}}
}
