package handover

import (
	"cmp"
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const (
	pollInterval = 250 * time.Millisecond
	// reportDelay is ample time for a replica to see an annotation and publish what follows from it.
	reportDelay = 6 * time.Second
)

// annotate writes to the Cluster or Secret that announces each tenant.
func (s *Selection) annotate(ctx context.Context, value string) error {
	for _, t := range s.tenants {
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
func (s *Selection) TakeOver(ctx context.Context, untilServed bool) (progress []Progress, err error) {
	if err := s.annotate(ctx, names.OptIn); err != nil {
		return nil, err
	}
	annotated := time.Now()
	err = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		fleet, unseen, err := s.ReadFleet(ctx)
		if err != nil {
			return false, err
		}
		progress = []Progress{}
		done := true
		for _, t := range s.tenants {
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
func progressOf(id tenant.ID, row *fleetstatus.Tenant, unseen error) (s Progress, answered bool) {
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
