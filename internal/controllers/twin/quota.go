package twin

import (
	"errors"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/cache/syncmap"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/listers"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/writer"
)

// quota lets several twins of one tenant be created or enlarged at once without passing the tenant's limits.
type quota struct {
	// planning is held while such a twin is counted and planned, and never during a request.
	planning sync.Mutex
	// growing has the twins that were sent as new or with more node ports. The cache may not show that yet.
	growing syncmap.Map[string, *corev1.Service]
	// waiting has the names of the twins that were refused for a limit, and needNodePorts those among them
	// that were refused for the limit on node ports.
	waiting, needNodePorts syncmap.Map[string, struct{}]
}

// plan plans a twin. If that adds to the tenant's twins or node ports, it also counts the writes in flight, and
// adds this one to them. The caller must call settle afterwards.
func (q *quota) plan(l listers.Listers, name string) (desired.View, twinplan.Plan) {
	view := l.View(name)
	if view.Twin != nil || view.Service == nil {
		if plan := twinplan.Compute(view); !grows(view, plan) && !plan.OverQuota() {
			return view, plan
		}
	}
	q.planning.Lock()
	defer q.planning.Unlock()
	q.waiting.Set(name, struct{}{}) // before counting, so that no release in between is missed
	// These are counted before the view is taken. A write that reaches the cache in between then counts twice,
	// which the next reconcile corrects. In the other order it would not count at all.
	uncached := q.uncachedUsage(l, name)
	view = l.View(name)
	view.TwinCount += uncached.Twins
	view.NodePortCount += uncached.NodePorts
	plan := twinplan.Compute(view)
	if grows(view, plan) && plan.Inherits == nil && len(plan.EndFirst) == 0 {
		q.growing.Set(name, plan.Twin)
	}
	return view, plan
}

// grows reports whether the plan makes a new twin, or gives the existing one more node ports.
func grows(view desired.View, plan twinplan.Plan) bool {
	if plan.Twin == nil {
		return false
	}
	return view.Twin == nil || model.CountNodePorts(plan.Twin) > model.CountNodePorts(view.Twin)
}

// uncachedUsage returns what the writes in flight add to the cache's counts, apart from those of one twin.
func (q *quota) uncachedUsage(l listers.Listers, except string) (usage twinplan.Usage) {
	for name, sent := range q.growing.All {
		if name == except {
			continue
		}
		if cached := l.Twin(name); cached != nil {
			usage.NodePorts += max(0, model.CountNodePorts(sent)-model.CountNodePorts(cached))
		} else {
			usage.Twins++
			usage.NodePorts += model.CountNodePorts(sent)
		}
	}
	return usage
}

// settle records how a plan ended, and returns the waiting twins that the caller must queue. freed says that the
// twin takes fewer node ports than it did.
//
// Each twin that waits at the limit of twins needs one place, so one is returned, and its own settle returns the
// next. Twins that wait for node ports need different numbers of them, so all are returned when any were freed.
func (q *quota) settle(name string, plan twinplan.Plan, freed bool, err error) (wake []string) {
	_, contested := errors.AsType[*writer.Contested](err)
	neverSent := contested || errors.Is(err, controller.ErrCacheFull)
	if neverSent || !kube.MayHaveLanded(err) {
		_, wasCounted := q.growing.Get(name)
		freed = freed || wasCounted && err != nil
		q.growing.Delete(name)
	}
	if _, wasWaiting := q.needNodePorts.Get(name); wasWaiting && plan.Twin == nil {
		freed = false // it never had the node ports
	}
	q.needNodePorts.Delete(name)
	if plan.Refusal.Reason == names.TooManyNodePorts {
		q.needNodePorts.Set(name, struct{}{})
	}
	if plan.OverQuota() {
		return nil
	}
	q.waiting.Delete(name)

	foundOne := false
	for other := range q.waiting.All {
		_, needsNodePorts := q.needNodePorts.Get(other)
		switch {
		case needsNodePorts && freed:
			wake = append(wake, other)
		case !needsNodePorts && !foundOne:
			wake, foundOne = append(wake, other), true
		}
		if foundOne && !freed {
			break
		}
	}
	return wake
}

// freesNodePorts reports whether the twin has gone, is parked, or is planned with fewer node ports.
func freesNodePorts(view desired.View, plan twinplan.Plan) bool {
	switch {
	case view.Twin == nil:
		return view.Service == nil
	case plan.Twin == nil:
		return names.IsParked(view.Twin)
	default:
		return model.CountNodePorts(plan.Twin) < model.CountNodePorts(view.Twin)
	}
}

// names returns the twins that the quota has an entry for.
func (q *quota) names() (twins []string) {
	for name := range q.growing.All {
		twins = append(twins, name)
	}
	for name := range q.waiting.All {
		twins = append(twins, name)
	}
	return twins
}
