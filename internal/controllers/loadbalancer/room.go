package loadbalancer

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/diff"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/infra"
)

// A tenant's twins and slices stop growing once the cache holds these multiples of limits.cacheBytes
// for them. Twins stop first, which leaves room for the endpoints of those that are served. The tenant
// stays connected, since that is what lets it delete Services, and lets its orphans' grace run.
const twinRoom, sliceRoom = 1.5, 1.75

var errNoRoom = errors.New("the cluster's load balancers, with those of deleted Services, take all that limits.cacheBytes allows, so none is added or enlarged")

func over(w *engine.Work, room float64) bool {
	return float64(w.Snapshot.Infra.Weight(w.Tenant.InfraID)) > room*float64(w.Snapshot.Policy.Limits.CacheBytes)
}

// twinFits takes nil for a twin that is yet to be created.
func twinFits(w *engine.Work, twin, want *corev1.Service) bool {
	return !over(w, twinRoom) || twin != nil && infra.WeighTwin(want) <= infra.WeighTwin(twin)
}

// slicesFit holds whenever the changes leave no more endpoints than there are, as when a pod moves.
func slicesFit(w *engine.Work, view desired.View, changes []diff.Change) bool {
	if len(changes) == 0 || !over(w, sliceRoom) {
		return true
	}
	added := 0
	for _, change := range changes {
		if i := slices.IndexFunc(view.Written, func(s *discoveryv1.EndpointSlice) bool { return s.Name == change.Slice.Name }); i >= 0 {
			added -= len(view.Written[i].Endpoints)
		}
		if change.Verb != diff.Delete {
			added += len(change.Slice.Endpoints)
		}
	}
	return added <= 0
}
