package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kvfleet/kvfleet/internal/cli/explain"
	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/text"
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
	from := cmd.Flags().String("from", "", "the client's `IP`, to check it against the source ranges and the address's family")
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
			return cmd.show(explanations{found}, slices.ContainsFunc(found, explain.Explanation.Troubled), func(p printer) {
				for i, e := range found {
					if i > 0 {
						p.blank()
					}
					p.explanation(e)
				}
			})
		})
	}
	return cmd.Command
}

func (cmd *clientCommand) explain(ctx context.Context, q explain.Question, args []string) ([]explain.Explanation, error) {
	if len(args) == 1 {
		address := args[0]
		if ip, err := netip.ParseAddr(address); err == nil {
			address = ip.Unmap().String()
		} else if !strings.Contains(address, ".") || len(validation.IsDNS1123Subdomain(address)) > 0 {
			return nil, fmt.Errorf("%q is no IP address or host name; after a tenant, name its NAMESPACE/SERVICE", address)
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

func (p printer) explanation(e explain.Explanation) {
	served := "no replica reports on it"
	if r := e.Report; r != nil {
		served = fmt.Sprintf("%s, shard %d, replica %s", stateOf(*r), r.Shard, cmp.Or(r.Replica, "<none>"))
	}
	head := []row{{normal, []string{"Service:", e.Service}}, {normal, []string{"Tenant:", e.Tenant + " (" + served + ")"}}, {normal, []string{"Twin:", "<none>"}}}
	if e.Twin != "" {
		head[2].cells[1] = e.Twin + " (" + e.TrafficPolicy + ")"
		head = append(head, row{normal, []string{"Ports:", strings.Join(e.Ports, ", ")}})
	}
	announcers := make([]string, len(e.Announcers))
	for i, a := range e.Announcers {
		announcers[i] = a.Host + " (" + a.Protocol + ")"
	}
	for _, line := range []struct {
		title string
		items []string
	}{{"Open to:", e.SourceRanges}, {"Announced by:", announcers}, {"Other twins:", e.OtherTwins}} {
		if len(line.items) > 0 {
			head = append(head, row{normal, []string{line.title, text.List(line.items, 10)}})
		}
	}
	p.table("", head)
	for _, root := range routeTrees(e) {
		p.blank()
		p.tree(root, "", "")
	}
	p.section("Left out", rowsOf(e.LeftOut, normal, func(l explain.LeftOut) []string {
		if len(l.Pods) > 0 {
			l.Message += " (" + count(len(l.Pods), "pod") + " there)"
		}
		return []string{cmp.Or(l.VM, l.Node, "-"), string(l.Reason), l.Message}
	}))
	p.section("Problems", rowsOf(e.Problems, bad, func(problem explain.Problem) []string {
		return append([]string{string(problem.Hop)}, findingCells(problem.Cause)...)
	}))
	p.section("Written -> wanted", rowsOf(e.Differences, warning, changeCells))
	p.list("Not seen", normal, e.Unseen)
}

func findingCells(f desired.Cause) []string { return []string{string(f.Reason), f.Message} }

func changeCells(c diff.Difference) []string { return []string{c.Object, c.Field, c.Transition()} }

type branch struct {
	row
	children []*branch
}

// child returns the branch with this label, and adds it if there is none.
func (b *branch) child(t tone, label string) *branch {
	if i := slices.IndexFunc(b.children, func(c *branch) bool { return c.cells[0] == label }); i >= 0 {
		return b.children[i]
	}
	b.children = append(b.children, &branch{row: row{t, oneCell(label)}})
	return b.children[len(b.children)-1]
}

func (p printer) tree(b *branch, lead, indent string) {
	p.linef(b.tone, "%s%s", lead, b.cells[0])
	for i, child := range b.children {
		if i < len(b.children)-1 {
			p.tree(child, indent+"├─ ", indent+"│  ")
		} else {
			p.tree(child, indent+"└─ ", indent+"   ")
		}
	}
}

var healthTones = map[model.Health]tone{model.Ready: good, model.Draining: warning, model.Unready: bad}

// routeTrees gives one tree for each IP family, since traffic keeps to its family.
func routeTrees(e explain.Explanation) []*branch {
	var forest branch
	for _, family := range []discoveryv1.AddressType{discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6} {
		addresses := slices.DeleteFunc(slices.Clone(e.Addresses), func(address string) bool {
			return strings.Contains(address, ":") != (family == discoveryv1.AddressTypeIPv6)
		})
		root := cmp.Or(strings.Join(addresses, ", "), "<no "+string(family)+" address>")
		if len(addresses) > 0 {
			forest.child(bold, root)
		}
		for _, r := range e.Routes {
			if r.Family != family {
				continue
			}
			label := fmt.Sprintf("VM %s  %s  %s", cmp.Or(r.VM, "<unknown>"), r.Address, r.Health)
			if r.Manager != names.SliceManager {
				label += "  (by " + r.Manager + ")"
			}
			if r.Note.Exists() {
				label += "  (" + r.Note.Message + ")"
			}
			vm := forest.child(bold, root).child(normal, "infra node "+cmp.Or(r.Host, "<none>")).child(healthTones[r.Health], label)
			for _, pod := range r.Pods {
				vm.child(healthTones[pod.Health], fmt.Sprintf("pod %s  %s", strings.TrimSpace(pod.Name+"  "+pod.Address), pod.Health))
			}
		}
	}
	return forest.children
}
