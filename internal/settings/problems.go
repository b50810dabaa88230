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

// report logs the problems that are new, and counts all. last may be nil.
func report(ctx context.Context, last, next *state) {
	var known sets.Set[Problem]
	if last != nil {
		known = sets.New(last.problems...)
	}
	counts := map[Reason]int{FileInvalid: 0, RestartNeeded: 0, TenantPolicyInvalid: 0, PolicyInvalid: 0, VMNamespaceInUse: 0, ChangeDelayed: 0}
	for _, problem := range next.problems {
		if counts[problem.Reason]++; !known.Has(problem) {
			logr.FromContextOrDiscard(ctx).Error(errors.New(problem.Message), "A setting is not in force", "reason", problem.Reason)
		}
	}
	for reason, count := range counts {
		metrics.ConfigProblems.WithLabelValues(string(reason)).Set(float64(count))
	}
}
