package desired_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
)

func (b *book) repair() {
	b.end(twinplan.Repair(b.Tenant, b.twinsWhere(func(*corev1.Service) bool { return true }))...)
}

func TestOnlyATwinThatOutlivesItsTenantGivesUpTheClusterLabel(t *testing.T) {
	labelled := func(b *book) (found []string) {
		for _, name := range []string{"served", "parked", "reserved"} {
			claim := model.NameClaim(types.NamespacedName{Namespace: "shop", Name: name})
			if b.TwinsWith(claim)[0].Labels[names.ClusterLabel] == "blue" {
				found = append(found, name)
			}
		}
		return found
	}
	all := []string{"served", "parked", "reserved"}
	for _, test := range []struct {
		name   string
		change func(*book)
		want   []string
	}{
		{"by default only a reservation", func(*book) {}, []string{"served", "parked"}},
		{
			name:   "with retainAfterOffboarding all",
			change: func(b *book) { b.Policy.Services.RetainAfterOffboarding = time.Hour },
			want:   nil,
		},
		{"none whose pool needs it", func(b *book) { b.hasPools(pool(model.Cilium, names.ClusterLabel)) }, all},
	} {
		t.Run(test.name, func(t *testing.T) {
			b := newBook()
			test.change(b)
			served := b.served("served")
			b.park("parked")
			b.reserve("reserved")
			b.repair()
			check(t, "labelled while the tenant is there", labelled(b), all)

			b.BeingDeleted = true
			b.repair()
			check(t, "labelled while it is deleted", labelled(b), test.want)
			check(t, "the served twin's next plan", b.plan(served).Twin, b.TwinOf(served))
			check(t, "its address", b.addressOf(served), firstIP)

			b.BeingDeleted = false
			b.serve(served)
			b.sweep()
			check(t, "labelled once it is rebuilt", labelled(b), all)
		})
	}
}

func TestATwinThatWasParkedWithoutTheClusterLabelGetsItBack(t *testing.T) {
	b := newBook()
	parked := b.park("web")
	delete(parked.Labels, names.ClusterLabel)
	delete(parked.Annotations, names.KeptAddressAnnotation)
	delete(parked.Annotations, names.BoundAtAnnotation)
	check(t, "inherited as it is", b.plan(b.add("web")).Inherits, parked)
	b.sweep()
	repaired := b.twins[parked.Name]
	check(t, "label", repaired.Labels[names.ClusterLabel], "blue")
	check(t, "stored address", repaired.Annotations[names.KeptAddressAnnotation], firstIP)
	check(t, "the next sweep", twinplan.Sweep(b.Tenant, b.ParkedTwins(), b.now).Endings, nil)
}

func TestAParkedTwinWhoseAddressHasChangedIsReleasedAndNotInherited(t *testing.T) {
	for name, ingress := range map[string][]corev1.LoadBalancerIngress{"lost": nil, "replaced": {{IP: "203.0.113.1"}}} {
		t.Run(name, func(t *testing.T) {
			b := newBook()
			b.park("web").Status.LoadBalancer.Ingress = ingress
			web := b.served("web")
			check(t, "told", twinplan.Provenance(b.TwinOf(web)).Message,
				"the kept address "+firstIP+" was not returned, since the allocator has taken it back")
			b.sweep()
			check(t, "twins", b.holdings(), []string{".2 web served"})
		})
	}
	t.Run("a second family is no change", func(t *testing.T) {
		b := newBook()
		status := &b.park("web").Status.LoadBalancer
		status.Ingress = append(status.Ingress, corev1.LoadBalancerIngress{IP: "2001:db8::1"})
		b.sweep()
		check(t, "address", b.addressOf(b.served("web")), firstIP)
	})
	t.Run("a reservation stays, and is reported", func(t *testing.T) {
		b := newBook()
		b.reserve("web")
		b.sweep()
		b.ParkedTwins()[0].Status.LoadBalancer.Ingress[0].IP = secondIP
		b.sweep()
		check(t, "to the operator", twinplan.Damage(b.ParkedTwins()[0]).Reason, names.AddressMismatch)
		check(t, "to the tenant", twinplan.Provenance(b.TwinOf(b.served("web"))).Reason, names.AddressNotReturned)
		check(t, "twins", b.holdings(), []string{".2 web served"})
	})
	t.Run("an address that changes later is not said to be kept", func(t *testing.T) {
		b := newBook()
		b.park("web")
		twin := b.TwinOf(b.served("web"))
		twin.Status.LoadBalancer.Ingress[0].IP = secondIP
		check(t, "told", twinplan.Provenance(twin), desired.Cause{})
	})
}

func TestAServiceThatChangedItsClassUnseenGetsAnotherTwin(t *testing.T) {
	for _, test := range []struct {
		name, from, to string
		change         func(*book, *model.Service)
		want           []string
	}{
		{name: "public to internal", to: "internal", want: []string{".1 web parked", ".2 web served"}},
		{name: "internal to public", from: "internal", want: []string{".1 web parked", ".2 web served"}},
		{name: "to the class that stands for none", to: "plain", want: []string{".1 web served"}},
		{
			name: "without retention",
			to:   "internal",
			want: []string{".2 web served"},
			change: func(b *book, _ *model.Service) {
				b.Policy.Services.RetainFor = 0
			},
		},
		{
			name: "a twin that never stored its class", to: "internal", want: []string{".1 web served"},
			change: func(b *book, web *model.Service) {
				web.Balancer.Ingress = b.TwinOf(web).Status.LoadBalancer.Ingress
			},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			b := newBook()
			rules := &b.Policy.Services
			rules.TenantClass, rules.Classes = "plain", map[string]*policy.Services{"internal": {RetainFor: time.Hour}}
			web := b.served("web", ofClass(test.from))
			web.Balancer.Class = test.to
			if test.change != nil {
				test.change(b, web)
			}
			stays := test.want[0] == ".1 web served"
			check(t, "its address may be shown", b.view(web).HasTwin(), stays)
			b.serve(web)
			check(t, "twins", b.holdings(), test.want)
		})
	}
}

func TestAReservationOutranksAChangedDefaultPool(t *testing.T) {
	name := types.NamespacedName{Namespace: "shop", Name: "web"}
	for _, pools := range [][2]string{{"old", "new"}, {"old", ""}, {"", "new"}} {
		for how, reserve := range map[string]func(*book){
			"in advance": func(b *book) { b.reserve("web") },
			"while served": func(b *book) {
				web := b.served("web")
				served := b.TwinOf(web)
				pinned := twinplan.AsReservation(served, name)
				check(t, "spec once it is pinned", pinned.Spec, served.Spec)
				b.store(pinned)
				b.remove(web)
			},
		} {
			b := newBook()
			b.Policy.Services.Annotations = map[string]string{}
			desired.SetOrDelete(b.Policy.Services.Annotations, poolKey, pools[0])
			reserve(b)
			desired.SetOrDelete(b.Policy.Services.Annotations, poolKey, pools[1])
			web := b.served("web")
			what := how + ", " + strings.Join(pools[:], " to ")
			check(t, what+": twins", b.holdings(), []string{".1 web served"})
			check(t, what+": pool", b.TwinOf(web).Annotations[poolKey], pools[0])
			check(t, what+": notes", b.plan(web).Notes, nil)
		}
	}
}

// The first Service's twin is created so late that only its successor's address is ever shown.
func TestTheAddressThatANameHadLastIsTheOneThatReturns(t *testing.T) {
	b := newBook()
	stalled := b.plan(b.add("web")).Twin
	b.now = b.now.Add(time.Second)
	second := b.add("web")
	alsoStalled := b.plan(second).Twin
	b.store(stalled)
	b.store(alsoStalled)
	shown := b.addressOf(second)
	b.remove(second)
	check(t, "address", b.addressOf(b.served("web")), shown)
}

func TestAsManyAddressesAreKeptAsMayBeServed(t *testing.T) {
	b := newBook()
	var services []*model.Service
	for i := range b.Policy.Services.MaxLoadBalancers {
		services = append(services, b.served("web-"+strings.Repeat("x", i+1)))
	}
	for _, service := range services {
		b.remove(service)
	}
	b.sweep()
	check(t, "parked twins", len(b.ParkedTwins()), 50)
}
