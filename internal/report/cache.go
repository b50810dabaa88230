package report

import (
	"crypto/sha256"
	"encoding/json"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/leases"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

// cachedReport is what a replica keeps of a TenantReport in the infra cluster.
type cachedReport struct {
	key             types.NamespacedName
	uid             types.UID
	resourceVersion string
	generation      int64
	shard           int
	// instance is the mark, or empty if someone has removed it.
	instance string
	// digest stands for the whole status, which can be large.
	digest digest

	// These are the parts of the status that the next write carries on.
	ready     metav1.Condition
	lastSync  time.Time
	lastEvent string
	namesakes []string
}

// Decode reads a TenantReport. A status that does not fit the type is read as far as it does.
func Decode(object *unstructured.Unstructured) *v1alpha1.TenantReport {
	report := &v1alpha1.TenantReport{}
	// One damaged report must not hide the others, and its replica writes it again.
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, report)
	return report
}

func newCachedReport(report *v1alpha1.TenantReport, layout leases.Layout) *cachedReport {
	cached := &cachedReport{
		key:             types.NamespacedName{Namespace: report.Namespace, Name: report.Name},
		uid:             report.UID,
		resourceVersion: report.ResourceVersion,
		generation:      report.Generation,
		shard:           layout.Of(report.Namespace),
		instance:        report.Labels[names.InstanceLabel],
		digest:          digestOf(report.Status),
		lastEvent:       report.Status.LastEvent,
		namesakes:       report.Status.Namesakes,
	}
	if ready := meta.FindStatusCondition(report.Status.Conditions, v1alpha1.ConditionReady); ready != nil {
		cached.ready = metav1.Condition{Status: ready.Status, LastTransitionTime: ready.LastTransitionTime}
	}
	if report.Status.LastSyncTime != nil {
		cached.lastSync = report.Status.LastSyncTime.Time
	}
	return cached
}

// reference returns the report with no more than a write needs: its name and its preconditions.
func (c *cachedReport) reference() *v1alpha1.TenantReport {
	return &v1alpha1.TenantReport{ObjectMeta: metav1.ObjectMeta{
		Namespace:       c.key.Namespace,
		Name:            c.key.Name,
		UID:             c.uid,
		ResourceVersion: c.resourceVersion,
		Generation:      c.generation,
	}}
}

type digest [sha256.Size]byte

// digestOf ignores the time and generation of the conditions, which are set by the write.
func digestOf(content v1alpha1.TenantReportStatus) digest {
	content.Conditions = slices.Clone(content.Conditions)
	for i := range content.Conditions {
		content.Conditions[i].LastTransitionTime = metav1.Time{}
		content.Conditions[i].ObservedGeneration = 0
	}
	encoded, _ := json.Marshal(content) // the type has nothing that JSON cannot hold
	return sha256.Sum256(encoded)
}
