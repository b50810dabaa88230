package names

// Reason is the stable word in a condition, an Event, a metric or a status row.
type Reason string

// Reasons on a tenant Service.
const (
	Served               Reason = "Served"
	AddressPending       Reason = "AddressPending"
	AllocationFailed     Reason = "AllocationFailed"
	AddressNotAllowed    Reason = "AddressNotAllowed"
	PoolNotAllowed       Reason = "PoolNotAllowed"
	TooManyLoadBalancers Reason = "TooManyLoadBalancers"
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
	PolicyNotApplied     Reason = "PolicyNotApplied"
	Releasing            Reason = "Releasing"
	ServedElsewhere      Reason = "ServedElsewhere"
)

// Reasons for leaving a VM out of a twin's endpoints. The last five also appear on a tenant Node.
const (
	PodsNotReady        Reason = "PodsNotReady"
	NodeNotReady        Reason = "NodeNotReady"
	NodeExcluded        Reason = "NodeExcluded"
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
	VMPaused    Reason = "VMPaused"
	VMMigrating Reason = "VMMigrating"
	VMWarmingUp Reason = "VMWarmingUp"
	VMDeleting  Reason = "VMDeleting"
)

// Reasons for which a VM's endpoint stays where it was last written. A VM with none is left out.
const (
	VMStatusInvalid   Reason = "VMStatusInvalid"
	VMLauncherMissing Reason = "VMLauncherMissing"
)

// Reasons of Normal Events on a tenant Node, beside NodeDeleted.
const (
	NodeInitialized Reason = "NodeInitialized"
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
)

// Reasons of Events on a Cluster or Secret.
const (
	TenantEngaged   Reason = "TenantEngaged"
	TenantRefused   Reason = "TenantRefused"
	TenantLost      Reason = "TenantLost"
	TenantStandby   Reason = "TenantStandby"
	TenantThrottled Reason = "TenantThrottled"
)
