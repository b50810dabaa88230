package model

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

// VMI is a VirtualMachineInstance of the infra cluster.
type VMI struct {
	Key          types.NamespacedName
	UID          types.UID
	Created      int64
	Labels       map[string]string
	InstanceType string
	Deleting     bool
	// Unreadable says that spec or status did not decode. The fields below are then unknown.
	Unreadable bool
	Running    bool
	Paused     bool
	// NotReady says that the readiness probe fails, or that the host is lost.
	NotReady bool
	// Evacuating says that the VM is being drained from its host by deletion, not by migration.
	Evacuating bool
	Migration  Migration
	// MigrationEnded is when the latest migration moved the VM, in Unix seconds by its host's clock, or zero.
	MigrationEnded int64
	Hostname       string
	// FirmwareUUID is in lower case. The guest's kubelet reports it as systemUUID.
	FirmwareUUID string
	// Host is the infra node on which the guest runs. During a migration it is ahead of
	// status.nodeName. It is empty if the status does not say.
	Host string
	// PreviousHost is the infra node that the guest has left, while the status may still show an address from there.
	PreviousHost string
	// Launcher is the name of the Pod in which the guest runs, if a migration has named it.
	Launcher string
	// Networks are the declared ones, with the default one first.
	Networks []Network
}

// Migration is the stage of a live migration.
type Migration uint8

const (
	// NotMigrating also holds once a migration has failed, or status.nodeName has followed it.
	NotMigrating Migration = iota
	// Leaving says that the target is being prepared, or memory is being copied. The guest runs on the source.
	Leaving
	// Arrived says that the guest runs on the target, while status.nodeName still names the source.
	Arrived
)

// VM is a VirtualMachine, running or not. Its labels include those of its template.
type VM struct {
	Key    types.NamespacedName
	Labels map[string]string
}

// VMIBody is the part of a VirtualMachineInstance's spec and status that is read.
type VMIBody struct {
	Spec struct {
		Hostname         string                      `json:"hostname"`
		Networks         []kubevirtv1.Network        `json:"networks"`
		EvictionStrategy kubevirtv1.EvictionStrategy `json:"evictionStrategy"`
		Domain           struct {
			Firmware struct {
				UUID string `json:"uuid"`
			} `json:"firmware"`
			Devices struct {
				Interfaces []interfaceSpec `json:"interfaces"`
			} `json:"devices"`
		} `json:"domain"`
	} `json:"spec"`
	Status struct {
		Phase              kubevirtv1.VirtualMachineInstancePhase `json:"phase"`
		NodeName           string                                 `json:"nodeName"`
		Interfaces         []interfaceStatus                      `json:"interfaces"`
		Conditions         []vmiCondition                         `json:"conditions"`
		Migration          *migrationState                        `json:"migrationState"`
		EvacuationNodeName string                                 `json:"evacuationNodeName"`
	} `json:"status"`
}

type vmiCondition struct {
	Type   kubevirtv1.VirtualMachineInstanceConditionType `json:"type"`
	Status corev1.ConditionStatus                         `json:"status"`
	Reason string                                         `json:"reason"`
}

// migrationState keeps its times as text, so that one which does not parse leaves the VMI readable.
type migrationState struct {
	SourceNode string `json:"sourceNode"`
	SourcePod  string `json:"sourcePod"`
	TargetNode string `json:"targetNode"`
	TargetPod  string `json:"targetPod"`
	ResumedAt  string `json:"targetNodeDomainReadyTimestamp"`
	EndedAt    string `json:"endTimestamp"`
	Completed  bool   `json:"completed"`
	Failed     bool   `json:"failed"`

	AbortStatus kubevirtv1.MigrationAbortStatus `json:"abortStatus"`
}

// pausedForMigration is the reason of a pause by which KubeVirt makes a slow migration finish.
const pausedForMigration = "PausedByMigrationMonitor"

// NewVMI reads a VirtualMachineInstance. body is nil if its spec or status did not decode.
func NewVMI(meta metav1.Object, body *VMIBody) *VMI {
	annotations := meta.GetAnnotations()
	instanceType := cmp.Or(
		annotations[kubevirtv1.InstancetypeAnnotation],
		annotations[kubevirtv1.ClusterInstancetypeAnnotation],
	)
	vmi := &VMI{
		Key:          types.NamespacedName{Namespace: meta.GetNamespace(), Name: meta.GetName()},
		UID:          meta.GetUID(),
		Created:      meta.GetCreationTimestamp().Unix(),
		Labels:       meta.GetLabels(),
		InstanceType: instanceType,
		Deleting:     meta.GetDeletionTimestamp() != nil,
		Unreadable:   body == nil,
	}
	if body == nil {
		return vmi
	}
	vmi.Hostname, vmi.FirmwareUUID = body.Spec.Hostname, strings.ToLower(body.Spec.Domain.Firmware.UUID)
	vmi.Running, vmi.Host = body.Status.Phase == kubevirtv1.Running, body.Status.NodeName
	resumed := vmi.readMigration(body.Status.Migration)
	vmi.Paused = slices.ContainsFunc(body.Status.Conditions, func(c vmiCondition) bool {
		// The pause on the source stays in the status until the target has taken the VMI over.
		outdated := resumed && c.Reason == pausedForMigration
		return c.Type == kubevirtv1.VirtualMachineInstancePaused && c.Status == corev1.ConditionTrue && !outdated
	})
	vmi.readReadiness(body, resumed)
	vmi.Networks = networksOf(body, vmi.Key.Namespace)
	return vmi
}

// readMigration reads the VMI's latest migration, which stays in its status until the next one begins.
// It reports whether the guest has resumed on the target.
func (v *VMI) readMigration(m *migrationState) (resumed bool) {
	if m == nil || v.Host == "" {
		return false
	}
	failed := m.Failed || m.AbortStatus == kubevirtv1.MigrationAbortSucceeded
	succeeded := m.Completed && !failed
	onSource := v.Host == m.SourceNode || m.SourceNode == ""
	switch {
	case v.Host == m.TargetNode && !failed:
		v.PreviousHost, v.Launcher = m.SourceNode, m.TargetPod
		return true
	case !onSource, succeeded:
		// The status has moved on since this migration.
	case m.ResumedAt != "" && !failed:
		v.Migration = Arrived
		v.PreviousHost, v.Host, v.Launcher = v.Host, m.TargetNode, m.TargetPod
		return true
	case failed, m.EndedAt != "", m.TargetNode == "":
		v.Launcher = m.SourcePod
	default:
		v.Migration, v.Launcher = Leaving, m.SourcePod
	}
	return false
}

// NewVM reads a VirtualMachine and the labels of its template.
func NewVM(meta metav1.Object, templateLabels map[string]string) *VM {
	return &VM{
		Key:    types.NamespacedName{Namespace: meta.GetNamespace(), Name: meta.GetName()},
		Labels: labels.Merge(meta.GetLabels(), templateLabels),
	}
}
