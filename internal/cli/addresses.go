package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kvfleet/kvfleet/internal/cli/addressbook"
	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const targetArgs = " (ADDRESS | TENANT NAMESPACE/NAME)"

// addressList is the JSON of addresses.
type addressList struct {
	Addresses []addressbook.Entry `json:"addresses"`
}

func newAddresses(shared *sharedFlags) *cobra.Command {
	cmd := newClientCommand(shared, usualTimeout, &cobra.Command{
		Use:   "addresses [TENANT]",
		Short: "List who holds which address, served, parked or reserved, and until when",
		Long: "List who holds which address, served, parked or reserved, and until when, from the infra cluster\n" +
			"alone. Exits with 2 if two tenants have one address, a parked address has a damaged time, or a\n" +
			"reservation lacks its address.",
		Example: "  kvfleet addresses\n  kvfleet addresses team-a/shop -o json",
		Args:    wantArgs(0, 1),
	})
	all := cmd.Flags().BoolP("all-namespaces", "A", false, "show all namespaces, as without -n")
	cmd.RunE = cmd.connected(func(ctx context.Context, c *fleetclient.Client, args []string) error {
		tenants, err := cmd.tenantIDs(c, args)
		if err != nil {
			return err
		}
		if len(tenants) == 0 && cmd.namespace != "" && !*all {
			tenants = []tenant.ID{{Namespace: cmd.namespace}}
		}
		entries, err := addressbook.List(ctx, c, tenants...)
		if err != nil {
			return err
		}
		return cmd.show(addressList{entries}, anyProblem(entries), func(p printer) { p.addressList(entries) })
	})
	cmd.AddCommand(newReserve(shared), newRelease(shared))
	return cmd.Command
}

func newReserve(shared *sharedFlags) *cobra.Command {
	cmd := newClientCommand(shared, usualTimeout, &cobra.Command{
		Use:   "reserve" + targetArgs,
		Short: "Keep an address for a name, until it is released by hand",
		Long: "Keep a served or parked address for its Service, or keep a new one for a name whose Service need\n" +
			"not exist yet. A served Service is not disturbed. Exits with 2 if the allocator has given a new\n" +
			"reservation no address within half of --timeout; the reservation stays.",
		Example: "  kvfleet addresses reserve team-a/shop default/web --address 192.0.2.10\n" +
			"  kvfleet addresses reserve 192.0.2.11",
		Args: wantArgs(1, 2),
	})
	var r twinplan.Reservation
	flags := cmd.Flags()
	address := flags.String("address", "", "the `IP` to ask the allocator for, or a parked one of the tenant")
	families := flags.StringSlice("ip-family", nil,
		"IPv4, IPv6, or both in the Service's order (default: the infra cluster's first)")
	flags.StringVar(&r.Pool, "pool", "", "the MetalLB pool that the Service will ask for (default: the policy's)")
	flags.StringVar(&r.Class, "class", "", "the loadBalancerClass that the Service will have")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) == 1 && *address+r.Pool+r.Class+strings.Join(*families, "") != "" {
			return errors.New("--address, --pool, --class and --ip-family need a TENANT and a NAMESPACE/NAME")
		}
		if err := readPlacement(&r, *address, *families); err != nil {
			return err
		}
		reserve := func(ctx context.Context, c *fleetclient.Client, t addressbook.Target) (addressbook.Outcome, error) {
			if t.Address != "" {
				return addressbook.ReserveHeld(ctx, c, t)
			}
			r.Name = t.Service
			return addressbook.Reserve(ctx, c, t.Tenant, r, cmd.timeout/2)
		}
		return cmd.withTarget(args, "Reserved", reserve)
	}
	return cmd.Command
}

func readPlacement(r *twinplan.Reservation, address string, families []string) (err error) {
	for _, name := range families {
		family := corev1.IPFamily(name)
		unknown := family != corev1.IPv4Protocol && family != corev1.IPv6Protocol
		if unknown || slices.Contains(r.Families, family) {
			return fmt.Errorf("--ip-family %q: want IPv4, IPv6, or each once", strings.Join(families, ","))
		}
		r.Families = append(r.Families, family)
	}
	if r.Pool != "" && len(validation.IsDNS1123Subdomain(r.Pool)) > 0 {
		return fmt.Errorf("--pool: %q is not the name of a pool", r.Pool)
	}
	if address == "" {
		return nil
	}
	r.Address, err = netip.ParseAddr(address)
	if err != nil || r.Address.Zone() != "" || !r.Address.IsGlobalUnicast() {
		return fmt.Errorf("--address: %q is not an IP that a load balancer can have", address)
	}
	r.Address = r.Address.Unmap()
	if len(families) > 0 {
		return errors.New("--address decides the IP family, so leave out --ip-family")
	}
	return nil
}

func newRelease(shared *sharedFlags) *cobra.Command {
	cmd := newClientCommand(shared, usualTimeout, &cobra.Command{
		Use:     "release" + targetArgs,
		Short:   "Give a parked or reserved address back to the allocator",
		Long:    "Give a parked or reserved address back to the allocator. A served one is never touched.",
		Example: "  kvfleet addresses release 192.0.2.10\n  kvfleet addresses release team-a/shop default/web",
		Args:    wantArgs(1, 2),
	})
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		return cmd.withTarget(args, "Released", addressbook.Release)
	}
	return cmd.Command
}

type addressAction func(context.Context, *fleetclient.Client, addressbook.Target) (addressbook.Outcome, error)

// withTarget acts on what the arguments name, and prints the outcome under the heading.
func (cmd *clientCommand) withTarget(args []string, heading string, act addressAction) error {
	return cmd.with(func(ctx context.Context, c *fleetclient.Client) error {
		target, err := cmd.target(c, args)
		if err != nil {
			return err
		}
		done, err := act(ctx, c, target)
		if err != nil {
			return err
		}
		return cmd.show(done, anyProblem(done.Addresses), func(p printer) {
			for _, e := range done.Addresses {
				service := cmp.Or(e.ReservedFor, e.Service)
				p.linef(good, "%s %s: %s of the tenant %s", heading, addressesOf(e), service, e.Tenant)
			}
			p.addressProblems(done.Addresses)
			p.list("Warnings", warning, done.Warnings)
		})
	})
}

func (cmd *clientCommand) target(c *fleetclient.Client, args []string) (target addressbook.Target, err error) {
	if len(args) == 1 {
		_, notAnIP := netip.ParseAddr(args[0])
		if notAnIP != nil && len(validation.IsDNS1123Subdomain(args[0])) > 0 {
			return target, fmt.Errorf(
				"%q is not an address: want an IP, a host name, or a TENANT and a NAMESPACE/NAME", args[0])
		}
		return addressbook.Target{Address: args[0], Tenant: tenant.ID{Namespace: cmd.namespace}}, nil
	}
	namespace, name, _ := strings.Cut(args[1], "/")
	if len(validation.IsDNS1123Label(namespace)) > 0 || name == "" || len(validation.IsValidLabelValue(name)) > 0 {
		return target, fmt.Errorf(
			"%q is not a Service: want NAMESPACE/NAME, with its name or its address name", args[1])
	}
	target.Service = types.NamespacedName{Namespace: namespace, Name: name}
	target.Tenant, err = cmd.tenantID(c, args[0])
	return target, err
}

func anyProblem(entries []addressbook.Entry) bool {
	return slices.ContainsFunc(entries, func(e addressbook.Entry) bool { return len(e.Problems) > 0 })
}

func addressesOf(e addressbook.Entry) string { return cmp.Or(strings.Join(e.Addresses, ","), "<none>") }

func (p printer) addressList(entries []addressbook.Entry) {
	rows := []row{{bold, []string{"ADDRESS", "TENANT", "SERVICE", "STATE", "UNTIL", "NOTES"}}}
	byState := map[twinplan.AddressState]int{}
	servedReservations := 0
	for _, e := range entries {
		byState[e.State]++
		if e.State == twinplan.AddressServed && e.ReservedFor != "" {
			servedReservations++
		}
		rows = append(rows, addressRow(e))
	}
	if len(entries) > 0 {
		p.table("", rows)
		p.addressProblems(entries)
		p.blank()
	}
	p.linef(normal, "%d served, %d parked, %d reserved",
		byState[twinplan.AddressServed], byState[twinplan.AddressParked], byState[twinplan.AddressReserved])
	if servedReservations > 0 {
		p.linef(normal, "The served ones include %s.", count(servedReservations, "reservation"))
	}
}

func addressRow(e addressbook.Entry) row {
	style, until := normal, "-"
	if !e.Until.IsZero() {
		until = e.Until.UTC().Format(time.RFC3339)
	}
	var notes []string
	reservationIsObvious := e.State == twinplan.AddressReserved && e.ReservedFor == e.Service
	if e.ReservedFor != "" && !reservationIsObvious {
		notes = append(notes, "reserved for "+e.ReservedFor)
	}
	if e.AddressName != "" {
		notes = append(notes, "address name "+e.AddressName)
	}
	for _, problem := range e.Problems {
		style, notes = bad, append(notes, string(problem.Reason))
	}
	return row{style, []string{addressesOf(e), e.Tenant, e.Service, string(e.State), until, strings.Join(notes, ", ")}}
}

func (p printer) addressProblems(entries []addressbook.Entry) {
	var rows []row
	for _, e := range entries {
		for _, problem := range e.Problems {
			rows = append(rows, row{bad, []string{e.Twin, problem.Message}})
		}
	}
	p.section("Problems", rows)
}
