package fleet

import (
	"cmp"
	"slices"
	"strings"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/pkg/shard"
)

// showThrottledFor is how long a tenant is shown as throttled after it last had to wait.
const showThrottledFor = 30 * time.Second

// Statuses returns the status of each tenant of one shard, or of all shards if owned is nil.
func (f *Fleet) Statuses(owned *shard.Ownership) (statuses []status.Tenant) {
	for _, t := range f.Tenants() {
		if owned != nil && t.shard != owned {
			continue
		}
		s, spec := *t.state.Load(), t.Spec()
		if t.Departed() {
			departure := t.Departure.Load()
			if departure == nil {
				continue
			}
			s = status.Tenant{ID: s.ID, State: status.Departed}
			s.Reason, s.Message = departure.Why.Reason, departure.Why.Message
		} else {
			s.Object, s.Deleting = spec.Object, spec.Entry.Deleting
			for _, other := range f.Directory.Namesakes(spec.Entry) {
				namesake := status.Namesake(other.ID.String(), t.InfraID.Namespace)
				namesake.Object, namesake.Since = other.Object, s.Since
				s.Namesakes = append(s.Namesakes, namesake)
			}
		}
		s.InfraID = t.InfraID
		t.countVMs(&s)
		if conn := t.Conn(); conn != nil {
			t.describeEngaged(&s, conn)
		} else {
			t.countTwins(&s)
		}
		statuses = append(statuses, s)
	}
	return statuses
}

func (t *Tenant) describeEngaged(s *status.Tenant, conn *remote.Connection) {
	throttled := t.throttled.Load()
	s.Throttled = throttled != nil && time.Since(*throttled) < showThrottledFor
	contestedService := t.countServices(s)
	if s.Reason != "" {
		return
	}
	var contest desired.Cause
	if contestedService || t.Contests.Active() {
		contest = desired.Causef(names.Contested,
			"another controller or installation serves some of the tenant's objects too; their Events say which")
	}
	why := cmp.Or(contest, t.ListersWith(nil).NoVMs(), t.cacheFault(conn))
	s.Reason, s.Message = why.Reason, why.Message
}

// cacheFault returns a fault that made the tenant's cache stale without ending its connection.
func (t *Tenant) cacheFault(conn *remote.Connection) desired.Cause {
	if silent := conn.Silent(); len(silent) > 0 {
		return desired.Causef(names.WatchSilent,
			"the watch of its %s went silent; they are listed every half minute until a watch works",
			strings.Join(silent, " and "))
	}
	if t.restores.restoredRecently() {
		return desired.Causef(names.ServerRestored, "%v, and it was read again", remote.ErrRestored)
	}
	return desired.Cause{}
}

// countServices adds the tenant's Services to its status. It reports whether one of them is contested.
func (t *Tenant) countServices(s *status.Tenant) (contested bool) {
	var reported []status.Service
	for key, service := range t.Services.All {
		switch service.Ready.Reason {
		case names.ServedElsewhere:
			continue // it is not kvfleet's to count
		case names.Served:
			s.Served++
		case names.HostWithoutEndpoint:
			s.Served++
			s.WithoutEndpoints.ReadyPods++
		case names.AddressPending, names.AllocationFailed, names.InfraQuotaExceeded, names.InfraError:
			s.Pending++
		case names.Contested:
			s.Refused++
			contested = true
		default:
			s.Refused++
		}
		for reason, count := range service.Skipped {
			if s.Skipped == nil {
				s.Skipped = map[names.Reason]int{}
			}
			s.Skipped[reason] += count
		}
		switch {
		case service.Degraded.Reason != names.NoEndpoints:
		case service.Details.HasReadyPod:
			s.WithoutEndpoints.ReadyPods++
		default:
			s.WithoutEndpoints.NoPods++
		}
		if item, worthReporting := status.NewService(key, service.Status); worthReporting {
			reported = append(reported, item)
		}
	}
	s.Services = status.NewServices(reported)
	return contested
}

// countTwins takes the place of countServices for a tenant that is not engaged. It reads only the infra cluster.
func (t *Tenant) countTwins(s *status.Tenant) {
	cache := t.fleet.Infra
	for _, twin := range cache.Twins(t.InfraID) {
		if len(twin.Status.LoadBalancer.Ingress) == 0 {
			s.Pending++
			continue
		}
		s.Served++
		if !slices.ContainsFunc(cache.SlicesOf(client.ObjectKeyFromObject(twin)), hasReadyEndpoint) {
			s.WithoutEndpoints.UnknownPods++
		}
	}
}

func hasReadyEndpoint(slice *discoveryv1.EndpointSlice) bool {
	return slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool {
		return model.HealthOf(e.Conditions) == model.Ready
	})
}
