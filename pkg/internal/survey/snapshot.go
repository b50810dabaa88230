package survey

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/infra"
	"github.com/kvfleet/kvfleet/pkg/internal/inspect"
	"github.com/kvfleet/kvfleet/pkg/internal/model"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/observe"
	"github.com/kvfleet/kvfleet/pkg/internal/overview"
	"github.com/kvfleet/kvfleet/pkg/internal/remote"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// snapshot is one tenant as the controller would see it, as far as the user may.
type snapshot struct {
	observe.Tenant
	fleet       *overview.Fleet
	reportsSeen bool
	listing     *infra.Listing
	// directory is nil if it is forbidden, and conn if the tenant is out of reach.
	directory *infra.Directory
	conn      *remote.Connection
	// unreached says why conn is nil, and unseen what else is missing.
	unreached error
	unseen    []string
}

func (s *Site) snapshot(ctx context.Context, id tenant.ID) (*snapshot, error) {
	fleet, unseen, err := s.FleetIfAny(ctx)
	if err != nil {
		return nil, err
	}
	shot := &snapshot{fleet: fleet, reportsSeen: !apierrors.IsForbidden(unseen)}
	if unseen != nil {
		shot.unseen = append(shot.unseen, "the controller's report: "+unseen.Error())
	}
	rules, err := s.Config.Policy(id)
	if err != nil {
		return nil, err
	}
	cache := infra.NewCache(s.Infra, []string{rules.VMs.Namespace})
	if err := fill(ctx, cache.Feeds); err != nil {
		return nil, fmt.Errorf("cannot read the infra namespace %s: %w", rules.VMs.Namespace, err)
	}

	if shot.directory, err = s.Directory(ctx, fleet, id); err == nil {
		shot.listing, err = Find(shot.directory, id)
	}
	if err != nil {
		// The infra side of a tenant that has departed, or whose Secret is forbidden, can still be shown.
		shot.listing = &infra.Listing{Announcement: tenant.Announcement{ID: id}, InfraID: s.InfraIDOf(id), Policy: rules}
		if !apierrors.IsForbidden(err) && cache.CountTwins(shot.listing.InfraID) == 0 {
			return nil, err
		}
		shot.unreached = err
	}
	if err == nil || s.TenantConfig != nil {
		shot.conn, shot.unreached = s.Connect(ctx, shot.directory, shot.listing)
	}
	var known *remote.Cache
	if shot.conn != nil {
		known = &shot.conn.Cache
	}
	shot.Tenant = observe.New(s.Installation, shot.listing, cache, known)
	return shot, nil
}

// Explain follows the load balancers of some of a tenant's Services.
func (s *Site) Explain(ctx context.Context, id tenant.ID, services ...client.ObjectKey) (explained []inspect.Explanation, err error) {
	shot, err := s.snapshot(ctx, id)
	if err != nil {
		return nil, err
	}
	for _, service := range services {
		view, err := shot.viewOf(service)
		if err != nil {
			return nil, err
		}
		subject := inspect.Subject{
			View: view, Key: service, TenantSeen: shot.conn != nil, Unseen: slices.Clone(shot.unseen),
			Report: shot.fleet.Tenant(id), ReportsSeen: shot.reportsSeen,
			VMIs: shot.Infra.VMIsIn(shot.InfraID().Namespace), VMs: shot.Infra.VMsIn(shot.InfraID().Namespace),
		}
		if shot.conn == nil {
			subject.Unseen = append(subject.Unseen, fmt.Sprintf("the tenant's Service and pods (--tenant-kubeconfig gives another way in): %v", shot.unreached))
		} else if subject.PodSlices, err = s.podSlices(ctx, shot.conn, service); err != nil {
			subject.Unseen = append(subject.Unseen, fmt.Sprintf("the names of the pods: %v", err))
		}
		explained = append(explained, inspect.Explain(subject))
	}
	return explained, nil
}

func (shot *snapshot) viewFor(service *model.Service) desired.View {
	view := shot.View(service.Twin)
	view.Service, view.Pods = service, shot.conn.PodsOf(service.Key) // it may be the loser of a name conflict
	return view
}

// viewOf goes by the tenant's Service, and failing that by the labels of the newest twin.
func (shot *snapshot) viewOf(key client.ObjectKey) (desired.View, error) {
	why := fmt.Errorf("the Service %s has no load balancer in the infra namespace %s, and the tenant is out of reach: %w", key, shot.InfraID().Namespace, shot.unreached)
	if shot.conn != nil {
		switch service := shot.conn.Services.Get(key); {
		case service == nil:
			why = fmt.Errorf("the tenant %s has no Service %s", shot.ID, key)
		case service.Balancer == nil:
			why = fmt.Errorf("the Service %s is not of type LoadBalancer", key)
		case service.Deleting:
			why = fmt.Errorf("the Service %s is being deleted, and its load balancer is gone", key)
		case !service.InClass(shot.Policy.Services.TenantClass):
			why = fmt.Errorf("the Service %s has the loadBalancerClass %s, which is not the policy's services.tenantClass", key, service.Balancer.Class)
		default:
			return shot.viewFor(service), nil
		}
	}
	twins := shot.Infra.TwinsOf(shot.InfraID(), key)
	if len(twins) == 0 {
		return desired.View{}, why
	}
	return shot.View(slices.MaxFunc(twins, func(a, b *corev1.Service) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	}).Name), nil
}

// ExplainAddress explains each Service whose twin has the address. Several may share one.
func (s *Site) ExplainAddress(ctx context.Context, namespace, address string) (explained []inspect.Explanation, err error) {
	twins, err := s.ListTwins(ctx, namespace)
	if apierrors.IsForbidden(err) && namespace == "" {
		return nil, fmt.Errorf("name the namespace to search with -n: %w", err)
	} else if err != nil {
		return nil, err
	}
	var ids []tenant.ID
	services := map[tenant.ID][]client.ObjectKey{}
	for i := range twins {
		if id, err := names.TenantOf(&twins[i]); err == nil && slices.Contains(inspect.Addresses(&twins[i]), address) {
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
		more, err := s.Explain(ctx, id, services[id]...)
		if err != nil {
			return nil, err
		}
		explained = append(explained, more...)
	}
	return explained, nil
}
