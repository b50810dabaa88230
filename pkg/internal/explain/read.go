package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/diff"
	"github.com/kvfleet/kvfleet/pkg/internal/fleetclient"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Services explains some of a tenant's Services, from as much as the user may read.
func Services(ctx context.Context, c *fleetclient.Client, id tenant.ID, keys ...client.ObjectKey) (explained []Explanation, err error) {
	r, err := c.Read(ctx, id)
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		view, err := viewOf(r, key)
		if err != nil {
			return nil, err
		}
		subject := Subject{
			View: view, Key: key, TenantSeen: r.Conn != nil, Unseen: slices.Clone(r.Unseen),
			Report: r.Fleet.Tenant(id), ReportsSeen: r.ReportsSeen,
			VMIs: r.Infra.VMIsIn(r.InfraID().Namespace), VMs: r.Infra.VMsIn(r.InfraID().Namespace),
		}
		if r.Conn == nil {
			subject.Unseen = append(subject.Unseen, fmt.Sprintf("the tenant's Service and pods (--tenant-kubeconfig gives another way in): %v", r.Unreached))
		} else {
			ctx, cancel := context.WithTimeout(ctx, c.TenantTimeout)
			if subject.PodSlices, err = r.Conn.ReadSlices(ctx, key); err != nil {
				subject.Unseen = append(subject.Unseen, fmt.Sprintf("the names of the pods: %v", err))
			}
			cancel()
		}
		explained = append(explained, Explain(subject))
	}
	return explained, nil
}

// viewOf goes by the tenant's Service, and failing that by the labels of the newest twin.
func viewOf(r *fleetclient.Reading, key client.ObjectKey) (desired.View, error) {
	why := fmt.Errorf("the Service %s has no load balancer in the infra namespace %s, and the tenant is out of reach: %w", key, r.InfraID().Namespace, r.Unreached)
	if r.Conn != nil {
		switch service := r.Conn.Services.Get(key); {
		case service == nil:
			why = fmt.Errorf("the tenant %s has no Service %s", r.ID, key)
		case service.Balancer == nil:
			why = fmt.Errorf("the Service %s is not of type LoadBalancer", key)
		case service.Deleting:
			why = fmt.Errorf("the Service %s is being deleted, and its load balancer is gone", key)
		case !service.InClass(r.Policy.Services.TenantClass):
			why = fmt.Errorf("the Service %s has the loadBalancerClass %s, which is not the policy's services.tenantClass", key, service.Balancer.Class)
		default:
			return r.ViewOf(service), nil
		}
	}
	twins := r.Infra.TwinsOf(r.InfraID(), key)
	if len(twins) == 0 {
		return desired.View{}, why
	}
	return r.View(slices.MaxFunc(twins, func(a, b *corev1.Service) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	}).Name), nil
}

// Address explains each Service whose twin has the address. Several may share one.
func Address(ctx context.Context, c *fleetclient.Client, namespace, address string) (explained []Explanation, err error) {
	twins, err := c.ListTwins(ctx, namespace)
	if apierrors.IsForbidden(err) && namespace == "" {
		return nil, fmt.Errorf("name the namespace to search with -n: %w", err)
	} else if err != nil {
		return nil, err
	}
	var ids []tenant.ID
	services := map[tenant.ID][]client.ObjectKey{}
	for i := range twins {
		if id, err := names.TenantOf(&twins[i]); err == nil && slices.Contains(diff.Addresses(twins[i].Status.LoadBalancer.Ingress), address) {
			if services[id] == nil {
				ids = append(ids, id)
			}
			origin, _ := names.OriginOf(&twins[i])
			services[id] = append(services[id], origin.Service)
		}
	}
	if len(ids) == 0 {
		return nil, fmt.Errorf("no tenant's load balancer has the address %s", address)
	}
	for _, id := range ids {
		more, err := Services(ctx, c, id, services[id]...)
		if err != nil {
			return nil, err
		}
		explained = append(explained, more...)
	}
	return explained, nil
}
