package fleetclient

import (
	"context"
	"errors"
	"fmt"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/leases"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/report"
	"github.com/kvfleet/kvfleet/internal/settings"
	"github.com/kvfleet/kvfleet/internal/text"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

// usualNamespace is where the shipped manifests put kvfleet.
const usualNamespace = "kvfleet-system"

// ErrNoFleet says that the installation has no Leases.
var ErrNoFleet = errors.New("no kvfleet found")

// ErrNoReportCRD says that the infra cluster does not serve TenantReports.
var ErrNoReportCRD = errors.New("the CRD tenantreports.kvfleet.io is not installed, so kvfleet cannot report on " +
	"its tenants; upgrade the chart, or run `kubectl apply -k config/crd` in kvfleet's source")

// ReadFleet reads the installation's Leases and TenantReports. If either are missing or forbidden, the
// fleet has no tenants and unseen says why. err is for any other failure.
func (c *Client) ReadFleet(ctx context.Context) (fleet *fleetstatus.Fleet, unseen, err error) {
	own, unseen, err := c.ownLeases(ctx)
	if err != nil {
		return nil, nil, err
	}
	now := *c.date.Load()
	if unseen != nil {
		return fleetstatus.New(nil, nil, now), unseen, nil
	}
	reports, err := c.ListReports(ctx)
	switch {
	case errors.Is(err, ErrNoReportCRD), apierrors.IsForbidden(err):
		unseen = err
	case err != nil:
		return nil, nil, err
	}
	fleet = fleetstatus.New(own, reports, now)
	if unseen != nil {
		fleet.Tenants = []fleetstatus.Tenant{} // the Leases name only some
	}
	fleet.Instance, fleet.LeaseNamespace = c.Instance, c.LeaseNamespace
	return fleet, unseen, nil
}

// ownLeases returns the installation's Leases, and sets LeaseNamespace to theirs.
func (c *Client) ownLeases(ctx context.Context) (own []coordinationv1.Lease, unseen, err error) {
	found, err := c.listLeases(ctx)
	if apierrors.IsForbidden(err) {
		const advice = "if you may in their namespace, name it with --lease-namespace"
		return nil, fmt.Errorf("cannot read kvfleet's Leases; %s: %w", advice, err), nil
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the infra cluster at %s: %w", c.host, err)
	}
	var namespaces, otherInstances []string
	for _, lease := range found {
		if instance := lease.Labels[names.InstanceLabel]; instance == c.Instance {
			own = append(own, lease)
			namespaces = append(namespaces, lease.Namespace)
		} else {
			otherInstances = append(otherInstances, instance)
		}
	}
	if len(own) == 0 {
		return nil, c.whyNoFleet(distinct(otherInstances)), nil
	}
	namespaces = distinct(namespaces)
	if len(namespaces) > 1 {
		return nil, nil, fmt.Errorf("the instance %s has Leases in the namespaces %s; "+
			"choose one with --lease-namespace", c.Instance, text.List(namespaces, 5))
	}
	c.LeaseNamespace = namespaces[0]
	return own, nil, nil
}

func (c *Client) whyNoFleet(otherInstances []string) error {
	switch {
	case len(otherInstances) > 0:
		return fmt.Errorf("%w with --instance=%s, but there is: %s", ErrNoFleet, c.Instance,
			text.List(otherInstances, 5))
	case c.LeaseNamespace != "":
		return fmt.Errorf("%w in the namespace %s of the cluster at %s; check --lease-namespace and --context",
			ErrNoFleet, c.LeaseNamespace, c.host)
	default:
		return fmt.Errorf("%w in the cluster at %s: it has been cleaned up, has never run there, "+
			"or runs with --dry-run; check --context",
			ErrNoFleet, c.host)
	}
}

// listLeases tries the likely namespaces for a user who may not list all. Finding none there proves
// nothing, so it then returns the first refusal.
func (c *Client) listLeases(ctx context.Context) ([]coordinationv1.Lease, error) {
	listIn := func(namespace string) ([]coordinationv1.Lease, error) {
		var list coordinationv1.LeaseList
		err := c.Infra.List(ctx, &list, client.InNamespace(namespace), client.HasLabels{leases.RoleLabel})
		return list.Items, err
	}
	found, err := listIn(c.LeaseNamespace)
	if apierrors.IsForbidden(err) && c.LeaseNamespace == "" {
		for _, namespace := range []string{usualNamespace, c.Namespace} {
			if found, err := listIn(namespace); err == nil && len(found) > 0 {
				return found, nil
			}
		}
	}
	return found, err
}

// ListReports lists the installation's TenantReports.
func (c *Client) ListReports(ctx context.Context) ([]*v1alpha1.TenantReport, error) {
	return listWhereAllowed(ctx, c, c.listReportsIn)
}

// listWhereAllowed lists in all namespaces. If the user may not, it tries the controller's --namespaces,
// and then those that the command line names.
func listWhereAllowed[T any](
	ctx context.Context, c *Client, list func(ctx context.Context, namespaces ...string) ([]T, error),
) ([]T, error) {
	found, err := list(ctx, metav1.NamespaceAll)
	if !apierrors.IsForbidden(err) {
		return found, err
	}
	var served, named []string
	inForce := c.Config
	// Settings that cannot be read only leave fewer namespaces to try.
	if published, _ := settings.Read(ctx, c.Infra, c.LeaseNamespace, c.Instance); published != nil {
		served, inForce = published.Flags.Namespaces, published.Settings
	}
	for _, id := range c.Named {
		named = append(named, infraIDOf(inForce, id).Namespace)
	}
	for _, namespaces := range [][]string{served, distinct(named)} {
		if len(namespaces) == 0 {
			continue
		}
		found, err = list(ctx, namespaces...)
		if !apierrors.IsForbidden(err) {
			return found, err
		}
	}
	if len(named) == 0 {
		return nil, fmt.Errorf("name a namespace with -n: %w", err)
	}
	return nil, err
}

func (c *Client) listReportsIn(ctx context.Context, namespaces ...string) (found []*v1alpha1.TenantReport, err error) {
	for _, namespace := range namespaces {
		list := kube.UnstructuredList(kube.TenantReportKind)
		marked := client.MatchingLabels{names.InstanceLabel: c.Instance}
		err := c.Infra.List(ctx, list, client.InNamespace(namespace), marked)
		if apierrors.IsNotFound(err) {
			return nil, ErrNoReportCRD
		}
		if err != nil {
			return nil, fmt.Errorf("list the TenantReports: %w", err)
		}
		for i := range list.Items {
			found = append(found, report.Decode(&list.Items[i]))
		}
	}
	return found, nil
}
