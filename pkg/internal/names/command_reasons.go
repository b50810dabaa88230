package names

// Reasons that only `kvfleet explain` gives for leaving a VM out.
const (
	NoPod       Reason = "NoPod"
	NoNode      Reason = "NoNode"
	NotSelected Reason = "NotSelected"
	NotWritten  Reason = "NotWritten"
)

// Problems that only `kvfleet explain` finds.
const (
	NotServed Reason = "NotServed"
	BlackHole Reason = "BlackHole"
	Orphan    Reason = "Orphan"
)

// Risks, notes and obstacles that only `kvfleet plan` reports.
const (
	SourceRangesEnforced Reason = "SourceRangesEnforced"
	AnnotationsWithheld  Reason = "AnnotationsWithheld"
	LabelsNotForced      Reason = "LabelsNotForced"
	WrongClusterName     Reason = "WrongClusterName"
	TrafficPolicyChanges Reason = "TrafficPolicyChanges"
	SlicesUnkept         Reason = "SlicesUnkept"
	ForeignSlices        Reason = "ForeignSlices"
	NodeDeleted          Reason = "NodeDeleted"
	NodeAddressChanges   Reason = "NodeAddressChanges"
	NoLease              Reason = "NoLease"
	Paused               Reason = "Paused"
)
