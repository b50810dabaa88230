package fleet

import (
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
)

// reportServices adds to a row what the commands and the metrics need to know of single Services.
func (t *Tenant) reportServices(row *status.Tenant) {
	if t.Conn() == nil {
		t.countEmptyTwins(row)
		return
	}
	var items []status.Service
	for key, v := range t.Verdicts.All {
		if v.Ready.Reason == names.ServedElsewhere { // it is not kvfleet's to report
			continue
		}
		if item, worthReporting := status.NewService(key, v.Status); worthReporting {
			items = append(items, item)
		}
		switch {
		case v.Degraded.Reason != names.NoEndpoints:
		case v.Details.HasReadyPod:
			row.WithoutEndpoints.ReadyPods++
		default:
			row.WithoutEndpoints.NoPods++
		}
	}
	row.Services = status.NewServices(items)
}

// countEmptyTwins goes by the infra cluster alone, for a tenant that is not engaged.
func (t *Tenant) countEmptyTwins(row *status.Tenant) {
	hasReadyEndpoint := func(slice *discoveryv1.EndpointSlice) bool {
		return slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return model.HealthOf(e.Conditions) == model.Ready })
	}
	for _, twin := range t.fleet.Infra.Twins(t.InfraID) {
		if len(twin.Status.LoadBalancer.Ingress) > 0 && !slices.ContainsFunc(t.fleet.Infra.SlicesOf(client.ObjectKeyFromObject(twin)), hasReadyEndpoint) {
			row.WithoutEndpoints.UnknownPods++
		}
	}
}
