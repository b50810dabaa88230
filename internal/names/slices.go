package names

// Annotations on a slice that list a value for each of some VMs, as VM=VALUE with commas between.
const (
	// HeldAnnotation gives the reason for which each held VM takes no traffic.
	HeldAnnotation = Prefix + "held"
	// SilentAnnotation gives, for each VM that has gone silent, how it used to answer.
	SilentAnnotation = Prefix + "silent"
	// BootsAnnotation has short hashes in place of names and values: a Node's boot, and the VMI that it ran in.
	BootsAnnotation = Prefix + "boots"
)

// Annotations on a slice while endpoints pass from one slice to another.
const (
	// PendingWritesAnnotation counts the writes to the twin's other slices that are still to come. This
	// slice is written again after them.
	PendingWritesAnnotation = Prefix + "pending-writes"
	// FromSelectorAnnotation is on a slice that Kubernetes made for a selector, and kvfleet took over.
	FromSelectorAnnotation = Prefix + "from-selector"
	// SelectorSeenAnnotation says when kvfleet saw that the twin of such a slice has a selector again.
	SelectorSeenAnnotation = Prefix + "selector-seen"
)

// Who keeps an Endpoints object.
const (
	EndpointsManagerLabel    = "endpoints.kubernetes.io/managed-by"
	SelectorEndpointsManager = "endpoint-controller"
)
