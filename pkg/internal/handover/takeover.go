package handover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/infra"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/overview"
	"github.com/kvfleet/kvfleet/pkg/internal/status"
	"github.com/kvfleet/kvfleet/pkg/internal/survey"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const (
	pollInterval = 250 * time.Millisecond
	// reportDelay is ample time for a replica to see an annotation and publish what follows from it.
	reportDelay = 6 * time.Second
)

// Move is a change of controller for some tenants.
type Move struct {
	*survey.Site
	// Progress is told of each step as it is taken.
	Progress  func(format string, args ...any)
	directory *infra.Directory
	tenants   []*infra.Listing
}

// NewMove finds the tenants. An ID with no name stands for all of its namespace.
func NewMove(ctx context.Context, site *survey.Site, ids []tenant.ID) (*Move, error) {
	fleet, _, err := site.FleetIfAny(ctx)
	if err != nil {
		return nil, err
	}
	m := &Move{Site: site}
	if m.directory, err = site.Directory(ctx, fleet, ids...); err != nil {
		return nil, err
	}
	for _, id := range m.expand(ids) {
		listing, err := survey.Find(m.directory, id)
		if err != nil {
			return nil, err
		}
		if !m.includes(listing.InfraID) {
			m.tenants = append(m.tenants, listing)
		}
	}
	if len(m.tenants) == 0 {
		return nil, fmt.Errorf("no Cluster or Secret announces a tenant in the namespace %s", ids[0].Namespace)
	}
	return m, nil
}

func (m *Move) expand(ids []tenant.ID) (named []tenant.ID) {
	for _, id := range ids {
		if id.Name != "" {
			named = append(named, id)
			continue
		}
		for _, listing := range m.directory.All() {
			if listing.ID.Namespace == id.Namespace {
				named = append(named, listing.ID)
			}
		}
	}
	return named
}

func (m *Move) includes(infraID tenant.ID) bool {
	return slices.ContainsFunc(m.tenants, func(l *infra.Listing) bool { return l.InfraID == infraID })
}

// annotate writes to the Cluster or Secret that announces each tenant.
func (m *Move) annotate(ctx context.Context, value string) error {
	for _, listing := range m.tenants {
		if listing.Takeover == value {
			continue
		}
		ref := listing.Object
		object := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name}}
		object.SetGroupVersionKind(ref.GroupVersionKind())
		patch := client.MergeFrom(object.DeepCopy())
		object.Annotations = map[string]string{names.TakeoverAnnotation: value}
		if err := m.Management.Patch(ctx, object, patch); err != nil {
			return fmt.Errorf("annotate the %s %s/%s: %w", ref.Kind, ref.Namespace, ref.Name, err)
		}
		m.Progress("Annotated the %s %s/%s with %s=%s", ref.Kind, ref.Namespace, ref.Name, names.TakeoverAnnotation, value)
	}
	return nil
}

// Standing is how far the takeover of a tenant has come. Scripts read its JSON, so fields may be
// added but not changed.
type Standing struct {
	Tenant string       `json:"tenant"`
	Served bool         `json:"served"`
	Reason names.Reason `json:"reason,omitempty"`
	// Awaited says what keeps kvfleet from serving it.
	Awaited string `json:"awaited,omitempty"`
}

// TakeOver opts the tenants in, and returns once the controller has answered. With untilServed it
// goes on until all are served or ctx ends. The answer comes from the reports, and so needs no tenant.
func (m *Move) TakeOver(ctx context.Context, untilServed bool) (standings []Standing, err error) {
	if err := m.annotate(ctx, names.OptIn); err != nil {
		return nil, err
	}
	annotated := time.Now()
	err = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		fleet, unseen, err := m.FleetIfAny(ctx)
		if err != nil {
			return false, err
		}
		standings = nil
		done := true
		for _, listing := range m.tenants {
			now, answered := standingOf(listing.ID, fleet.Tenant(listing.ID), unseen)
			standings = append(standings, now)
			done = done && (now.Served || !untilServed && (answered || time.Since(annotated) > reportDelay))
		}
		return done, nil
	})
	if ctx.Err() != nil && standings != nil {
		err = nil // the standings say what was still awaited
	}
	return standings, err
}

// standingOf also reports whether there is no point in waiting for the controller to see the opt-in.
func standingOf(id tenant.ID, row *overview.Tenant, unseen error) (s Standing, answered bool) {
	s.Tenant = id.String()
	switch {
	case unseen != nil:
		s.Awaited = unseen.Error()
		return s, true
	case row == nil:
		s.Awaited = "no replica has reported it; check the controller's --namespaces and --cluster-selector"
	case row.Stale:
		s.Awaited = fmt.Sprintf("no live replica reports on its shard %d", row.Shard)
	case row.State == status.HandedBack, row.Reason == names.NotOptedIn:
		s.Awaited = "the controller has not seen the annotation"
	case row.State == status.Engaged:
		s.Served = true
		return s, true
	default:
		s.Reason, s.Awaited = row.Reason, cmp.Or(row.Message, "its state is "+string(row.State))
		return s, row.State != status.Connecting
	}
	return s, false
}
