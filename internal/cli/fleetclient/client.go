// Package fleetclient is how the commands read a running installation: its Leases, its tenants and the
// infra cluster. It fills the controller's own caches, for the few namespaces that a question is about.
package fleetclient

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/leases"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/text"
)

// usualNamespace is where the shipped manifests put kvfleet.
const usualNamespace = "kvfleet-system"

// Options say which installation to read.
type Options struct {
	desired.Installation
	Config *policy.Settings
	// Namespace is that of the kubeconfig's context.
	Namespace string
	// LeaseNamespace is looked for, if empty.
	LeaseNamespace string
	// TenantConfig replaces the kubeconfig in the tenant's Secret, unless nil.
	TenantConfig *rest.Config
	// TenantTimeout bounds the wait for a tenant, so that time is left to answer without it.
	TenantTimeout time.Duration
}

// Client reaches the clusters of one installation.
type Client struct {
	Options
	Infra, Management client.WithWatch
	// Dynamic reads the infra cluster's kinds that the controller has no use for.
	Dynamic dynamic.Interface

	// Fleet and FleetUnseen are what ReadFleet returned when the command began.
	Fleet       *status.Fleet
	FleetUnseen error

	host string
	// date is that of the infra API server's last answer. A laptop's clock may be too far off to
	// tell whether a Lease has expired.
	date atomic.Pointer[time.Time]
}

// New takes nil for management if it is the infra cluster. It sends no request.
func New(infra, management *rest.Config, options Options) (c *Client, err error) {
	c = &Client{Options: options, host: infra.Host}
	infra = rest.CopyConfig(infra)
	infra.Wrap(c.noteDate)
	if c.Infra, err = kube.NewClient(infra); err != nil {
		return nil, fmt.Errorf("the infra cluster: %w", err)
	}
	if c.Dynamic, err = dynamic.NewForConfig(infra); err != nil {
		return nil, fmt.Errorf("the infra cluster: %w", err)
	}
	if c.Management = c.Infra; management != nil {
		if c.Management, err = kube.NewClient(management); err != nil {
			return nil, fmt.Errorf("the management cluster: %w", err)
		}
	}
	return c, nil
}

func (c *Client) noteDate(next http.RoundTripper) http.RoundTripper {
	return kube.RoundTripper(func(request *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		if err == nil {
			date, undated := http.ParseTime(response.Header.Get("Date"))
			if undated != nil {
				date = time.Now()
			}
			c.date.Store(new(date.UTC()))
		}
		return response, err
	})
}

// ErrNoFleet says that the installation has no Leases.
var ErrNoFleet = errors.New("no kvfleet found")

// ReadFleet reads the installation's Leases. If there are none or they are forbidden, the fleet is empty
// and unseen says why.
func (c *Client) ReadFleet(ctx context.Context) (fleet *status.Fleet, unseen, err error) {
	found, err := c.leases(ctx)
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, nil, fmt.Errorf("cannot read the infra cluster at %s: %w", c.host, err)
	}
	var own []coordinationv1.Lease
	var namespaces, others []string
	for _, lease := range found {
		if instance := lease.Labels[names.InstanceLabel]; instance == c.Instance {
			own, namespaces = append(own, lease), append(namespaces, lease.Namespace)
		} else {
			others = append(others, instance)
		}
	}
	fleet = status.NewFleet(own, *c.date.Load())
	switch namespaces = distinct(namespaces); {
	case err != nil:
		return fleet, fmt.Errorf("cannot read kvfleet's Leases; if you may in their namespace, name it with --lease-namespace: %w", err), nil
	case len(namespaces) > 1:
		return nil, nil, fmt.Errorf("the instance %s has Leases in the namespaces %s; choose one with --lease-namespace", c.Instance, text.List(namespaces, 5))
	case len(own) == 0 && len(others) > 0:
		return fleet, fmt.Errorf("%w with --instance=%s, but there is: %s", ErrNoFleet, c.Instance, text.List(distinct(others), 5)), nil
	case len(own) == 0 && c.LeaseNamespace != "":
		return fleet, fmt.Errorf("%w in the namespace %s of the cluster at %s; check --lease-namespace and --context", ErrNoFleet, c.LeaseNamespace, c.host), nil
	case len(own) == 0:
		return fleet, fmt.Errorf("%w in the cluster at %s: it has never run there, or only with --dry-run; check --context", ErrNoFleet, c.host), nil
	}
	c.LeaseNamespace = namespaces[0]
	fleet.Instance, fleet.LeaseNamespace = c.Instance, c.LeaseNamespace
	return fleet, nil, nil
}

// leases tries the likely namespaces for a user who may not list all. Cause none there proves
// nothing, so the first refusal stands.
func (c *Client) leases(ctx context.Context) ([]coordinationv1.Lease, error) {
	list := func(namespace string) ([]coordinationv1.Lease, error) {
		var page coordinationv1.LeaseList
		err := c.Infra.List(ctx, &page, client.InNamespace(namespace), client.HasLabels{leases.RoleLabel})
		return page.Items, err
	}
	found, err := list(c.LeaseNamespace)
	if apierrors.IsForbidden(err) && c.LeaseNamespace == "" {
		for _, namespace := range []string{usualNamespace, c.Namespace} {
			if found, err := list(namespace); err == nil && len(found) > 0 {
				return found, nil
			}
		}
	}
	return found, err
}

func distinct(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }
