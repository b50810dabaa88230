package inspect

import "github.com/kvfleet/kvfleet/pkg/internal/names"

// Reasons that only explain gives for leaving a VM out, beside the controller's.
const (
	NoPod       names.Reason = "NoPod"
	NoNode      names.Reason = "NoNode"
	NotSelected names.Reason = "NotSelected"
	NotWritten  names.Reason = "NotWritten"
)

// Reasons of problems and risks, beside the controller's.
const (
	NotServed            names.Reason = "NotServed"
	NoEndpoints          names.Reason = "NoEndpoints"
	BlackHole            names.Reason = "BlackHole"
	Orphan               names.Reason = "Orphan"
	SourceRangesEnforced names.Reason = "SourceRangesEnforced"
	AnnotationsWithheld  names.Reason = "AnnotationsWithheld"
	LabelsNotForced      names.Reason = "LabelsNotForced"
	WrongClusterName     names.Reason = "WrongClusterName"
	TrafficPolicyChanges names.Reason = "TrafficPolicyChanges"
	SlicesUnkept         names.Reason = "SlicesUnkept"
	ForeignSlices        names.Reason = "ForeignSlices"
	NodeDeleted          names.Reason = "NodeDeleted"
	NodeAddressChanges   names.Reason = "NodeAddressChanges"
	NoVMs                names.Reason = "NoVMs"
	NoLease              names.Reason = "NoLease"
	Paused               names.Reason = "Paused"
)
