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
	"github.com/kvfleet/kvfleet/internal/writer"
)

// quota lets several twins of one tenant be created or enlarged at once without passing the tenant's limits.
type quota struct {
	// planning is held while such a twin is counted and planned, and never during a request.
	planning sync.Mutex
	// growing has the twins that were sent as new or with more node ports. The cache may not show that yet.
	growing syncmap.Map[string, *corev1.Service]
	// waiting has the names of the twins that were refused for a limit.
	waiting syncmap.Map[string, struct{}]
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

// settle takes the outcome of a plan. Unless the plan was refused for the quota, it returns one twin that
// waits for room. If that one finds room, it names the next. So a release costs the same however many wait.
func (q *quota) settle(name string, plan twinplan.Plan, err error) (next string, found bool) {
	_, contested := errors.AsType[*writer.Contested](err)
	neverSent := contested || errors.Is(err, controller.ErrCacheFull)
	if neverSent || !kube.MayHaveLanded(err) {
		q.growing.Delete(name)
	}
	if plan.OverQuota() {
		return "", false
	}
	q.waiting.Delete(name)
	for next := range q.waiting.All {
		return next, true
	}
	return "", false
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
