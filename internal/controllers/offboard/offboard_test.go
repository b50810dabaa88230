package offboard

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvfleet/kvfleet/internal/listers"
	"github.com/kvfleet/kvfleet/internal/tenantspec"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/desired"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/provider"
	"github.com/kvfleet/kvfleet/pkg/tenant"
	"github.com/kvfleet/kvfleet/providers/kubeconfig"
)

func TestAReleaseNeedsNoVMTheWholeGraceAndProof(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		id, server, cache := tenant.ID{Namespace: "infra", Name: "shop"}, &apitest.Server{}, infra.NewCache(nil, nil)
		r := &reconciler{grace: time.Minute, fleet: &engine.Fleet{
			Options: engine.Options{Client: server.Client()}, Directory: kubeconfig.New(provider.Options{Client: server.Client()}).Directory(),
		}}
		spec := &tenantspec.Spec{ID: id, InfraID: id, Policy: policy.Default(id)}
		w := &engine.Work{Tenant: &engine.Tenant{ID: id, InfraID: id}, Snapshot: listers.New(desired.Installation{}, spec, cache, nil)}
		var departure engine.Departure
		expect := func(after time.Duration, want names.Reason) {
			t.Helper()
			time.Sleep(after)
			if due, _, _ := r.decide(t.Context(), w, &departure); due != (want == "") || !due && departure.Why.Reason != want {
				t.Fatalf("due: %v, for the reason %q; want %q", due, departure.Why.Reason, want)
			}
		}
		stopped := &model.VM{Key: store.Key{Namespace: "infra", Name: "vm"}, Labels: spec.Policy.VMs.Labels}

		expect(0, names.InGrace)
		cache.VMs.Set(stopped.Key, store.Entry[model.VM]{Value: stopped})
		expect(time.Hour, names.VMsRemain)
		cache.VMs.Set(stopped.Key, store.Entry[model.VM]{})
		expect(0, names.InGrace)
		expect(59*time.Second, names.InGrace)

		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "infra", Name: "shop", Labels: map[string]string{kubeconfig.Label: "true"}}}
		server.Put(secret)
		expect(time.Second, names.DepartureNotProven)
		server.Delete(secret)
		server.Inject(apitest.Status(http.StatusForbidden, 0))
		expect(0, names.DepartureNotProven)
		server.Inject(nil)
		expect(0, "")
	})
}
