package leases

import (
	"context"
	"net"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"

	"github.com/kvfleet/kvfleet/internal/kube"
)

// RequestTimeout is short enough that a renewal can be tried twice before its holder must stop writing.
const RequestTimeout = 4 * time.Second

// +kubebuilder:rbac:groups=coordination.k8s.io,namespace=kvfleet-system,resources=leases,verbs=get;list;create;update;delete

// NewClient returns a client with a connection of its own, so that Leases never queue behind other requests.
func NewClient(config *rest.Config) (*coordinationclient.CoordinationV1Client, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Dial = -1, (&net.Dialer{Timeout: RequestTimeout}).DialContext
	config.Wrap(kube.Fence)
	return coordinationclient.NewForConfig(config)
}

// Put creates or overwrites a Lease that has only one writer. last is what Put returned before, or nil.
func Put(
	ctx context.Context, leases coordinationclient.LeaseInterface, lease, last *coordinationv1.Lease,
) (*coordinationv1.Lease, error) {
	if last != nil {
		lease.ResourceVersion = last.ResourceVersion
		if written, err := leases.Update(ctx, lease, metav1.UpdateOptions{}); !kube.Raced(err) {
			return written, err
		}
	}
	current, err := leases.Get(ctx, lease.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		lease.ResourceVersion = ""
		return leases.Create(ctx, lease, metav1.CreateOptions{})
	}
	if err != nil {
		return nil, err
	}
	lease.ResourceVersion = current.ResourceVersion
	return leases.Update(ctx, lease, metav1.UpdateOptions{})
}
