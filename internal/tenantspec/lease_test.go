package tenantspec_test

import (
	"testing"
	"time"

	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/tenantspec"
)

func TestALeaseThatLooksOldDelaysATakeoverButNotAReconnection(t *testing.T) {
	spec := &tenantspec.Spec{Takeover: names.OptIn}
	lease := &remote.Lease{Expiry: time.Now().Add(time.Hour), NoSignOfHolder: true}
	for adopted, want := range map[bool]names.Reason{false: names.KCCMRunning, true: ""} {
		if got := tenantspec.Standby(spec, lease, adopted).Reason; got != want {
			t.Errorf("adopted: %v: got %q, want %q", adopted, got, want)
		}
	}
}
