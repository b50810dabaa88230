package remote

import (
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/names"
)

// seeLease stores a Lease of 15 s with this renewTime.
func seeLease(cache Cache, renewTime time.Time) {
	spec := coordinationv1.LeaseSpec{HolderIdentity: new("kccm"), RenewTime: new(metav1.NewMicroTime(renewTime))}
	cache.Leases.Set(names.KCCMLease, store.Entry[Lease]{Value: cache.readLease(&coordinationv1.Lease{Spec: spec})})
}

func TestLeaseExpiryDoesNotDependOnTheHoldersClock(t *testing.T) {
	for _, skew := range []time.Duration{0, -time.Hour, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			cache := NewCache()
			expect := func(step string, want time.Duration, noSign bool) {
				t.Helper()
				lease := cache.KCCMLease()
				if time.Until(lease.Expiry) != want || lease.NoSignOfHolder != noSign {
					t.Errorf("with a clock that is off by %v, %s: expires in %v, want %v; no sign of the holder: %v",
						skew, step, time.Until(lease.Expiry), want, lease.NoSignOfHolder)
				}
			}
			first := time.Now().Add(skew)
			seeLease(cache, first)
			expect("at first sight", 15*time.Second, skew < 0)

			time.Sleep(10 * time.Second)
			seeLease(cache, first)
			expect("after an edit that is no renewal", 5*time.Second, skew < 0)

			seeLease(cache, first.Add(10*time.Second))
			expect("after a renewal", 15*time.Second, false)

			time.Sleep(time.Second)
			seeLease(cache, first.Add(-time.Hour))
			expect("after a renewal by a holder with a slower clock", 15*time.Second, false)
		})
	}
}

func TestACommandWaitsForARenewalOfALeaseThatLooksOld(t *testing.T) {
	for _, renewed := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			cache := NewCache()
			seeLease(cache, time.Now().Add(-time.Hour))
			if renewed {
				time.AfterFunc(2*time.Second, func() { seeLease(cache, time.Now().Add(-time.Hour)) })
			}
			lease := cache.ObserveKCCMLease(t.Context())
			if held := time.Now().Before(lease.Expiry); held != renewed {
				t.Errorf("renewed: %v, but held: %v", renewed, held)
			}
		})
	}
}
