package handback

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/cli/fleetclient"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/listers"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// twin is a twin with its slices, of every manager.
type twin struct {
	*corev1.Service
	slices []*discoveryv1.EndpointSlice
	// endpoints is its core Endpoints object, or nil.
	endpoints *model.CoreEndpoints
}

func (t twin) managedBy(manager string) (found []*discoveryv1.EndpointSlice) {
	for _, slice := range t.slices {
		if slice.Labels[discoveryv1.LabelManagedBy] == manager {
			found = append(found, slice)
		}
	}
	return found
}

// tenantTwins is what one tenant has in the infra cluster.
type tenantTwins struct {
	desired.Tenant
	twins  []twin
	parked []*corev1.Service
	now    time.Time
	// asked is the operator's choice of a shape for Local twins, or empty.
	asked Shape
	// avoidSelector is set if a selector would not lead to the VMs, or the operator has chosen slices
	// for Cluster twins.
	avoidSelector bool
}

// reader reads one tenant's objects in the infra cluster. The VMs come from a cache, and all that the
// handback writes is read live.
type reader struct {
	*fleetclient.Client
	listers listers.Listers
	asked   Shape
}

// newReader watches the tenant's infra namespace until ctx ends.
func (h handback) newReader(ctx context.Context, t *fleetclient.Tenant) (*reader, error) {
	cache, err := h.Watch(ctx, t.InfraID.Namespace)
	if err != nil {
		return nil, err
	}
	return &reader{h.Client, listers.New(h.Installation, t.Spec, cache, nil), h.options.Local}, nil
}

// read returns the tenant's twins, and the other twins of their namespace.
func (r *reader) read(ctx context.Context) (own tenantTwins, others []twin, err error) {
	own = tenantTwins{Tenant: r.listers.Tenant, now: time.Now(), asked: r.asked}
	own.avoidSelector = r.anyVMOffPodNetwork() || r.operatorChoseClusterSlices()
	namespace := own.InfraID().Namespace
	services, err := r.ListHeld(ctx, namespace)
	if err != nil {
		return own, nil, err
	}
	written, err := r.ListSlices(ctx, namespace)
	if err != nil {
		return own, nil, err
	}
	endpoints, err := r.ListEndpoints(ctx, namespace)
	if err != nil {
		return own, nil, err
	}

	slicesOf := map[string][]*discoveryv1.EndpointSlice{}
	for i := range written {
		name := infra.TwinOf(&written[i])
		slicesOf[name] = append(slicesOf[name], &written[i])
	}
	for _, service := range services {
		found := twin{service, slicesOf[service.Name], endpoints[service.Name]}
		switch {
		case own.Keeps(service):
			own.twins = append(own.twins, found)
		case own.Parks(service):
			own.parked = append(own.parked, service)
		case !names.IsParked(service):
			others = append(others, found)
		}
	}
	return own, others, nil
}

// anyVMOffPodNetwork reports whether a VM is reached on a Multus network. A selector would lead to its
// launcher Pod's address instead.
func (r *reader) anyVMOffPodNetwork() bool {
	t := r.listers.Tenant
	return slices.ContainsFunc(r.listers.Infra.VMIsIn(t.InfraID().Namespace), func(vmi *model.VMI) bool {
		network := vmi.Network(t.Policy.VMs.Network)
		return t.Owns(vmi.Key, vmi.Labels) && network != nil && network.ID != ""
	})
}

// operatorChoseClusterSlices tells a setting of endpoints.cluster from the default, which has the same value.
func (r *reader) operatorChoseClusterSlices() bool {
	t := r.listers.Tenant
	settings, _ := r.Config.Describe(t.ID) // a tenant whose policy is invalid cannot be selected
	isSet := slices.ContainsFunc(settings, func(s policy.Setting) bool {
		return s.Key == "endpoints.cluster" && s.Source != policy.BuiltInSource
	})
	return isSet && t.Policy.Endpoints.Cluster == policy.ByNodes
}
