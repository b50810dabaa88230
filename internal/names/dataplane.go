package names

// Reasons on a tenant Service that asks for something which the infra cluster's data plane cannot do.
const (
	LocalNotSupported       Reason = "LocalNotSupported"
	SourceRangesNotEnforced Reason = "SourceRangesNotEnforced"
)
