package model

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

// readinessGateClosed is the reason of Ready=False while a VM is paused, and for a moment after each migration.
const readinessGateClosed = "ReadinessGatesNotReady"

// readReadiness reads what the VMI says about whether its guest is likely to answer. migrated says that
// the latest migration has moved the guest.
func (v *VMI) readReadiness(body *VMIBody, migrated bool) {
	for _, condition := range body.Status.Conditions {
		if condition.Type == kubevirtv1.VirtualMachineInstanceReady {
			v.NotReady = condition.Status == corev1.ConditionFalse && condition.Reason != readinessGateClosed
		}
	}
	evictedByDeletion := body.Spec.EvictionStrategy == kubevirtv1.EvictionStrategyExternal
	v.Evacuating = evictedByDeletion && body.Status.EvacuationNodeName != ""
	if !migrated {
		return
	}
	if ended, err := time.Parse(time.RFC3339, body.Status.Migration.EndedAt); err == nil {
		v.MigrationEnded = ended.Unix()
	}
}
