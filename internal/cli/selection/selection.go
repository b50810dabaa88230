// Package selection finds the tenants that plan, takeover, handback and cleanup are about.
package selection

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const (
	// PollInterval is how often a command looks whether the controller has reacted.
	PollInterval = 250 * time.Millisecond
	// ReportDelay is ample time for a replica to see an annotation and report what follows from it.
	ReportDelay = 6 * time.Second
	// maxTenantWait keeps one tenant that hangs from using up the time of a whole fleet.
	maxTenantWait = 20 * time.Second
)

// Selection is the tenants that a command is about.
type Selection struct {
	*fleetclient.Client
	// Logf prints each step as it is taken.
	Logf func(format string, args ...any)
	// Selected are the tenants to work on. Known also has their neighbours.
	Selected, Known fleetclient.Tenants
	// Own are the installation's tenants, departed ones too. It is set only if the whole fleet is selected.
	Own []tenant.ID
	// Skipped are the tenants that were asked for and are left as they are.
	Skipped []Skipped
}

// Skipped is a tenant that a command left out. Scripts read its JSON, so fields may be added but not changed.
type Skipped struct {
	Tenant string `json:"tenant"`
	Why    string `json:"why"`
}

// New finds tenants. An ID with no name stands for all of its namespace, and no ID for the whole fleet.
func New(ctx context.Context, c *fleetclient.Client, ids []tenant.ID, logf func(string, ...any)) (*Selection, error) {
	s := &Selection{Client: c, Logf: logf, Skipped: []Skipped{}}
	var err error
	if len(ids) == 0 {
		err = s.selectFleet(ctx)
	} else {
		err = s.selectNamed(ctx, ids)
	}
	if len(s.Selected) > 1 {
		c.TenantTimeout = min(c.TenantTimeout, maxTenantWait)
	}
	return s, err
}

func (s *Selection) selectNamed(ctx context.Context, ids []tenant.ID) (err error) {
	if s.Known, err = s.Tenants(ctx, ids...); err != nil {
		return err
	}
	for _, id := range expand(ids, s.Known) {
		t, err := s.Known.Find(id)
		if err != nil {
			return err
		}
		if !s.Includes(t.InfraID) {
			s.Selected = append(s.Selected, t)
		}
	}
	if len(s.Selected) == 0 {
		return fmt.Errorf("no Cluster or Secret announces a tenant in the namespace %s", ids[0].Namespace)
	}
	return nil
}

// expand replaces each ID that has no name by the tenants of its namespace.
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

// selectFleet takes the installation's own tenants, since the other Clusters may be another
// installation's. Only before the controller has ever run does it take them all.
func (s *Selection) selectFleet(ctx context.Context) error {
	neverRan := errors.Is(s.FleetUnseen, fleetclient.ErrNoFleet)
	var err error
	if !neverRan {
		if s.Own, err = s.ownTenants(ctx); err != nil {
			return err
		}
	}
	s.Known, err = s.Tenants(ctx)
	if apierrors.IsForbidden(err) && len(s.Own) > 0 {
		s.Known, err = s.Tenants(ctx, s.Own...)
	}
	if err != nil {
		return err
	}
	for _, t := range s.Known {
		if !neverRan && !slices.Contains(s.Own, t.ID) {
			continue
		}
		if t.Invalid != "" {
			s.Skip(t, "it cannot be served: "+t.Invalid)
		} else {
			s.Selected = append(s.Selected, t)
		}
	}
	s.skipUnfound()
	return nil
}

// ownTenants returns the tenants that have a report, or a twin with the installation's mark.
func (s *Selection) ownTenants(ctx context.Context) ([]tenant.ID, error) {
	noCRD := errors.Is(s.FleetUnseen, fleetclient.ErrNoReportCRD)
	switch {
	case noCRD:
		s.Logf("Tenants that have no twin of kvfleet's are left out: %v.", s.FleetUnseen)
	case s.FleetUnseen != nil:
		return nil, s.FleetUnseen
	case len(s.Fleet.Replicas) > 0 && s.Fleet.AnyShardTroubled():
		s.Logf("Some shards have no current report, so tenants that came since their last one are left out.")
	}
	ids := s.Fleet.IDs()
	twins, err := s.MarkedTwins(ctx)
	if apierrors.IsForbidden(err) && !noCRD {
		return ids, nil
	}
	for _, twin := range twins {
		if id, err := names.TenantOf(twin); err == nil {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// skipUnfound names the tenants that the controller finds and this command does not. Otherwise the rest
// would look like the whole fleet.
func (s *Selection) skipUnfound() {
	const why = "it is reported, but its Cluster or Secret is not found; " +
		"does the controller run with --management-kubeconfig?"
	found := map[string]bool{}
	for _, t := range s.Known {
		found[t.ID.String()] = true
	}
	for _, reported := range s.Fleet.Tenants {
		if reported.State != status.Departed && !found[reported.ID] {
			s.Skipped = append(s.Skipped, Skipped{Tenant: reported.ID, Why: why})
		}
	}
}

// RequireFleet fails if the installation has no Leases, so that the selection has every Cluster.
// A misspelt --instance must not make a command write to other installations' tenants.
func (s *Selection) RequireFleet() error {
	if errors.Is(s.FleetUnseen, fleetclient.ErrNoReportCRD) {
		return nil
	}
	return s.FleetUnseen
}

// Skip records that a tenant is left out. It stays in Selected.
func (s *Selection) Skip(t *fleetclient.Tenant, why string) {
	s.Skipped = append(s.Skipped, Skipped{Tenant: t.ID.String(), Why: why})
}

// Includes reports whether the tenant with this infra ID is selected.
func (s *Selection) Includes(infraID tenant.ID) bool {
	return slices.ContainsFunc(s.Selected, func(t *fleetclient.Tenant) bool { return t.InfraID == infraID })
}

// SetTakeover sets the takeover annotation on the Cluster or Secret of each selected tenant.
func (s *Selection) SetTakeover(ctx context.Context, value string) error {
	for _, t := range s.Selected {
		if t.Takeover == value {
			continue
		}
		ref := t.Object
		object := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name}}
		object.SetGroupVersionKind(ref.GroupVersionKind())
		patch := client.MergeFrom(object.DeepCopy())
		object.Annotations = map[string]string{names.TakeoverAnnotation: value}
		if err := s.Management.Patch(ctx, object, patch); err != nil {
			return fmt.Errorf("annotate the %s %s/%s: %w", ref.Kind, ref.Namespace, ref.Name, err)
		}
		s.Logf("Annotated the %s %s/%s with %s=%s", ref.Kind, ref.Namespace, ref.Name, names.TakeoverAnnotation, value)
	}
	return nil
}
