package report

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/text"
	"github.com/kvfleet/kvfleet/internal/writer"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

// startWriting gives each namespace a goroutine, so that writes that hang in one delay no other.
func (p *Publisher) startWriting(s *shardState, due map[string][]types.NamespacedName) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for namespace, keys := range due {
		s.writing[namespace] = true
		go func() {
			for _, key := range keys {
				p.writes.Do(s.owned.Context(), func() { p.writeIfDue(s, key) })
			}
			p.mu.Lock()
			defer p.mu.Unlock()
			delete(s.writing, namespace)
		}()
	}
}

// writeIfDue writes the newest content, which may have changed while the report waited for its turn.
func (p *Publisher) writeIfDue(s *shardState, key types.NamespacedName) {
	ctx, done, admitted := s.owned.Begin()
	if !admitted {
		return
	}
	defer done()

	p.mu.Lock()
	r := s.reports[key]
	if r == nil || !r.due(time.Now()) {
		p.mu.Unlock()
		return
	}
	content := r.unwritten
	p.mu.Unlock()

	err := p.write(ctx, key, content)

	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	// A namespace that is being deleted takes its reports with it, and accepts no new one.
	case err == nil, apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		r.markRight()
		p.backoff.Forget(key)
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err), ctx.Err() != nil:
		// The cache was behind, or the shard is lost. The next comparison decides again.
	default:
		if r.failure == "" {
			logr.FromContextOrDiscard(ctx).Error(err, "Cannot write a TenantReport", "tenant", r.tenant)
		}
		r.failure = text.Plain(err.Error(), maxCause)
		r.retryAt = time.Now().Add(p.backoff.When(key))
	}
}

// write gives a report this content, or deletes it if content is nil.
func (p *Publisher) write(ctx context.Context, key types.NamespacedName, content *v1alpha1.TenantReportStatus) error {
	w := &writer.Writer{Client: p.options.Infra, Target: kube.Infra}
	cached, instance := p.cache.Get(key), p.options.Layout.Instance
	if content == nil {
		if cached == nil || cached.instance != instance {
			return nil
		}
		return w.DeleteUnchanged(ctx, cached.reference())
	}

	report, err := markedReport(ctx, w, key, cached, instance)
	if err != nil {
		return err
	}
	patch, err := statusPatch(report, *content, cached)
	if err != nil {
		return err
	}
	return w.PatchStatus(ctx, report, patch)
}

// markedReport returns the report with this installation's mark. It creates or marks one if needed.
func markedReport(
	ctx context.Context, w *writer.Writer, key types.NamespacedName, cached *cachedReport, instance string,
) (*v1alpha1.TenantReport, error) {
	mark := map[string]string{names.InstanceLabel: instance}
	if cached == nil {
		report := &v1alpha1.TenantReport{
			ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, Labels: mark},
		}
		return report, w.Create(ctx, report)
	}
	report := cached.reference()
	switch cached.instance {
	case instance:
		return report, nil
	case "":
		patch := client.MergeFromWithOptions(cached.reference(), client.MergeFromWithOptimisticLock{})
		report.Labels = mark
		return report, w.Patch(ctx, report, patch)
	default:
		return nil, fmt.Errorf("it belongs to --instance=%s", cached.instance)
	}
}

// statusPatch replaces the whole status, unless the report has changed meanwhile. cached may be nil.
func statusPatch(
	report *v1alpha1.TenantReport, content v1alpha1.TenantReportStatus, cached *cachedReport,
) (client.Patch, error) {
	content.Conditions = slices.Clone(content.Conditions)
	ready := &content.Conditions[0]
	ready.ObservedGeneration, ready.LastTransitionTime = report.Generation, metav1.Now()
	if cached != nil && cached.ready.Status == ready.Status && !cached.ready.LastTransitionTime.IsZero() {
		ready.LastTransitionTime = cached.ready.LastTransitionTime
	}
	encoded, err := json.Marshal(content)
	if err != nil {
		return nil, err
	}
	const operations = `[{"op":"replace","path":"/metadata/resourceVersion","value":%q},` +
		`{"op":"add","path":"/status","value":%s}]`
	return client.RawPatch(types.JSONPatchType, fmt.Appendf(nil, operations, report.ResourceVersion, encoded)), nil
}
