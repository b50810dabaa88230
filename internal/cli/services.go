package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kvfleet/kvfleet/internal/cli/explain"
	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/text"
)

func newServices(shared *sharedFlags) *cobra.Command {
	cmd := newClientCommand(shared, usualTimeout, &cobra.Command{
		Use:   "services",
		Short: "List every load balancer of the fleet, with its address and where it leads",
		Long: "List every load balancer of the fleet, with its address, ready VMs and their hosts, from the infra\n" +
			"cluster alone. With --problems it exits with 2 if it lists any.",
		Example: "  kvfleet services --problems\n  kvfleet services --host infra-7",
		Args:    cobra.NoArgs,
	})
	var filter explain.Filter
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	all := cmd.Flags().BoolP("all-namespaces", "A", false, "show all namespaces, as without -n")
	cmd.Flags().BoolVar(&filter.Problems, "problems", false, "only those with no address or no endpoint, and the Services that are refused or degraded")
	cmd.Flags().StringVar(&filter.Host, "host", "", "only those with an endpoint on this infra `node`: what draining it will touch")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if cmd.Flags().Changed("host") && len(validation.IsDNS1123Subdomain(filter.Host)) > 0 {
			return fmt.Errorf("--host: %q is not the name of a node", filter.Host)
		}
		if !*all {
			filter.Namespace = cmd.namespace
		}
		return nil
	}
	cmd.RunE = cmd.connected(func(ctx context.Context, c *fleetclient.Client, _ []string) error {
		list, err := explain.List(ctx, c, filter)
		if err != nil {
			return err
		}
		return cmd.show(list, filter.Problems && len(list.Services) > 0, func(p printer) { p.services(list, filter) })
	})
	return cmd.Command
}

func (p printer) services(list explain.ServiceList, filter explain.Filter) {
	rows := []row{{bold, []string{"TENANT", "SERVICE", "POLICY", "ADDRESS", "READY VMS", "HOSTS", "NOTES"}}}
	var why []row
	troubled, onlyHost := 0, 0
	for _, s := range list.Services {
		t, notes := normal, []string(nil)
		if s.OnlyHost {
			t, notes, onlyHost = warning, append(notes, "only host"), onlyHost+1
		}
		if len(s.Problems) > 0 {
			t, troubled = bad, troubled+1
		}
		for _, problem := range s.Problems {
			notes, why = append(notes, string(problem.Reason)), append(why, row{normal, []string{s.Tenant, s.Service, problem.Message}})
		}
		rows = append(rows, row{t, []string{
			s.Tenant, s.Service, cmp.Or(s.TrafficPolicy, "-"), cmp.Or(strings.Join(s.Addresses, ","), "<none>"),
			strconv.Itoa(s.ReadyVMs), cmp.Or(text.List(s.Hosts, 3), "<none>"), strings.Join(notes, ", "),
		}})
	}
	if len(list.Services) > 0 {
		p.table("", rows)
		if filter.Problems {
			p.section("Why", why)
		}
		p.blank()
	}
	switch total := count(len(list.Services), "Service"); {
	case filter.Host != "":
		p.linef(normal, "%s on %s, %d with no ready endpoint elsewhere", total, filter.Host, onlyHost)
	case filter.Problems:
		p.linef(normal, "%s with a problem", total)
	default:
		p.linef(normal, "%s, %d with a problem", total, troubled)
	}
	p.list("Not seen", normal, list.Unseen)
}
