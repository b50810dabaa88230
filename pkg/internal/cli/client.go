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
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/kvfleet/kvfleet/pkg/internal/fleetclient"
	"github.com/kvfleet/kvfleet/pkg/internal/policy/live"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// clientFlags are those of the commands that people run against an installation.
type clientFlags struct {
	*sharedFlags
	namespace, leaseNamespace, tenantKubeconfig string
	controllers                                 []string
	timeout                                     time.Duration
	// withoutSettings is set by commands that need no policy, and so need not read the published one.
	withoutSettings bool
	// published is nil if the controller's settings were not found. unseen says what is assumed.
	published *live.Published
	unseen    []string
}

func newClientFlags(shared *sharedFlags, cmd *cobra.Command, timeout time.Duration) *clientFlags {
	f := &clientFlags{sharedFlags: shared, controllers: allControllers}
	flags := cmd.Flags()
	flags.StringVarP(&f.namespace, "namespace", "n", "", "namespace of the tenant's Cluster or Secret")
	flags.StringVar(&f.leaseNamespace, "lease-namespace", "", "namespace of kvfleet's Leases (default: found by their labels)")
	flags.DurationVar(&f.timeout, "timeout", timeout, "give up after this long")
	cmd.ValidArgsFunction = f.completeTenants
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("namespace", f.completeNamespaces))
	return f
}

// registerTenant adds the flag of the commands that read the tenant itself.
func (f *clientFlags) registerTenant(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.tenantKubeconfig, "tenant-kubeconfig", "", "kubeconfig that reaches the tenant from here (default: the one in its Secret)")
}

// registerCore adds the flags of the commands that run the controller's core.
func (f *clientFlags) registerCore(cmd *cobra.Command) {
	f.registerTenant(cmd)
	cmd.Flags().StringSliceVar(&f.controllers, "controllers", allControllers, "the controllers that kvfleet runs with; the published ones replace the default")
}

// with runs work against the installation, for no longer than --timeout.
func (f *clientFlags) with(cmd *cobra.Command, work func(context.Context, *fleetclient.Client) error) error {
	c, err := f.open()
	if err != nil {
		return err
	}
	ctrllog.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	ctx, cancel := context.WithTimeout(cmd.Context(), f.timeout)
	defer cancel()
	if !f.withoutSettings {
		err = f.adoptPublished(ctx, cmd, c)
	}
	if err == nil {
		err = work(ctx, c)
	}
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("gave up after --timeout=%v: %w", f.timeout, err)
	}
	return err
}

func (f *clientFlags) open() (*fleetclient.Client, error) {
	if err := f.check(); err != nil {
		return nil, err
	}
	env, err := f.load(asPerson)
	if err != nil {
		return nil, err
	}
	options := fleetclient.Options{
		Config: env.config, Namespace: env.namespace, LeaseNamespace: f.leaseNamespace, TenantTimeout: f.timeout / 3,
		Installation: env.installation(f.controllers),
	}
	if f.tenantKubeconfig != "" {
		if options.TenantConfig, err = loadTenantKubeconfig(f.tenantKubeconfig); err != nil {
			return nil, fmt.Errorf("--tenant-kubeconfig: %w", err)
		}
	}
	return fleetclient.New(env.infra, env.management, options)
}

func (f *clientFlags) check() error {
	for _, flag := range [][2]string{{"namespace", f.namespace}, {"lease-namespace", f.leaseNamespace}} {
		if flag[1] != "" && len(validation.IsDNS1123Label(flag[1])) > 0 {
			return fmt.Errorf("--%s: %q is not the name of a namespace", flag[0], flag[1])
		}
	}
	if f.timeout <= 0 {
		return fmt.Errorf("--timeout %v: must be positive", f.timeout)
	}
	return checkControllers(f.controllers)
}

// loadTenantKubeconfig trusts the user's own file, but refuses what a tenant connection would ignore.
func loadTenantKubeconfig(path string) (*rest.Config, error) {
	config, _, err := loadKubeconfig(path, "")
	if err == nil && (config.ExecProvider != nil || config.AuthProvider != nil || config.Proxy != nil || config.Impersonate.UserName != "") {
		return nil, errors.New("exec, auth-provider, proxy-url and impersonation are not supported; use a token or a client certificate")
	}
	return config, err
}

// tenantID reads NAMESPACE/NAME, or a NAME in the namespace of -n or of the kubeconfig's context.
func (f *clientFlags) tenantID(c *fleetclient.Client, arg string) (tenant.ID, error) {
	if !strings.Contains(arg, "/") {
		arg = cmp.Or(f.namespace, c.Namespace) + "/" + arg
	}
	id, err := tenant.ParseID(arg)
	if err == nil && f.namespace != "" && id.Namespace != f.namespace {
		return id, fmt.Errorf("the tenant %s is not in the namespace of -n %s", id, f.namespace)
	}
	return id, err
}

func (f *clientFlags) tenantIDs(c *fleetclient.Client, args []string) (ids []tenant.ID, err error) {
	ids = make([]tenant.ID, len(args))
	for i, arg := range args {
		if ids[i], err = f.tenantID(c, arg); err != nil {
			return nil, err
		}
	}
	return ids, nil
}

// wantArgs names what is missing, where cobra would only count.
func wantArgs(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("got %s; usage: kvfleet %s", count(len(args), "argument"), cmd.Use)
		}
		return nil
	}
}
