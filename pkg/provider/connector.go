package provider

import (
	"context"
	"errors"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
)

// Connector makes the connections to one tenant, and decides when they are engaged.
type Connector interface {
	// Connect returns once the cluster's cache has synced, because the manager engages all clusters under
	// one lock. The connection must end with ctx. A failure is retried with back-off.
	Connect(ctx context.Context, config *rest.Config) (Connection, error)
	// Admit is told the tenant's Status whenever that may have changed, and says whether its connection,
	// if it has one, is to be engaged. Unless recheck is zero, Admit is called again at that time.
	Admit(status Status) (engage bool, recheck time.Time)
}

// Connection is a cluster whose connection can end.
type Connection interface {
	cluster.Cluster
	// Context ends when the connection does, and its cause says why.
	Context() context.Context
}

// Control lets a Connector ask the Provider to act. Its methods never block.
type Control interface {
	// Wake has Admit called again.
	Wake()
	// Reconnect has Connect called again. The present connection stays until the new one has synced.
	Reconnect()
}

// Status is the state of the Provider's connection to a tenant.
type Status struct {
	// Entry is the tenant as the Directory has it now.
	Entry *DiscoveredTenant
	// Connection is nil while the tenant is not connected.
	Connection Connection
	// KubeconfigError says why the Secret's present kubeconfig is not tried. It wraps ErrKubeconfigRefused
	// if the Secret could be read.
	KubeconfigError error
	// ConnectError says why the newest kubeconfig that was accepted has no connection. With either
	// error, Connection may still be there, from an earlier kubeconfig.
	ConnectError error
}

// ErrKubeconfigRefused marks a kubeconfig that is malformed or sets a field that is not allowed.
var ErrKubeconfigRefused = errors.New("the kubeconfig is refused")

// refusedKubeconfigError matches ErrKubeconfigRefused, and has the message of its cause.
type refusedKubeconfigError struct{ error }

func (refusedKubeconfigError) Is(target error) bool { return target == ErrKubeconfigRefused }
