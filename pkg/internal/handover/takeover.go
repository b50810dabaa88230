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

	"github.com/kvfleet/kvfleet/pkg/internal/fleetclient"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/status"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const (
	pollInterval = 250 * time.Millisecond
	// reportDelay is ample time for a replica to see an annotation and publish what follows from it.
	reportDelay = 6 * time.Second
)

// Move is a change of controller for some tenants.
type Move struct {
	*fleetclient.Client
	// Logf is told of each step as it is taken.
	Logf    func(format string, args ...any)
	tenants []*fleetclient.Tenant
}

// NewMove finds the tenants. An ID with no name stands for all of its namespace.
func NewMove(ctx context.Context, c *fleetclient.Client, ids []tenant.ID) (*Move, error) {
	fleet, _, err := c.FleetIfAny(ctx)
	if err != nil {
		return nil, err
	}
	found, err := c.Tenants(ctx, fleet, ids...)
	if err != nil {
		return nil, err
	}
	m := &Move{Client: c}
	for _, id := range expand(ids, found) {
		t, err := found.Find(id)
		if err != nil {
			return nil, err
		}
		if !m.includes(t.InfraID) {
			m.tenants = append(m.tenants, t)
		}
	}
	if len(m.tenants) == 0 {
		return nil, fmt.Errorf("no Cluster or Secret announces a tenant in the namespace %s", ids[0].Namespace)
	}
	return m, nil
}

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

func (m *Move) includes(infraID tenant.ID) bool {
	return slices.ContainsFunc(m.tenants, func(l *fleetclient.Tenant) bool { return l.InfraID == infraID })
}

// annotate writes to the Cluster or Secret that announces each tenant.
func (m *Move) annotate(ctx context.Context, value string) error {
	for _, t := range m.tenants {
		if t.Takeover == value {
			continue
		}
		ref := t.Object
		object := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name}}
		object.SetGroupVersionKind(ref.GroupVersionKind())
		patch := client.MergeFrom(object.DeepCopy())
		object.Annotations = map[string]string{names.TakeoverAnnotation: value}
		if err := m.Management.Patch(ctx, object, patch); err != nil {
			return fmt.Errorf("annotate the %s %s/%s: %w", ref.Kind, ref.Namespace, ref.Name, err)
		}
		m.Logf("Annotated the %s %s/%s with %s=%s", ref.Kind, ref.Namespace, ref.Name, names.TakeoverAnnotation, value)
	}
	return nil
}

// Progress is how far the takeover of a tenant has come. Scripts read its JSON, so fields may be
// added but not changed.
type Progress struct {
	Tenant string       `json:"tenant"`
	Served bool         `json:"served"`
	Reason names.Reason `json:"reason,omitempty"`
	// Awaited says what keeps kvfleet from serving it.
	Awaited string `json:"awaited,omitempty"`
}

// TakeOver opts the tenants in, and returns once the controller has answered. With untilServed it
// goes on until all are served or ctx ends. The answer comes from the reports, and so needs no tenant.
func (m *Move) TakeOver(ctx context.Context, untilServed bool) (progress []Progress, err error) {
	if err := m.annotate(ctx, names.OptIn); err != nil {
		return nil, err
	}
	annotated := time.Now()
	err = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		fleet, unseen, err := m.FleetIfAny(ctx)
		if err != nil {
			return false, err
		}
		progress = nil
		done := true
		for _, t := range m.tenants {
			now, answered := progressOf(t.ID, fleet.Tenant(t.ID), unseen)
			progress = append(progress, now)
			done = done && (now.Served || !untilServed && (answered || time.Since(annotated) > reportDelay))
		}
		return done, nil
	})
	if ctx.Err() != nil && progress != nil {
		err = nil // the progress says what was still awaited
	}
	return progress, err
}

// progressOf also reports whether the row already reflects the opt-in, or never will.
func progressOf(id tenant.ID, row *status.ReportedTenant, unseen error) (s Progress, answered bool) {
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
