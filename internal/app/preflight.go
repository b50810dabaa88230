package app

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/kube"
)

const preflightTimeout = 10 * time.Second

// preflight turns the usual mistakes of a set-up into one line, before anything is started.
func preflight(ctx context.Context, o Options, infra, management client.Client) error {
	namespace, managementName := metav1.NamespaceAll, "the infra cluster at "+o.Infra.Host
	if len(o.Namespaces) > 0 {
		namespace = o.Namespaces[0]
	}
	if o.Management != nil {
		managementName = "the management cluster at " + o.Management.Host
	}
	for _, kind := range []schema.GroupVersionKind{kube.VMIKind, kube.VMKind} {
		if err := canList(ctx, infra, kind, namespace); apierrors.IsNotFound(err) {
			return fmt.Errorf("the infra cluster at %s does not serve %s: is KubeVirt installed?",
				o.Infra.Host, kind.GroupKind())
		} else if err != nil {
			return fmt.Errorf("cannot read the infra cluster at %s: %w", o.Infra.Host, err)
		}
	}
	if err := canList(ctx, management, kube.SecretKind, namespace); err != nil {
		return fmt.Errorf("cannot read %s: %w", managementName, err)
	}
	if o.DryRun {
		return nil
	}
	if err := canList(ctx, infra, coordinationv1.SchemeGroupVersion.WithKind("Lease"), o.LeaseNamespace); err != nil {
		return fmt.Errorf("--lease-namespace %s: %w", o.LeaseNamespace, err)
	}
	return nil
}

func canList(ctx context.Context, c client.Client, kind schema.GroupVersionKind, namespace string) error {
	ctx, cancel := context.WithTimeout(ctx, preflightTimeout)
	defer cancel()
	mayPass := func(err error) bool {
		refused := apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)
		return ctx.Err() == nil && !refused
	}
	var last error
	_ = retry.OnError(wait.Backoff{Steps: 4, Duration: 100 * time.Millisecond, Factor: 2}, mayPass, func() error {
		last = c.List(ctx, kube.MetadataList(kind), client.InNamespace(namespace), client.Limit(1))
		return last // kept apart, since OnError returns nil for a deadline
	})
	if apierrors.IsTooManyRequests(last) { // a busy server is no mistake, and the watches wait for it
		return nil
	}
	return last
}
