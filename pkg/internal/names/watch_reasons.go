package names

// Reasons for an engaged tenant whose cache was behind its server with no error to show for it.
const (
	WatchSilent    Reason = "WatchSilent"
	ServerRestored Reason = "ServerRestored"
)
