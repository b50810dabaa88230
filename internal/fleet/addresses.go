package fleet

import (
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/model"
)

// Addresses is what the controllers tell each other of twins that have no Service, by the twin's UID. It
// is the Fleet's, because the release of a departed tenant's last twin ends the Tenant.
type Addresses struct {
	// LiveReads has the twins in their grace that a new Service would take over.
	LiveReads Notes[types.UID, LiveRead]
	// Released has when each deletion was sent that the cache has yet to show.
	Released Notes[types.UID, time.Time]
	// Damaged has what was last said of each parked twin with a damaged time.
	Damaged Notes[types.UID, string]
}

// LiveRead is a request for the read that shows a twin's Service to be gone.
type LiveRead struct {
	// FirstName is that of the twin when it was asked. Proven is zero until the read has answered.
	FirstName string
	Proven    time.Time
}

// Addresses returns the Fleet's.
func (t *Tenant) Addresses() *Addresses { return &t.fleet.Addresses }

// Logger returns one that names the tenant, and nothing of a request.
func (t *Tenant) Logger() logr.Logger {
	return logr.FromContextOrDiscard(t.ctx).WithValues("tenant", t.ID.String())
}

// TwinKey returns the request for the Service's twin, which need not exist.
func (t *Tenant) TwinKey(service *model.Service) store.Key {
	return store.Key{Name: t.InfraSnapshot().TwinName(service)}
}
