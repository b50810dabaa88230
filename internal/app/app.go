// Package app wires the parts of `kvfleet run` together.
package app

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"

	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/events"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/leases"
	"github.com/kvfleet/kvfleet/internal/metrics"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/report"
	"github.com/kvfleet/kvfleet/internal/settings"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/tenantspec"
	"github.com/kvfleet/kvfleet/pkg/provider"
	"github.com/kvfleet/kvfleet/pkg/shard"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Options are the checked flags and files of `kvfleet run`.
type Options struct {
	desired.Installation
	// Namespaces is empty for all. Selector is matched against each Cluster or Secret.
	Namespaces []string
	Selector   labels.Selector
	// Management is nil if Clusters and Secrets are in the infra cluster.
	Infra, Management *rest.Config
	// Config is what Sources held at the start, and Flags is what the commands are told.
	Config  *policy.Settings
	Sources policy.Sources
	Flags   settings.Flags

	LeaseNamespace, Replica string
	Shards                  int
	Grace                   time.Duration
	DryRun                  bool

	MetricsAddress, MetricsCertDir    string
	SecureMetrics, MetricsNameTenants bool
	ProbeAddress, PprofAddress        string
}

// Run is the controller. It returns when ctx has ended and its shards are released.
func Run(ctx context.Context, o Options) error {
	infraClient, err := kube.NewClient(o.Infra)
	if err != nil {
		return fmt.Errorf("the infra cluster: %w", err)
	}
	managementClient := infraClient
	if o.Management != nil {
		if managementClient, err = kube.NewClient(o.Management); err != nil {
			return fmt.Errorf("the management cluster: %w", err)
		}
	}
	if err := preflight(ctx, o, infraClient, managementClient); err != nil {
		return err
	}

	cache := infra.NewCache(infraClient, o.Namespaces)
	machines := infra.NewMachines(managementClient, o.Namespaces)
	var directory *provider.Directory
	policies := settings.New(settings.Options{
		Sources: o.Sources, Loaded: o.Config, Flags: o.Flags, Client: infraClient,
		Instance: o.Instance, LeaseNamespace: o.LeaseNamespace, Replica: o.Replica,
		Tenants: func() ([]tenant.ID, bool) { return listTenants(directory) },
	})
	cache.Divide(leases.Layout{Count: o.Shards}.Of)
	var f *fleet.Fleet
	var sliceLoad controller.Load
	recorder := events.NewRecorder(o.DryRun)
	reports := report.NewPublisher(report.Options{
		Layout: leases.Layout{Instance: o.Instance, Count: o.Shards}, Replica: o.Replica,
		Namespaces: o.Namespaces, LeaseNamespace: o.LeaseNamespace, Infra: infraClient, Management: managementClient,
		Events:     recorder,
		Tenants:    func(owned *shard.Ownership) []status.Tenant { return f.Statuses(owned) },
		SlicesBusy: func() bool { return sliceLoad != nil && sliceLoad.Busy() },
	})
	gate := shard.New(shard.Options{
		Annotations: reports.Annotations,
		Name:        o.Instance, Namespace: o.LeaseNamespace, Replica: o.Replica, Shards: o.Shards, DryRun: o.DryRun,
		Preload: cache.Hold,
		Synced: func(ctx context.Context, since time.Time) error {
			if err := policies.Synced(ctx, since); err != nil {
				return err
			}
			if o.Management != nil { // its outage must not keep a replica from its shards
				return errors.Join(directory.Synced(ctx, time.Time{}), cache.Wait(ctx, since))
			}
			return errors.Join(directory.Synced(ctx, since), cache.Wait(ctx, since))
		},
	})
	ctx = gate.AfterHandover(ctx)
	f = fleet.New(fleet.Options{
		Installation: o.Installation, Namespaces: o.Namespaces, Policies: policies, Gate: gate,
		Infra: cache, Machines: machines, Client: infraClient, Events: recorder, DryRun: o.DryRun,
	})
	tenants := tenantspec.NewProvider(provider.Options{
		Namespaces: o.Namespaces, Selector: o.Selector, Client: managementClient, Gate: gate,
		NewConnector: f.NewConnector, Busy: func() bool { return sliceLoad != nil && sliceLoad.Crowded() },
	}, policies, o.Namespaces)
	directory = tenants.Directory()

	mgr, err := mcmanager.New(o.Infra, tenants, managerOptions(ctx, o))
	if err != nil {
		return err
	}
	if err := f.SetupWithManager(ctx, mgr, directory); err != nil {
		return err
	}
	sliceLoad, err = setUpControllers(ctx, f, o)
	if err != nil {
		return err
	}
	err = errors.Join(
		mgr.GetLocalManager().Add(cache.Reflectors),
		mgr.GetLocalManager().Add(machines.Group),
		mgr.GetLocalManager().Add(&infra.AnnouncerPoller{Cache: cache, Client: infraClient}),
		tenants.SetupWithManager(ctx, mgr),
		setUpSettings(mgr, f, policies),
		setUpReports(mgr, f, reports),
		mgr.AddHealthzCheck("ping", healthz.Ping),
		mgr.AddReadyzCheck("caches", func(*http.Request) error {
			return errors.Join(cache.Ready(), directory.Ready(), policies.Ready())
		}),
	)
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

// setUpReports has the tenants' status served as metrics, and published for the commands.
func setUpReports(mgr mcmanager.Manager, f *fleet.Fleet, reports *report.Publisher) error {
	if !f.DryRun {
		f.Gate.Subscribe(reports.AddShard)
		if err := mgr.GetLocalManager().Add(reports); err != nil {
			return err
		}
	}
	metrics.Standard(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	metrics.Standard(collectors.NewGoCollector(collectors.WithGoCollectorRuntimeMetrics(collectors.MetricsAll)))
	return errors.Join(
		ctrlmetrics.Registry.Register(metrics.Registry),
		ctrlmetrics.Registry.Register(status.Collector(func() []status.Tenant { return f.Statuses(nil) })),
	)
}

func managerOptions(ctx context.Context, o Options) manager.Options {
	return manager.Options{
		Logger:                 logr.FromContextOrDiscard(ctx),
		BaseContext:            func() context.Context { return context.WithoutCancel(ctx) },
		MapperProvider:         func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return kube.Mapper, nil },
		HealthProbeBindAddress: o.ProbeAddress,
		PprofBindAddress:       o.PprofAddress,
		Metrics:                metricsOptions(o),
	}
}
