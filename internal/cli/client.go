package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/settings"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// clientCommand is a command that people run against an installation, with its flags.
type clientCommand struct {
	*cobra.Command
	*sharedFlags
	output                                      format
	namespace, leaseNamespace, tenantKubeconfig string
	controllers                                 []string
	timeout                                     time.Duration
	// withoutSettings is set by commands that need no policy, and so need not read the published one.
	withoutSettings bool
	// takesTenants is set by commands whose every argument is a tenant. In the others only the first can be.
	takesTenants bool
	// published is nil if the controller's settings were not found.
	published *settings.Published
	// assumed says where the answer may not rest on the controller's settings.
	assumed []string
}

// usualTimeout is the default --timeout of a command that reads little.
const usualTimeout = 30 * time.Second

func newClientCommand(shared *sharedFlags, timeout time.Duration, base *cobra.Command) *clientCommand {
	cmd := &clientCommand{Command: base, sharedFlags: shared, controllers: allControllers}
	cmd.output.register(base)
	flags := cmd.Flags()
	flags.StringVarP(&cmd.namespace, "namespace", "n", "", "namespace of the tenant's Cluster or Secret")
	flags.StringVar(&cmd.leaseNamespace, "lease-namespace", "",
		"namespace of kvfleet's Leases (default: found by their labels)")
	flags.DurationVar(&cmd.timeout, "timeout", timeout, "give up after this long")
	cmd.ValidArgsFunction = cmd.completeTenants
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("namespace", cmd.completeNamespaces))
	return cmd
}

// registerTenant adds the flag of the commands that read the tenant itself.
func (cmd *clientCommand) registerTenant() {
	cmd.Flags().StringVar(&cmd.tenantKubeconfig, "tenant-kubeconfig", "",
		"kubeconfig that reaches the tenant from here (default: the one in its Secret)")
}

// registerCore adds the flags of the commands that run the controller's core.
func (cmd *clientCommand) registerCore() {
	cmd.registerTenant()
	cmd.Flags().StringSliceVar(&cmd.controllers, "controllers", allControllers,
		"the controllers that kvfleet runs with; the published ones replace the default")
}

// runFunc is the type of cobra's RunE.
type runFunc = func(*cobra.Command, []string) error

// clientFunc does a command's work.
type clientFunc = func(ctx context.Context, c *fleetclient.Client, args []string) error

// connected makes a RunE that connects to the installation and then calls work.
func (cmd *clientCommand) connected(work clientFunc) runFunc {
	return func(_ *cobra.Command, args []string) error {
		return cmd.with(func(ctx context.Context, c *fleetclient.Client) error { return work(ctx, c, args) })
	}
}

func (cmd *clientCommand) show(value any, troubled bool, asText func(printer)) error {
	return cmd.output.show(cmd.OutOrStdout(), value, troubled, asText)
}

// with runs work against the installation, for no longer than --timeout.
func (cmd *clientCommand) with(work func(context.Context, *fleetclient.Client) error) error {
	c, err := cmd.open()
	if err != nil {
		return err
	}
	ctrllog.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	ctx, cancel := context.WithTimeout(cmd.Context(), cmd.timeout)
	defer cancel()
	if !cmd.withoutSettings {
		err = cmd.adoptPublished(ctx, c)
	}
	if err == nil {
		err = work(ctx, c)
	}
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("gave up after --timeout=%v: %w", cmd.timeout, err)
	}
	return err
}

func (cmd *clientCommand) open() (*fleetclient.Client, error) {
	if cmd.timeout <= 0 {
		return nil, fmt.Errorf("--timeout %v: must be positive", cmd.timeout)
	}
	err := cmp.Or(
		checkNamespace("namespace", cmd.namespace),
		checkNamespace("lease-namespace", cmd.leaseNamespace),
		checkControllers(cmd.controllers),
	)
	if err != nil {
		return nil, err
	}
	env, err := cmd.load(asPerson)
	if err != nil {
		return nil, err
	}
	options := fleetclient.Options{
		Installation:   cmd.installation(env.infraCluster, env.config, cmd.controllers),
		Config:         env.config,
		Namespace:      env.namespace,
		Named:          cmd.namedTenants(env.namespace),
		LeaseNamespace: cmd.leaseNamespace,
		TenantTimeout:  cmd.timeout / 3,
	}
	if cmd.tenantKubeconfig != "" {
		if options.TenantConfig, err = loadTenantKubeconfig(cmd.tenantKubeconfig); err != nil {
			return nil, fmt.Errorf("--tenant-kubeconfig: %w", err)
		}
	}
	return fleetclient.New(env.infra, env.management, options)
}

// loadTenantKubeconfig trusts the user's own file, but refuses what a tenant connection would ignore.
func loadTenantKubeconfig(path string) (*rest.Config, error) {
	config, _, err := loadKubeconfig(path, "")
	if err != nil {
		return nil, err
	}
	usesPlugin := config.ExecProvider != nil || config.AuthProvider != nil
	if usesPlugin || config.Proxy != nil || config.Impersonate.UserName != "" {
		return nil, errors.New("exec, auth-provider, proxy-url and impersonation are not supported; " +
			"use a token or a client certificate")
	}
	return config, nil
}

// namedTenants returns the tenants on the command line or, with none, the namespace of -n.
func (cmd *clientCommand) namedTenants(contextNamespace string) (ids []tenant.ID) {
	args := cmd.Flags().Args()
	if !cmd.takesTenants {
		args = args[:min(1, len(args))]
	}
	for _, arg := range args {
		if id, err := cmd.parseTenant(arg, contextNamespace); err == nil {
			ids = append(ids, id)
		}
	}
	if len(ids) == 0 && cmd.namespace != "" {
		return []tenant.ID{{Namespace: cmd.namespace}}
	}
	return ids
}

// tenantID reads NAMESPACE/NAME, or a NAME in the namespace of -n or of the kubeconfig's context.
func (cmd *clientCommand) tenantID(c *fleetclient.Client, arg string) (tenant.ID, error) {
	return cmd.parseTenant(arg, c.Namespace)
}

func (cmd *clientCommand) parseTenant(arg, contextNamespace string) (tenant.ID, error) {
	if !strings.Contains(arg, "/") {
		arg = cmp.Or(cmd.namespace, contextNamespace) + "/" + arg
	}
	id, err := tenant.ParseID(arg)
	if err == nil && cmd.namespace != "" && id.Namespace != cmd.namespace {
		return id, fmt.Errorf("the tenant %s is not in the namespace of -n %s", id, cmd.namespace)
	}
	return id, err
}

func (cmd *clientCommand) tenantIDs(c *fleetclient.Client, args []string) (ids []tenant.ID, err error) {
	ids = make([]tenant.ID, len(args))
	for i, arg := range args {
		if ids[i], err = cmd.tenantID(c, arg); err != nil {
			return nil, err
		}
	}
	return ids, nil
}

// wantArgs names what is missing, where cobra would only count.
func wantArgs(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("got %s; usage: %s %s",
				count(len(args), "argument"), cmd.Parent().CommandPath(), cmd.Use)
		}
		return nil
	}
}
