package names

// Reason is the stable word in a condition, an Event, a metric or a status row.
type Reason string

// Reasons on a tenant Service.
const (
	Served               Reason = "Served"
	Recovered            Reason = "Recovered"
	AddressPending       Reason = "AddressPending"
	AllocationFailed     Reason = "AllocationFailed"
	AddressNotAllowed    Reason = "AddressNotAllowed"
	PoolNotAllowed       Reason = "PoolNotAllowed"
	TooManyLoadBalancers Reason = "TooManyLoadBalancers"
	TooManyNodePorts     Reason = "TooManyNodePorts"
	PoolNotSupported     Reason = "PoolNotSupported"
	AddressMismatch      Reason = "AddressMismatch"
	AddressChanged       Reason = "AddressChanged"
	AddressConflict      Reason = "AddressConflict"
	NoNodePorts          Reason = "NoNodePorts"
	InvalidService       Reason = "InvalidService"
	Contested            Reason = "Contested"
	NameConflict         Reason = "NameConflict"
	InfraQuotaExceeded   Reason = "InfraQuotaExceeded"
	InfraError           Reason = "InfraError"
	ImmutableField       Reason = "ImmutableField"
	PlacementKept        Reason = "PlacementKept"
	SelectorKept         Reason = "SelectorKept"
	EndpointsSkipped     Reason = "EndpointsSkipped"
	EndpointsKept        Reason = "EndpointsKept"
	NoEndpoints          Reason = "NoEndpoints"
	NodePortsClosed      Reason = "NodePortsClosed"
	HostWithoutEndpoint  Reason = "HostWithoutEndpoint"
	PolicyNotApplied     Reason = "PolicyNotApplied"
	Releasing            Reason = "Releasing"
	ServedElsewhere      Reason = "ServedElsewhere"
)

// Reasons for leaving a VM out of a twin's endpoints. The last five also appear on a tenant Node.
const (
	PodsNotReady        Reason = "PodsNotReady"
	NodeNotReady        Reason = "NodeNotReady"
	PortNotForwarded    Reason = "PortNotForwarded"
	PodWithoutNode      Reason = "PodWithoutNode"
	VMUnreadable        Reason = "VMUnreadable"
	VMNotRunning        Reason = "VMNotRunning"
	VMNotFound          Reason = "VMNotFound"
	VMHasNoAddress      Reason = "VMHasNoAddress"
	VMAddressNotAllowed Reason = "VMAddressNotAllowed"
	VMAddressConflict   Reason = "VMAddressConflict"
	ProvidedIPMismatch  Reason = "ProvidedIPMismatch"
)

// Reasons for which a VM stays in a twin's slices but takes no new connections.
const (
	VMPaused        Reason = "VMPaused"
	VMMigrating     Reason = "VMMigrating"
	VMWarmingUp     Reason = "VMWarmingUp"
	VMDeleting      Reason = "VMDeleting"
	VMNotReady      Reason = "VMNotReady"
	VMSilent        Reason = "VMSilent"
	VMRestarted     Reason = "VMRestarted"
	VMEvacuating    Reason = "VMEvacuating"
	MachineDeleting Reason = "MachineDeleting"
	NodeExcluded    Reason = "NodeExcluded"
	ProxyNotReady   Reason = "ProxyNotReady"
)

// Reasons for which a VM's endpoint stays where it was last written. A VM with none is left out.
const (
	VMStatusInvalid   Reason = "VMStatusInvalid"
	VMLauncherMissing Reason = "VMLauncherMissing"
)

// Reasons of Events on a tenant Node.
const (
	NodeInitialized Reason = "NodeInitialized"
	NodeDeleted     Reason = "NodeDeleted"
	NodeWriteFailed Reason = "NodeWriteFailed"
)

// Reasons for the state of a tenant.
const (
	NoVMs              Reason = "NoVMs"
	InvalidTenant      Reason = "InvalidTenant"
	KubeconfigMissing  Reason = "KubeconfigMissing"
	KubeconfigRefused  Reason = "KubeconfigRefused"
	ConnectionFailed   Reason = "ConnectionFailed"
	Unauthorized       Reason = "Unauthorized"
	LimitExceeded      Reason = "LimitExceeded"
	Throttled          Reason = "Throttled"
	NotOptedIn         Reason = "NotOptedIn"
	KCCMRunning        Reason = "KCCMRunning"
	KCCMReturned       Reason = "KCCMReturned"
	LeaseUnreadable    Reason = "LeaseUnreadable"
	NeighbourNotReady  Reason = "NeighbourNotReady"
	VMsRemain          Reason = "VMsRemain"
	InGrace            Reason = "InGrace"
	DepartureNotProven Reason = "DepartureNotProven"
	AddressesParked    Reason = "AddressesParked"
)

// Reasons of a TenantReport's condition Ready, for a tenant whose state has no reason of its own.
const (
	Connecting Reason = "Connecting"
	HandedBack Reason = "HandedBack"
	Departed   Reason = "Departed"
)

// Reasons of Events on a Cluster or Secret.
const (
	TenantEngaged   Reason = "TenantEngaged"
	TenantRefused   Reason = "TenantRefused"
	TenantLost      Reason = "TenantLost"
	TenantStandby   Reason = "TenantStandby"
	TenantThrottled Reason = "TenantThrottled"
)

// Reasons for an engaged tenant whose cache was behind its server with no error to show for it.
const (
	WatchSilent    Reason = "WatchSilent"
	ServerRestored Reason = "ServerRestored"
)

// Reasons of the Events that say who had an address when. AddressReturned also goes to the tenant's Service.
const (
	AddressAssigned Reason = "AddressAssigned"
	AddressReserved Reason = "AddressReserved"
	AddressParked   Reason = "AddressParked"
	AddressReturned Reason = "AddressReturned"
	AddressReleased Reason = "AddressReleased"
)

// Reasons for what goes wrong with a kept address.
const (
	AddressNotReturned Reason = "AddressNotReturned"
	AddressNameShared  Reason = "AddressNameShared"
	InvalidRetention   Reason = "InvalidRetention"
	ParkingDamaged     Reason = "ParkingDamaged"
)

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
	NotServed        Reason = "NotServed"
	ClassNotServed   Reason = "ClassNotServed"
	BlackHole        Reason = "BlackHole"
	Orphan           Reason = "Orphan"
	ClientNotAllowed Reason = "ClientNotAllowed"
	WrongFamily      Reason = "WrongFamily"
	NotAnnounced     Reason = "NotAnnounced"
	HostNotReady     Reason = "HostNotReady"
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
	NodeAddressChanges   Reason = "NodeAddressChanges"
	NoLease              Reason = "NoLease"
)
