package controller

import (
	"context"
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/writer"
)

func TestOnlyAFailureThatLastsIsToldToTheTenant(t *testing.T) {
	services, broken := corev1.Resource("services"), errors.New("broken")
	fullQuota := apierrors.NewForbidden(services, "", errors.New("exceeded quota: services"))
	for _, test := range []struct {
		name     string
		err      error
		failures int
		want     names.Reason
		settled  bool
	}{
		{"success", nil, 0, "", true},
		{"a first error", broken, 0, names.InfraError, false},
		{"an error that lasts", broken, persistentAfter, names.InfraError, true},
		{"a race, however often", apierrors.NewConflict(services, "", broken), 100, names.InfraError, false},
		{"a write that hung", context.DeadlineExceeded, 0, names.InfraError, true},
		{"a full quota", fullQuota, 0, names.InfraQuotaExceeded, true},
		{"a full cache", ErrCacheFull, 0, names.LimitExceeded, true},
		{"a contest", fmt.Errorf("write: %w", &writer.Contested{}), 0, names.Contested, true},
	} {
		w := &Work{Failures: test.failures}
		if got, settled := w.FailureCause(test.err); got.Reason != test.want || settled != test.settled {
			t.Errorf("%s: got %q and %v", test.name, got.Reason, settled)
		}
	}
}
