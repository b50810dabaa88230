// Package cleanup removes what a stopped installation leaves behind.
package cleanup

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/cli/selection"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/settings"
	"github.com/kvfleet/kvfleet/internal/text"
	"github.com/kvfleet/kvfleet/internal/writer"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// shutdownWait is how long replicas that were just stopped may take to leave.
const shutdownWait = 20 * time.Second

// Options say how far Run goes.
type Options struct {
	// DeleteTwins also deletes the installation's twins, which ends their traffic and frees their addresses.
	DeleteTwins bool
	// IgnoreUnreachable deletes the reports and Leases even if a tenant could not be cleaned.
	IgnoreUnreachable bool
	DryRun            bool
}

// Result counts what Run removed. Scripts read its JSON, so fields may be added but not changed.
type Result struct {
	// Services lost kvfleet's finalizer and conditions.
	Services     int `json:"services"`
	TwinsKept    int `json:"twinsKept"`
	TwinsDeleted int `json:"twinsDeleted"`
	Reports      int `json:"reports"`
	Leases       int `json:"leases"`
	// Skipped are the tenants whose Services may still have the finalizer.
	Skipped []selection.Skipped `json:"skipped"`
}

// cleaner is one run of the command.
type cleaner struct {
	*selection.Selection
	options Options
	infra   *writer.Writer
	twins   map[twinKey]*corev1.Service
}

// twinKey finds a Service's twin by the name that follows from the Service's UID, whatever its real name is.
type twinKey struct{ namespace, firstName string }

// Run cleans the tenants, and then the infra cluster. The reports and Leases go last, since they hold the
// list of tenants and the settings that a second run needs.
func Run(ctx context.Context, s *selection.Selection, options Options) (done Result, err error) {
	c := &cleaner{
		Selection: s,
		options:   options,
		infra:     &writer.Writer{Client: s.Infra, Target: kube.Infra, DryRun: options.DryRun},
		twins:     map[twinKey]*corev1.Service{},
	}
	if !options.DryRun {
		if err := c.awaitShutdown(ctx); err != nil {
			return done, err
		}
	}
	twins, err := c.listTwins(ctx)
	if err != nil {
		return done, err
	}

	// A Service shows its address for as long as its twin stays. Whether the twins go is known only once
	// every tenant has answered, so the addresses may need a second round.
	twinsSurelyGo := options.DeleteTwins && options.IgnoreUnreachable
	done.Services, _ = c.cleanTenants(ctx, twinsSurelyGo)
	twinsGo := options.DeleteTwins && c.complete()
	var failedSecondRound sets.Set[tenant.ID]
	if twinsGo && !twinsSurelyGo && !options.DryRun {
		_, failedSecondRound = c.cleanTenants(ctx, true)
	}
	done.Skipped = s.Skipped

	for _, twin := range twins {
		if twin.Labels[names.InstanceLabel] != s.Instance {
			continue
		}
		origin, _ := names.OriginOf(twin)
		if !twinsGo || failedSecondRound.Has(origin.InfraID) {
			done.TwinsKept++
			continue
		}
		if err := c.infra.Delete(ctx, twin); err != nil {
			return done, err
		}
		done.TwinsDeleted++
	}
	if !c.complete() {
		return done, nil
	}
	if done.Reports, err = c.deleteReports(ctx); err != nil {
		return done, err
	}
	done.Leases, err = c.deleteLeases(ctx)
	return done, err
}

// complete reports whether no tenant so far is left for a second run.
func (c *cleaner) complete() bool { return len(c.Skipped) == 0 || c.options.IgnoreUnreachable }

func (c *cleaner) awaitShutdown(ctx context.Context) error {
	var running []string
	stopped := func(context.Context) (bool, error) {
		fleet, unseen, err := c.ReadFleet(ctx)
		if err != nil {
			return false, err
		}
		if unseen != nil && !errors.Is(unseen, fleetclient.ErrNoReportCRD) {
			return false, unseen
		}
		running = nil
		for _, replica := range fleet.Replicas {
			running = append(running, replica.ID)
		}
		return len(running) == 0, nil
	}
	err := wait.PollUntilContextTimeout(ctx, selection.PollInterval, shutdownWait, true, stopped)
	if err != nil && len(running) > 0 {
		return fmt.Errorf("kvfleet still runs as %s, and would put everything back; scale its Deployment to 0 first",
			text.List(running, 5))
	}
	return err
}

// listTwins returns the twins in every namespace in which the installation has a tenant or a twin, and
// notes which Service each one belongs to.
func (c *cleaner) listTwins(ctx context.Context) ([]*corev1.Service, error) {
	namespaces := sets.New[string]()
	for _, id := range c.Own {
		namespaces.Insert(c.InfraIDOf(id).Namespace)
	}
	twins, err := c.ListHeld(ctx, sets.List(namespaces)...)
	for _, twin := range twins {
		if origin, isTwin := names.OriginOf(twin); isTwin {
			c.twins[twinKey{origin.InfraID.Namespace, names.FirstName(twin)}] = twin
		}
	}
	return twins, err
}

func (c *cleaner) deleteReports(ctx context.Context) (deleted int, err error) {
	reports, err := c.ListReports(ctx)
	if errors.Is(err, fleetclient.ErrNoReportCRD) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	for i, report := range reports {
		if err := c.infra.Delete(ctx, report); err != nil {
			return i, err
		}
	}
	return len(reports), nil
}

func (c *cleaner) deleteLeases(ctx context.Context) (deleted int, err error) {
	marked := client.MatchingLabels{names.InstanceLabel: c.Instance}
	withSettings := client.MatchingFields{"metadata.name": settings.LeaseName(c.Instance)}
	var all []coordinationv1.Lease
	for _, which := range []client.ListOption{marked, withSettings} {
		var list coordinationv1.LeaseList
		if err := c.Infra.List(ctx, &list, client.InNamespace(c.LeaseNamespace), which); err != nil {
			return 0, fmt.Errorf("list the Leases: %w", err)
		}
		all = append(all, list.Items...)
	}
	for i := range all {
		if err := c.infra.Delete(ctx, &all[i]); err != nil {
			return i, err
		}
	}
	return len(all), nil
}
