package offboard

import (
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/testworld"
	"github.com/kvfleet/kvfleet/providers/kubeconfig"
)

func TestAReleaseNeedsNoVMTheWholeGraceAndProof(t *testing.T) {
	testworld.WithReplica(t, func(r *testworld.Replica) {
		r.Twin.ResourceVersion = "7"
		r.CacheTwin(r.Twin)
		offboard := &reconciler{fleet: r.Fleet, grace: time.Minute}
		var recheck time.Duration
		reconcile := func() (err error) {
			recheck, err = offboard.reconcile(r.Context(), r.Work(), struct{}{})
			return err
		}
		waitsAfter := func(wait time.Duration, want names.Reason) {
			r.Helper()
			time.Sleep(wait)
			err := reconcile()
			if got := r.Owner.Departure.Load().Why.Reason; got != want {
				r.Fatalf("it waits for the reason %q, want %q; the error is %v", got, want, err)
			}
			r.ExpectWrites()
		}
		cache := r.Caches.Infra

		waitsAfter(0, names.VMsRemain)
		cache.VMIs.Retain(func(*model.VMI) bool { return false })
		waitsAfter(0, names.InGrace)

		stopped := &model.VM{Key: r.A.Key, Labels: r.A.Labels}
		cache.VMs.Set(stopped.Key, store.Entry[model.VM]{Value: stopped})
		waitsAfter(time.Hour, names.VMsRemain)
		cache.VMs.Set(stopped.Key, store.Entry[model.VM]{})
		waitsAfter(0, names.InGrace)
		waitsAfter(time.Minute-time.Nanosecond, names.InGrace)
		if recheck <= 0 || recheck > time.Second { // nothing else would wake a tenant that is gone
			r.Fatalf("just before the end of the grace it checks again after %v, want soon", recheck)
		}

		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
			Namespace: "infra", Name: "shop", Labels: map[string]string{kubeconfig.Label: "true"},
		}}
		r.InfraServer.Put(secret)
		waitsAfter(time.Second, names.DepartureNotProven)
		r.InfraServer.Delete(secret)
		r.InfraServer.Inject(apitest.Status(http.StatusForbidden, 0).On("list", "secrets"))
		waitsAfter(0, names.DepartureNotProven)

		r.InfraServer.Inject(r.Writes.Accept)
		r.Must(reconcile())
		r.ExpectWrites("DELETE "+r.Twin.Name+" at 7", "Normal AddressReleased")
	})
}
