package settings

import (
	"context"
	"errors"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kvfleet/kvfleet/internal/metrics"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

// A Problem is something that the operator wrote and that is not in force.
type Problem struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
}

// Reason is the kind of a Problem.
type Reason string

// The reasons are also the values of a metric's label.
const (
	FileInvalid         Reason = "FileInvalid"
	RestartNeeded       Reason = "RestartNeeded"
	TenantPolicyInvalid Reason = "TenantPolicyInvalid"
	PolicyInvalid       Reason = "PolicyInvalid"
	VMNamespaceInUse    Reason = v1alpha1.ReasonVMNamespaceInUse
	ChangeDelayed       Reason = "ChangeDelayed"
)

var allReasons = []Reason{
	FileInvalid, RestartNeeded, TenantPolicyInvalid, PolicyInvalid, VMNamespaceInUse, ChangeDelayed,
}

// reportProblems logs the new problems, and counts all of them in the metric. last may be nil.
func reportProblems(ctx context.Context, last, next *state) {
	var known sets.Set[Problem]
	if last != nil {
		known = sets.New(last.problems...)
	}
	log := logr.FromContextOrDiscard(ctx)
	counts := map[Reason]int{}
	for _, problem := range next.problems {
		counts[problem.Reason]++
		if !known.Has(problem) {
			log.Error(errors.New(problem.Message), "A setting is not in force", "reason", problem.Reason)
		}
	}
	for _, reason := range allReasons {
		metrics.ConfigProblems.WithLabelValues(string(reason)).Set(float64(counts[reason]))
	}
}
