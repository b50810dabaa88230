package cli

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kvfleet/kvfleet/internal/cli/explain"
	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
)

// explanations is a list even for one Service, since several may share an address.
type explanations struct {
	Services []explain.Explanation `json:"services"`
}

func newExplain(shared *sharedFlags) *cobra.Command {
	cmd := newClientCommand(shared, usualTimeout, &cobra.Command{
		Use:   "explain (TENANT NAMESPACE/SERVICE | ADDRESS)",
		Short: "Show the way from a Service's address to its pods, and what is in the way",
		Long: "Show the way from a Service's address through infra nodes and VMs to its pods, each VM left out\n" +
			"with its reason, and what differs between wanted and written. Exits with 2 if something is wrong.",
		Example: "  kvfleet explain team-a/shop default/web\n  kvfleet explain 203.0.113.7 --from 198.51.100.20",
		Args:    wantArgs(1, 2),
	})
	cmd.registerCore()
	cmd.ValidArgsFunction = cmd.completeServices
	from := cmd.Flags().String("from", "",
		"the client's `IP`, to check it against the source ranges and the address's family")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		source, err := netip.ParseAddr(*from)
		if err != nil && cmd.Flags().Changed("from") {
			return fmt.Errorf("--from: %q is no IP address", *from)
		}
		return cmd.with(func(ctx context.Context, c *fleetclient.Client) error {
			found, err := cmd.explain(ctx, explain.Question{Client: c, From: source.Unmap().WithZone("")}, args)
			if err != nil {
				return err
			}
			for i := range found {
				found[i].Unseen = append(found[i].Unseen, cmd.assumed...)
			}
			troubled := slices.ContainsFunc(found, explain.Explanation.Troubled)
			return cmd.show(explanations{found}, troubled, func(p printer) { p.explanations(found) })
		})
	}
	return cmd.Command
}

func (cmd *clientCommand) explain(
	ctx context.Context, q explain.Question, args []string,
) ([]explain.Explanation, error) {
	if len(args) == 1 {
		address := args[0]
		if ip, err := netip.ParseAddr(address); err == nil {
			address = ip.Unmap().String()
		} else if !strings.Contains(address, ".") || len(validation.IsDNS1123Subdomain(address)) > 0 {
			return nil, fmt.Errorf("%q is no IP address or host name; "+
				"after a tenant, name its NAMESPACE/SERVICE", address)
		}
		return q.Address(ctx, cmd.namespace, address)
	}
	id, err := cmd.tenantID(q.Client, args[0])
	if err != nil {
		return nil, err
	}
	namespace, name, _ := strings.Cut(args[1], "/")
	if len(validation.IsDNS1123Label(namespace)) > 0 || len(validation.IsDNS1123Label(name)) > 0 {
		return nil, fmt.Errorf("%q is not a Service: want NAMESPACE/SERVICE, as in the tenant", args[1])
	}
	return q.Service(ctx, id, types.NamespacedName{Namespace: namespace, Name: name})
}
