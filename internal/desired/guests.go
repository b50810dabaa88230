package desired

import "github.com/kvfleet/kvfleet/internal/model"

// Guests has the results of a tenant's health checks.
type Guests interface {
	Result(model.Probe) model.ProbeResult
}

// Machines says which of a tenant's Cluster API Machines are being deleted.
type Machines interface {
	// Deleting takes the name of a VM. known is false until the Machines have been listed.
	Deleting(vm string) (deleting, known bool)
}
