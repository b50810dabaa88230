package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.uber.org/zap/zapcore"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/kvfleet/kvfleet/internal/app"
	"github.com/kvfleet/kvfleet/internal/headroom"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/metrics"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/settings"
)

// maxShards bounds the Lease traffic, which is half a write a second for each shard.
const maxShards = 256

// runFlags are app.Options, and the flags that must be parsed into them.
type runFlags struct {
	app.Options
	controllers  []string
	selector     string
	healthChecks bool
	logging      zap.Options
}

func newRun(shared *sharedFlags, version string) *cobra.Command {
	f := &runFlags{logging: zap.Options{StacktraceLevel: zapcore.PanicLevel}}
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the controller",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.check(); err != nil {
				return err
			}
			log := setUpLogging(f.logging, cmd.ErrOrStderr())
			ctx := logr.NewContext(cmd.Context(), log)
			env, err := f.load(ctx, shared)
			if err != nil {
				return err
			}
			if err := f.complete(shared, env); err != nil {
				return err
			}
			metrics.BuildInfo.WithLabelValues(version).Set(1)
			tuneGarbageCollector(ctx)
			return app.Run(ctx, f.Options)
		},
	}
	f.register(cmd.Flags())
	return cmd
}

// tuneGarbageCollector leaves GOGC and GOMEMLIMIT as they are if the environment sets them.
func tuneGarbageCollector(ctx context.Context) {
	if os.Getenv("GOGC") == "" {
		go headroom.Adjust(ctx)
	}
	// This fails if the container has no memory limit, and then none is needed.
	_, _ = memlimit.SetGoMemLimitWithOpts(memlimit.WithRatio(0.9))
}

func (f *runFlags) register(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.controllers, "controllers", allControllers, "the controllers to run")
	flags.StringSliceVar(&f.Namespaces, "namespaces", nil, "serve only the tenants of these namespaces (default: all)")
	flags.StringVar(&f.selector, "cluster-selector", "",
		"serve only the tenants whose Cluster or Secret matches this label `selector`")
	flags.StringVar(&f.LeaseNamespace, "lease-namespace", "",
		"namespace of kvfleet's Leases and TenantPolicies (default: the Pod's, or the kubeconfig's)")
	flags.StringVar(&f.Replica, "replica-id", "", "name of this replica in Leases and status (default: the host name)")
	flags.IntVar(&f.Shards, "shards", 16, "number of shards that the namespaces are divided into")
	flags.DurationVar(&f.Grace, "offboard-grace", 5*time.Minute, "wait before a release that no finalizer asked for")
	flags.BoolVar(&f.healthChecks, "health-checks", true,
		"ask the guests whether they answer; false sends no packet to any VM")
	flags.BoolVar(&f.DryRun, "dry-run", false, "log each write and make none; takes no Lease")
	flags.StringVar(&f.MetricsAddress, "metrics-bind-address", ":8080", "address of /metrics; 0 turns it off")
	flags.BoolVar(&f.SecureMetrics, "metrics-secure", false,
		"serve metrics over HTTPS, and only to callers that may get /metrics")
	flags.StringVar(&f.MetricsCertDir, "metrics-cert-dir", "",
		"directory with tls.crt and tls.key for --metrics-secure (default: self-signed)")
	flags.BoolVar(&f.MetricsNameTenants, "metrics-name-tenants", false,
		"show tenants' names and addresses in metrics even without --metrics-secure, to every caller")
	flags.StringVar(&f.ProbeAddress, "health-probe-bind-address", ":8081",
		"address of /healthz and /readyz; 0 turns them off")
	flags.StringVar(&f.PprofAddress, "pprof-bind-address", "0", "address of /debug/pprof; 0 turns it off")
	zapFlags := flag.NewFlagSet("zap", flag.ContinueOnError)
	f.logging.BindFlags(zapFlags)
	flags.AddGoFlagSet(zapFlags)
}

// check validates the flags, and parses the cluster selector.
func (f *runFlags) check() (err error) {
	for _, namespace := range f.Namespaces {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return fmt.Errorf("--namespaces: %q is not the name of a namespace", namespace)
		}
	}
	if f.Selector, err = labels.Parse(f.selector); err != nil {
		return fmt.Errorf("--cluster-selector: %w", err)
	}
	switch {
	case f.Shards < 1 || f.Shards > maxShards:
		return fmt.Errorf("--shards %d: want 1 to %d", f.Shards, maxShards)
	case f.Grace < 0:
		return fmt.Errorf("--offboard-grace %v: must not be negative", f.Grace)
	case f.MetricsCertDir != "" && !f.SecureMetrics:
		return errors.New("--metrics-cert-dir has no effect without --metrics-secure")
	case f.MetricsCertDir != "": // controller-runtime would fall back to a self-signed certificate, silently
		certFile, keyFile := filepath.Join(f.MetricsCertDir, "tls.crt"), filepath.Join(f.MetricsCertDir, "tls.key")
		if _, err := tls.LoadX509KeyPair(certFile, keyFile); err != nil {
			return fmt.Errorf("--metrics-cert-dir: %w", err)
		}
	}
	return cmp.Or(
		checkBindAddress("metrics-bind-address", f.MetricsAddress),
		checkBindAddress("health-probe-bind-address", f.ProbeAddress),
		checkBindAddress("pprof-bind-address", f.PprofAddress),
		checkNamespace("lease-namespace", f.LeaseNamespace),
		checkControllers(f.controllers),
	)
}

func checkBindAddress(flagName, address string) error {
	if address == "0" {
		return nil
	}
	if _, err := net.ResolveTCPAddr("tcp", address); err != nil {
		return fmt.Errorf("--%s: %w", flagName, err)
	}
	return nil
}

// load reads the settings and the kubeconfigs. A bad file does not stop the start if another replica has
// published a good one: the running replicas keep that one too, and all of them may have to restart.
func (f *runFlags) load(ctx context.Context, shared *sharedFlags) (environment, error) {
	loaded, fileErrors, err := policy.LoadGoodFiles(shared.sources)
	if err != nil {
		return environment{}, err
	}
	env, err := shared.environmentWith(loaded, asController)
	badFile := fileErrors.First()
	if badFile == nil {
		return env, err
	}
	if err != nil || f.DryRun { // a dry run is a test of the files
		return environment{}, badFile
	}
	infra, err := kube.NewClient(env.infra)
	if err != nil {
		return environment{}, badFile
	}
	namespace := cmp.Or(f.LeaseNamespace, env.namespace)
	env.config, err = settings.ReplaceBadFiles(ctx, infra, namespace, shared.instance, *loaded, fileErrors)
	if err != nil {
		return environment{}, fmt.Errorf("%w; cannot start on the last good settings: %w", badFile, err)
	}
	logr.FromContextOrDiscard(ctx).Error(badFile, "Starting on the published settings, because a file is not valid")
	return env, nil
}

// complete fills in the defaults, and applies the cloud config, which can only narrow what is served.
func (f *runFlags) complete(shared *sharedFlags, env environment) (err error) {
	f.Installation = shared.installation(env.infraCluster, env.config, f.controllers)
	f.HealthChecksOff = !f.healthChecks
	f.Sources, f.Config = shared.sources, env.config
	f.Infra, f.Management = env.infra, env.management
	f.LeaseNamespace = cmp.Or(f.LeaseNamespace, env.namespace)
	if f.Replica == "" {
		if f.Replica, err = os.Hostname(); err != nil {
			return fmt.Errorf("--replica-id: %w", err)
		}
	}
	if !f.Twins && !f.Slices && !f.Nodes {
		return errors.New("--controllers and --cloud-config leave nothing to run")
	}
	if only := env.config.Namespace; only != "" {
		if len(f.Namespaces) > 0 && !slices.Contains(f.Namespaces, only) {
			return fmt.Errorf("--namespaces leaves out %s, the namespace of --cloud-config", only)
		}
		f.Namespaces = []string{only}
	}
	f.Namespaces = slices.Compact(slices.Sorted(slices.Values(f.Namespaces)))
	f.Flags = settings.Flags{Controllers: f.controllers, Namespaces: f.Namespaces, ClusterSelector: f.selector}
	return nil
}
