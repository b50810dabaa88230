package parking_test

import (
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/parking"
	"github.com/kvfleet/kvfleet/internal/testworld"
)

// fixture has a twin at version 7 that was just parked for an hour.
type fixture struct {
	*testworld.Replica
	parked *corev1.Service
}

func withFixture(t *testing.T, test func(fixture)) {
	testworld.WithReplica(t, func(r *testworld.Replica) {
		r.Policy.Services.RetainFor = time.Hour
		parked := twinplan.End(r.Tenant, r.Twin, nil, time.Now()).Parked
		parked.UID, parked.ResourceVersion = "twin", "7"
		r.CacheTwin(parked, r.Written...)
		test(fixture{r, parked})
	})
}

func (f fixture) sweepAfter(wait time.Duration) (recheck time.Duration) {
	f.Helper()
	time.Sleep(wait)
	recheck, err := parking.Sweep(f.Context(), f.Work(), time.Now())
	f.Must(err)
	return recheck
}

func (f fixture) expectRelease() {
	f.Helper()
	twin := f.parked.Name
	f.ExpectWrites("DELETE "+twin+" at 7", "DELETE "+twin+"-ipv4-0 at any version", "Normal AddressReleased")
}

func TestAnAddressThatGivesWayEarlyIsAWarning(t *testing.T) {
	withFixture(t, func(f fixture) {
		f.Must(parking.End(f.Context(), f.Work(), twinplan.Ending{Twin: f.parked, Early: true}))
		twin := f.parked.Name
		f.ExpectWrites("DELETE "+twin+" at 7", "DELETE "+twin+"-ipv4-0 at any version", "Warning AddressReleased")
	})
}

func TestAParkedTwinIsReleasedOnceWhenItsTimeIsUp(t *testing.T) {
	withFixture(t, func(f fixture) {
		if recheck := f.sweepAfter(59 * time.Minute); recheck != time.Minute {
			f.Errorf("it is looked at again in %v, want 1m", recheck)
		}
		f.ExpectWrites()
		f.sweepAfter(time.Minute)
		f.expectRelease()
		f.sweepAfter(time.Second)
		f.ExpectWrites()
	})
}

func TestAReleaseThatLosesARaceLeavesTheSlicesAndIsTriedAgain(t *testing.T) {
	withFixture(t, func(f fixture) {
		time.Sleep(time.Hour)
		f.InfraServer.Inject(apitest.Status(http.StatusConflict, 0))
		_, err := parking.Sweep(f.Context(), f.Work(), time.Now())
		if sent := len(f.InfraServer.Requests(http.MethodDelete)); !apierrors.IsConflict(err) || sent != 1 {
			f.Fatalf("got %v, after %d deletions", err, sent)
		}
		f.InfraServer.Inject(f.Writes.Accept)
		f.sweepAfter(0)
		f.expectRelease()
	})
}

func TestATwinWithADamagedTimeStaysAndIsReportedOnce(t *testing.T) {
	withFixture(t, func(f fixture) {
		f.parked.Annotations[names.ParkedUntilAnnotation] = "soon"
		f.sweepAfter(24 * time.Hour)
		f.sweepAfter(time.Minute)
		f.ExpectWrites("Warning ParkingDamaged")
	})
}

func TestASelectorIsTakenOffAParkedTwinOnlyAsItWasRead(t *testing.T) {
	withFixture(t, func(f fixture) {
		f.parked.Spec.Selector = map[string]string{"app": "any"}
		f.sweepAfter(0)
		f.ExpectWrites("PATCH " + f.parked.Name + ` {"metadata":{"resourceVersion":"7"},"spec":{"selector":null}}`)
	})
}
