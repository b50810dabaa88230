package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Question is what `kvfleet explain` is asked, beside the Service.
type Question struct {
	*fleetclient.Client
	// From is the client whose requests are followed, if one is named.
	From netip.Addr
}

// target is a tenant Service, or one of the twins that have had its name.
type target struct {
	service client.ObjectKey
	twin    string
}

// Service explains one of a tenant's Services, from as much as the user may read.
func (q Question) Service(ctx context.Context, id tenant.ID, service client.ObjectKey) ([]Explanation, error) {
	return q.explain(ctx, id, target{service: service})
}

// Address explains each twin that has the address. Several may share one.
func (q Question) Address(ctx context.Context, namespace, address string) (explained []Explanation, err error) {
	twins, err := q.ListHeld(ctx, namespace)
	if apierrors.IsForbidden(err) && namespace == "" {
		return nil, fmt.Errorf("name the namespace to search with -n: %w", err)
	}
	if err != nil {
		return nil, err
	}
	var ids []tenant.ID
	targets := map[tenant.ID][]target{}
	for _, twin := range twins {
		id, err := names.TenantOf(twin)
		if err != nil || !slices.Contains(desired.Addresses(twin.Status.LoadBalancer.Ingress), address) {
			continue
		}
		if targets[id] == nil {
			ids = append(ids, id)
		}
		origin, _ := names.OriginOf(twin)
		targets[id] = append(targets[id], target{origin.Service, twin.Name})
	}
	if len(ids) == 0 {
		return nil, fmt.Errorf("no tenant's load balancer has the address %s", address)
	}
	for _, id := range ids {
		more, err := q.explain(ctx, id, targets[id]...)
		if err != nil {
			return nil, err
		}
		explained = append(explained, more...)
	}
	return explained, nil
}

func (q Question) explain(ctx context.Context, id tenant.ID, targets ...target) (explained []Explanation, err error) {
	r, err := q.Read(ctx, id)
	if err != nil {
		return nil, err
	}
	hosts, err := q.Hosts(ctx)
	if err != nil {
		r.Unseen = append(r.Unseen, fmt.Sprintf("whether the infra nodes are ready: %v", err))
	}
	for _, t := range targets {
		s := Subject{
			Key:         t.service,
			Client:      q.From,
			TenantSeen:  r.Conn != nil,
			VMIs:        r.Infra.VMIsIn(r.InfraID().Namespace),
			VMs:         r.Infra.VMsIn(r.InfraID().Namespace),
			Hosts:       hosts,
			Namesakes:   r.Infra.TwinsOf(r.InfraID(), t.service),
			Report:      q.Fleet.Tenant(id),
			ReportsSeen: q.FleetUnseen == nil || errors.Is(q.FleetUnseen, fleetclient.ErrNoFleet),
			Unseen:      slices.Clone(r.Unseen),
		}
		if t.twin != "" {
			s.View = r.View(t.twin)
		} else if s.View, err = viewOf(r, s); err != nil {
			return nil, err
		}
		q.readPods(ctx, r, &s)
		if s.Twin != nil {
			s.Announcements, err = readAnnouncements(ctx, q.Dynamic, s.Twin)
			if err != nil && allocatedByMetalLB(s.Twin) {
				s.Unseen = append(s.Unseen, "from which infra node MetalLB announces the address: "+err.Error())
			}
		}
		explained = append(explained, Explain(s))
	}
	return explained, nil
}

func (q Question) readPods(ctx context.Context, r *fleetclient.Reading, s *Subject) {
	if r.Conn == nil {
		s.Unseen = append(s.Unseen,
			fmt.Sprintf("the tenant's Service and pods (--tenant-kubeconfig gives another way in): %v", r.Unreached))
		return
	}
	ctx, cancel := context.WithTimeout(ctx, q.TenantTimeout)
	defer cancel()
	var err error
	if s.PodSlices, err = r.Conn.ReadSlices(ctx, s.Key); err != nil {
		s.Unseen = append(s.Unseen, fmt.Sprintf("the names of the pods: %v", err))
	}
}

// viewOf finds the twin by the tenant's Service, failing that by the tenant's report, and last by the
// twins' labels.
func viewOf(r *fleetclient.Reading, s Subject) (desired.View, error) {
	whyNone := fmt.Errorf("the Service %s has no load balancer in the infra namespace %s, "+
		"and the tenant is out of reach: %w", s.Key, r.InfraID().Namespace, r.Unreached)
	if r.Conn != nil {
		switch service := r.Conn.Services.Get(s.Key); {
		case service == nil:
			whyNone = fmt.Errorf("the tenant %s has no Service %s", r.ID, s.Key)
		case service.Balancer == nil:
			whyNone = fmt.Errorf("the Service %s is not of type LoadBalancer", s.Key)
		case service.Deleting:
			whyNone = fmt.Errorf("the Service %s is being deleted, and its load balancer is gone", s.Key)
		case servedByAnother(r, service):
			whyNone = fmt.Errorf("the Service %s has its address from another load balancer than kvfleet", s.Key)
		case !r.InScope(service):
			return desired.View{Tenant: r.Tenant, Service: service}, nil
		default:
			return r.ViewOf(service), nil
		}
	}
	if published := s.published(); published != nil {
		view := r.View(published.Twin)
		if !slices.Contains(s.Namesakes, view.Twin) { // the name is taken by something else
			view.Twin, view.Written = nil, nil
		}
		return view, nil
	}
	if len(s.Namesakes) > 0 {
		newest := slices.MaxFunc(s.Namesakes, func(a, b *corev1.Service) int {
			return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
		})
		return r.View(newest.Name), nil
	}
	held := r.Inventory.TwinsWith(model.NameClaim(s.Key))
	if i := slices.IndexFunc(held, r.Parks); i >= 0 {
		return r.View(held[i].Name), nil
	}
	return desired.View{}, whyNone
}

func servedByAnother(r *fleetclient.Reading, service *model.Service) bool {
	if !r.InScope(service) {
		return len(service.Balancer.Ingress) > 0
	}
	return r.ViewOf(service).ServedElsewhere().Exists()
}
