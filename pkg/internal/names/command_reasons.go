package names

// Reasons that only `kvfleet explain` gives for leaving a VM out.
const (
	NoPod         Reason = "NoPod"
	NoNode        Reason = "NoNode"
	NotSelected   Reason = "NotSelected"
	NotWritten    Reason = "NotWritten"
	VMNotLabelled Reason = "VMNotLabelled"
)

// Problems that only `kvfleet explain` finds.
const (
	NotServed           Reason = "NotServed"
	BlackHole           Reason = "BlackHole"
	Orphan              Reason = "Orphan"
	ClientNotAllowed    Reason = "ClientNotAllowed"
	WrongFamily         Reason = "WrongFamily"
	NotAnnounced        Reason = "NotAnnounced"
	HostNotReady        Reason = "HostNotReady"
	HostWithoutEndpoint Reason = "HostWithoutEndpoint"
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
