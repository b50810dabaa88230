package settings

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/kvfleet/kvfleet/internal/writer"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

const (
	// heartbeat is how often settings that have not changed are published again.
	heartbeat  = time.Minute
	retryPause = 5 * time.Second
)

// Publish keeps the Lease and the status of each TenantPolicy current until ctx ends. One replica
// at a time runs it, once it is Synced.
func (s *Source) Publish(ctx context.Context) {
	var published, judged *state
	var renewed time.Time
	go repeat(ctx, "Cannot write the status of a TenantPolicy", func(ctx context.Context) error {
		now := s.state.Load()
		if now == judged {
			return nil
		}
		var failed error
		for _, v := range now.verdicts {
			if err := s.writeStatus(ctx, v); err != nil {
				if failed = fmt.Errorf("%s: %w", v.Source(), err); ctx.Err() != nil || apierrors.IsForbidden(err) {
					break
				}
			}
		}
		if failed == nil {
			judged = now
		}
		return failed
	})
	repeat(ctx, "Cannot publish the settings", func(ctx context.Context) error {
		now := s.state.Load()
		if time.Since(renewed) < heartbeat && now.settings == published.settings && slices.Equal(now.problems, published.problems) {
			return nil
		}
		err := s.writeLease(ctx, now)
		if err == nil {
			published, renewed = now, time.Now()
		}
		return err
	})
}

// repeat calls step until ctx ends, and logs the first of a run of failures.
func repeat(ctx context.Context, failure string, step func(context.Context) error) {
	for failing := false; ; {
		limited, cancel := context.WithTimeout(ctx, requestTimeout)
		err, pause := step(limited), period
		cancel()
		if err != nil && !failing && ctx.Err() == nil {
			logr.FromContextOrDiscard(ctx).Error(err, failure)
		}
		if failing = err != nil; failing {
			pause = retryPause
		}
		if kube.Sleep(ctx, pause) != nil {
			return
		}
	}
}

func (s *Source) writeLease(ctx context.Context, now *state) error {
	encoded, err := Published{Settings: now.settings, Flags: s.Flags, TenantPolicies: len(now.settings.Objects), Problems: now.problems}.encode()
	if err != nil {
		return err
	}
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: s.LeaseNamespace, Name: LeaseName(s.Instance)}}
	_, err = controllerutil.CreateOrUpdate(ctx, s.Client, lease, func() error {
		metav1.SetMetaDataLabel(&lease.ObjectMeta, SettingsKey, s.Instance)
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, SettingsKey, encoded)
		lease.Spec.HolderIdentity, lease.Spec.RenewTime = &s.Replica, new(metav1.NowMicro())
		return nil
	})
	return err
}

// +kubebuilder:rbac:groups=kvfleet.io,namespace=kvfleet-system,resources=tenantpolicies/status,verbs=patch

// writeStatus sends a JSON patch, since a merge patch cannot store the nulls in an accepted spec.
func (s *Source) writeStatus(ctx context.Context, v verdict) error {
	status := v1alpha1.TenantPolicyStatus{Conditions: slices.Clone(v.status.Conditions)}
	if v.inForce != nil {
		status.AcceptedSpec, status.AcceptedGeneration = &v.inForce.Spec, v.inForce.Generation
	}
	stored := status.AcceptedGeneration == v.status.AcceptedGeneration && (status.AcceptedSpec == nil) == (v.status.AcceptedSpec == nil)
	if !meta.SetStatusCondition(&status.Conditions, v.condition) && stored {
		return nil
	}
	encoded, err := json.Marshal(status)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `[{"op": "replace", "path": "/metadata/resourceVersion", "value": %q}, {"op": "add", "path": "/status", "value": %s}]`, v.version, encoded)
	target := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: s.LeaseNamespace, Name: v.Name}}
	target.SetGroupVersionKind(kube.TenantPolicyKind)
	writer := writer.Writer{Client: s.Client, Target: kube.Infra}
	if err := writer.PatchStatus(ctx, target, client.RawPatch(types.JSONPatchType, patch)); !kube.Raced(err) {
		return err
	}
	return nil // the watch brings the newer object
}
