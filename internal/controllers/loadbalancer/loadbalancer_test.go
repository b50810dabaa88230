package loadbalancer

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/kvfleet/kvfleet/internal/listers"
	"github.com/kvfleet/kvfleet/internal/tenantspec"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	engine "github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

func TestTwinsThatAreBeingCreatedCountTowardsTheQuota(t *testing.T) {
	id, cache, known, owner := tenant.ID{Namespace: "infra", Name: "shop"}, infra.NewCache(nil, nil), remote.NewCache(), &engine.Tenant{}
	spec := &tenantspec.Spec{ID: id, InfraID: id, Policy: policy.Default(id)}
	spec.Policy.Services.MaxLoadBalancers = 2
	vm := &model.VM{Key: store.Key{Namespace: "infra", Name: "vm"}, Labels: spec.Policy.VMs.Labels}
	cache.VMs.Set(vm.Key, store.Entry[model.VM]{Value: vm})
	var works []*engine.Work
	for i := range 3 {
		service := model.NewService(&corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("web-", i), UID: types.UID(fmt.Sprint(i, "123abcd-0000-4000-8000-00000000cafe"))},
			Spec: corev1.ServiceSpec{
				Type: corev1.ServiceTypeLoadBalancer, IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol}, Ports: []corev1.ServicePort{{Port: 80, NodePort: 30080}},
			},
		})
		known.Services.Set(service.Key, store.Entry[model.Service]{Value: service})
		snapshot := listers.New(desired.Installation{Instance: "kvfleet", Twins: true}, spec, cache, &known)
		works = append(works, &engine.Work{Key: store.Key{Name: service.Twin}, Tenant: owner, Snapshot: snapshot})
	}
	r := &twinReconciler{}
	expect := func(what string, w *engine.Work, want names.Reason) twinplan.Plan {
		t.Helper()
		_, plan := r.decide(w)
		if plan.Refusal.Reason != want {
			t.Fatalf("%s: got %q, want %q", what, plan.Refusal.Reason, want)
		}
		return plan
	}

	first, second := expect("the first", works[0], ""), expect("the second", works[1], "")
	expect("beside two that are under way", works[2], names.TooManyLoadBalancers)
	r.settleQuota(works[1], second, context.DeadlineExceeded)
	expect("beside one that may have landed", works[2], names.TooManyLoadBalancers)
	owner.Quota.Waiting.Forget(works[2].Key.Name) // there is no queue to wake it through
	for _, unsent := range []error{errNoRoom, &engine.Contested{}} {
		r.settleQuota(works[1], second, unsent)
		third := expect("beside one that was never sent", works[2], "")
		owner.Quota.Creating.Forget(third.Twin.Name)
		owner.Quota.Waiting.Forget(third.Twin.Name)
		expect("its own retry", works[1], "")
	}

	cache.Services.Set(store.Key{Namespace: "infra", Name: first.Twin.Name}, store.Entry[corev1.Service]{Value: first.Twin})
	r.settleQuota(works[1], second, apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no")))
	expect("beside one that was refused, and one that is both cached and booked", works[2], "")
}

func TestOnlyAFailureThatLastsIsToldToTheTenant(t *testing.T) {
	for _, test := range []struct {
		name    string
		err     error
		want    names.Reason
		settled bool
	}{
		{"success", nil, "", true},
		{"a first error", errors.New("broken"), names.InfraError, false},
		{"a full quota", apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("exceeded quota: services")), names.InfraQuotaExceeded, true},
		{"a contest", fmt.Errorf("write: %w", &engine.Contested{}), names.Contested, true},
	} {
		if got, settled := failureOf(&engine.Work{}, test.err); got.Reason != test.want || settled != test.settled {
			t.Errorf("%s: got %q and %v", test.name, got.Reason, settled)
		}
	}
}
