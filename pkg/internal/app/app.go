// Package app wires the parts of `kvfleet run` together.
package app

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"

	"github.com/kvfleet/kvfleet/pkg/internal/config"
	"github.com/kvfleet/kvfleet/pkg/internal/controller"
	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/fleet"
	"github.com/kvfleet/kvfleet/pkg/internal/infra"
	"github.com/kvfleet/kvfleet/pkg/internal/kube"
	"github.com/kvfleet/kvfleet/pkg/internal/shard"
	"github.com/kvfleet/kvfleet/pkg/internal/status"
)

// Options are the checked flags and files of `kvfleet run`.
type Options struct {
	desired.Installation
	infra.Scope
	// Management is nil if Clusters and Secrets are in the infra cluster.
	Infra, Management *rest.Config
	Config            *config.Config

	LeaseNamespace, Replica string
	Shards                  int
	Grace                   time.Duration
	DryRun                  bool

	MetricsAddress, MetricsCertDir string
	SecureMetrics                  bool
	ProbeAddress, PprofAddress     string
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

	layout := shard.Layout{Instance: o.Instance, Count: o.Shards}
	cache, directory := infra.NewCache(infraClient, o.Namespaces), infra.NewDirectory(managementClient, o.Scope, o.Config)
	feeds := slices.Concat(cache.Feeds, directory.Feeds)
	provider := fleet.New(o.Installation, layout, directory, cache)
	mgr, err := mcmanager.New(o.Infra, provider, managerOptions(ctx, o))
	if err != nil {
		return err
	}
	controllers, err := controller.Setup(ctx, mgr, controller.Options{
		Installation: o.Installation, Fleet: provider, Directory: directory, Infra: cache, Client: infraClient, Grace: o.Grace, DryRun: o.DryRun,
	})
	if err != nil {
		return err
	}

	publisher := &status.Publisher{Layout: layout, Replica: o.Replica, Management: managementClient, Rows: controllers.Rows}
	coordinator, err := shard.NewCoordinator(o.Infra, shard.Options{
		Layout: layout, Namespace: o.LeaseNamespace, Replica: o.Replica, DryRun: o.DryRun,
		Fresh: func(ctx context.Context, moment time.Time) error {
			if o.Management == nil {
				return feeds.Wait(ctx, moment)
			}
			// An outage of the management cluster must not keep a replica from its shards.
			if err := directory.Wait(ctx, time.Time{}); err != nil {
				return err
			}
			return cache.Wait(ctx, moment)
		},
		Serve: func(term *shard.Term) {
			provider.Serve(term)
			controllers.Serve(term)
			if !o.DryRun {
				go publisher.Publish(term)
			}
		},
	})
	if err != nil {
		return err
	}
	publisher.Leases = coordinator.Leases

	for _, err := range []error{
		ctrlmetrics.Registry.Register(status.Collector(func() []status.Tenant { return controllers.Rows(nil) })),
		mgr.GetLocalManager().Add(feeds),
		mgr.GetLocalManager().Add(coordinator),
		mgr.AddHealthzCheck("ping", healthz.Ping),
		mgr.AddReadyzCheck("caches", func(*http.Request) error { return feeds.Check(time.Time{}) }),
	} {
		if err != nil {
			return err
		}
	}
	return mgr.Start(ctx)
}

func managerOptions(ctx context.Context, o Options) manager.Options {
	options := manager.Options{
		Logger:                 logr.FromContextOrDiscard(ctx),
		BaseContext:            func() context.Context { return context.WithoutCancel(ctx) },
		MapperProvider:         func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return kube.Mapper, nil },
		HealthProbeBindAddress: o.ProbeAddress,
		PprofBindAddress:       o.PprofAddress,
		Metrics:                metricsserver.Options{BindAddress: o.MetricsAddress, SecureServing: o.SecureMetrics, CertDir: o.MetricsCertDir},
	}
	if o.SecureMetrics {
		options.Metrics.FilterProvider = authorizeScrapes
	}
	return options
}
