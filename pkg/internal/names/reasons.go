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
	NameConflict         Reason = "NameConflict"
	InfraQuotaExceeded   Reason = "InfraQuotaExceeded"
	InfraError           Reason = "InfraError"
	ImmutableField       Reason = "ImmutableField"
	PlacementKept        Reason = "PlacementKept"
	SelectorKept         Reason = "SelectorKept"
	EndpointsSkipped     Reason = "EndpointsSkipped"
	NoEndpoints          Reason = "NoEndpoints"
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

// Reasons for the state of a tenant.
const (
	InvalidTenant      Reason = "InvalidTenant"
	KubeconfigMissing  Reason = "KubeconfigMissing"
	KubeconfigRefused  Reason = "KubeconfigRefused"
	ConnectionFailed   Reason = "ConnectionFailed"
	Unauthorized       Reason = "Unauthorized"
	LimitExceeded      Reason = "LimitExceeded"
	Throttled          Reason = "Throttled"
	NotOptedIn         Reason = "NotOptedIn"
	KCCMRunning        Reason = "KCCMRunning"
	LeaseUnreadable    Reason = "LeaseUnreadable"
	NeighbourNotReady  Reason = "NeighbourNotReady"
	VMsRemain          Reason = "VMsRemain"
	NoVMs              Reason = "NoVMs"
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
