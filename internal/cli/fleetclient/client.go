// Package fleetclient is how the commands read a running installation: its Leases, reports and tenants, and
// the infra cluster. It fills the controller's own caches, for the few namespaces that a question is about.
package fleetclient

import (
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Options say which installation to read.
type Options struct {
	desired.Installation
	Config *policy.Settings
	// Namespace is that of the kubeconfig's context.
	Namespace string
	// Named are the tenants on the command line. One with no name stands for the namespace of -n.
	Named []tenant.ID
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
	Fleet       *fleetstatus.Fleet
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
	c.Management = c.Infra
	if management != nil {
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

func distinct(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }
