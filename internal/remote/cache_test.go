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

func TestLeaseExpiry(t *testing.T) {
	for name, test := range map[string]struct {
		// renewals are the holder's times, relative to now.
		renewals []time.Duration
		want     time.Duration
	}{
		"just renewed":                     {[]time.Duration{-time.Second}, 14 * time.Second},
		"long abandoned":                   {[]time.Duration{-time.Hour}, 15*time.Second - time.Hour},
		"a clock that is ahead":            {[]time.Duration{time.Hour}, 15 * time.Second},
		"a slow clock that is seen to run": {[]time.Duration{-time.Hour, 2*time.Second - time.Hour}, 15 * time.Second},
		"an edit that is no renewal":       {[]time.Duration{-time.Minute, -time.Minute}, -45 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			cache := NewCache()
			for _, renewal := range test.renewals {
				cache.Leases.Set(names.KCCMLease, store.Entry[Lease]{Value: cache.readLease(&coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{
					HolderIdentity: new("kccm"), RenewTime: new(metav1.NewMicroTime(time.Now().Add(renewal))),
				}})})
			}
			if got := time.Until(cache.KCCMLease().Expiry); got != test.want {
				t.Errorf("%s: expires in %v, want %v", name, got, test.want)
			}
		})
	}
}
