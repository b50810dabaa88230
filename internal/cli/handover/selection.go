package handover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// parallelism bounds how many tenants are worked on at once.
const parallelism = 8

// maxTenantWait keeps one tenant that hangs from using up the time of a whole fleet.
const maxTenantWait = 20 * time.Second

// Selection is the tenants that a command is about.
type Selection struct {
	*fleetclient.Client
	// Logf is told of each step as it is taken.
	Logf func(format string, args ...any)
	// Skipped are the tenants that were asked for and are left as they are.
	Skipped []Skipped

	tenants fleetclient.Tenants
	// known also has the tenants' neighbours.
	known fleetclient.Tenants
}

// Skipped is a tenant that a command left out. Scripts read its JSON, so fields may be added but not changed.
type Skipped struct {
	Tenant string `json:"tenant"`
	Why    string `json:"why"`
}

// Select finds tenants. An ID with no name stands for all of its namespace, and no ID for the fleet.
func Select(ctx context.Context, c *fleetclient.Client, ids []tenant.ID, logf func(string, ...any)) (s *Selection, err error) {
	s = &Selection{Client: c, Logf: logf, Skipped: []Skipped{}}
	if len(ids) == 0 {
		err = s.selectFleet(ctx)
	} else {
		err = s.selectNamed(ctx, ids)
	}
	if len(s.tenants) > 1 {
		c.TenantTimeout = min(c.TenantTimeout, maxTenantWait)
	}
	return s, err
}

func (s *Selection) selectNamed(ctx context.Context, ids []tenant.ID) (err error) {
	if s.known, err = s.Tenants(ctx, ids...); err != nil {
		return err
	}
	for _, id := range expand(ids, s.known) {
		t, err := s.known.Find(id)
		if err != nil {
			return err
		}
		if !s.includes(t.InfraID) {
			s.tenants = append(s.tenants, t)
		}
	}
	if len(s.tenants) == 0 {
		return fmt.Errorf("no Cluster or Secret announces a tenant in the namespace %s", ids[0].Namespace)
	}
	return nil
}

// selectFleet takes the tenants that the controller reports, since the other Clusters may be another
// installation's. Only before the controller has ever run does it take them all.
func (s *Selection) selectFleet(ctx context.Context) (err error) {
	if err := unreadable(s.FleetUnseen); err != nil {
		return err
	}
	reported := s.Fleet.IDs()
	if s.known, err = s.Tenants(ctx); apierrors.IsForbidden(err) && len(reported) > 0 {
		s.known, err = s.Tenants(ctx, reported...)
	}
	if err != nil {
		return err
	}
	if len(s.Fleet.Replicas) > 0 && s.Fleet.AnyShardTroubled() {
		s.Logf("Some shards have no current report, so tenants that came since their last one are left out.")
	}
	for _, t := range s.known {
		switch {
		case s.FleetUnseen == nil && !slices.Contains(reported, t.ID):
		case t.Invalid != "":
			s.skip(t, "it cannot be served: "+t.Invalid)
		default:
			s.tenants = append(s.tenants, t)
		}
	}
	s.skipUnfound()
	return nil
}

// unreadable lets having no Leases pass, since kvfleet then does not run. Forbidden ones prove nothing.
func unreadable(unseen error) error {
	if errors.Is(unseen, fleetclient.ErrNoFleet) {
		return nil
	}
	return unseen
}

// skipUnfound names the tenants that the controller finds and this command does not, or the others
// would pass for the whole fleet.
func (s *Selection) skipUnfound() {
	seen := map[string]bool{}
	for _, t := range s.known {
		seen[t.ID.String()] = true
	}
	for _, row := range s.Fleet.Tenants {
		if row.State != status.Departed && !seen[row.ID] {
			seen[row.ID] = true
			s.Skipped = append(s.Skipped, Skipped{Tenant: row.ID, Why: "it is reported, but its Cluster or Secret is not found; does the controller run with --management-kubeconfig?"})
		}
	}
}

// RequireFleet fails if the selection is of every Cluster for want of the installation's Leases. A
// misspelt --instance must not make a command write to other installations' tenants.
func (s *Selection) RequireFleet() error { return s.FleetUnseen }

func (s *Selection) skip(t *fleetclient.Tenant, why string) {
	s.Skipped = append(s.Skipped, Skipped{Tenant: t.ID.String(), Why: why})
}

// each calls work for every item, a few at a time, and returns the errors in the items' order.
func each[T any](items []T, work func(index int, item T) error) []error {
	errs := make([]error, len(items))
	var group errgroup.Group
	group.SetLimit(parallelism)
	for i, item := range items {
		group.Go(func() error {
			errs[i] = work(i, item)
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	return errs
}

// firstOf returns the first error, and counts the others.
func firstOf(errs []error) error {
	switch errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil }); len(errs) {
	case 0:
		return nil
	case 1:
		return errs[0]
	default:
		return fmt.Errorf("%w (and %d more failed)", errs[0], len(errs)-1)
	}
}

// expand replaces each ID with no name by the tenants of its namespace.
func expand(ids []tenant.ID, found fleetclient.Tenants) (named []tenant.ID) {
	for _, id := range ids {
		if id.Name != "" {
			named = append(named, id)
			continue
		}
		for _, t := range found {
			if t.ID.Namespace == id.Namespace {
				named = append(named, t.ID)
			}
		}
	}
	return named
}

func (s *Selection) includes(infraID tenant.ID) bool {
	return slices.ContainsFunc(s.tenants, func(l *fleetclient.Tenant) bool { return l.InfraID == infraID })
}
