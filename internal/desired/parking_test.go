package desired_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

func (b *book) reserve(name string) {
	reservation := twinplan.Reservation{Name: types.NamespacedName{Namespace: "shop", Name: name}}
	b.store(twinplan.Reserve(b.Tenant, reservation, b.now))
}

func TestAParkedTwinLeadsNowhereAndKeepsItsLabels(t *testing.T) {
	b := newBook()
	parked := b.park("web")
	check(t, "selector", parked.Spec.Selector, nil)
	check(t, "labels", parked.Labels, map[string]string{
		names.InstanceLabel: "kvfleet", names.ParkedLabel: "true", names.ClusterLabel: "blue",
		names.ServiceNameLabel: "web", names.ServiceNamespaceLabel: "shop",
	})
	check(t, "time", parked.Annotations[names.ParkedUntilAnnotation], "2026-01-01T01:00:01.000Z")

	view := desired.View{Tenant: b.Tenant, Twin: parked}
	for _, manager := range []string{"example.com", names.SelectorManager, names.KCCMSliceManager, names.SliceManager} {
		view.Written = append(view.Written, &discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{discoveryv1.LabelManagedBy: manager}},
		})
	}
	plan := sliceplan.Compute(view)
	check(t, "slices to delete", len(plan.Obsolete), len(view.Written))
	view.EndpointsObject = &model.EndpointsObject{}
	check(t, "Endpoints to delete", sliceplan.EndpointsObject(view).Delete, true)

	parked.Spec.Selector = b.WorkerSelector()
	b.sweep()
	check(t, "a selector that someone added", b.twins[parked.Name].Spec.Selector, nil)
}

func TestWhatStaysParked(t *testing.T) {
	const never = 1000 * time.Hour
	later := func(b *book, by time.Duration) { b.now = b.now.Add(by); b.sweep() }
	offboard := func(b *book) {
		for _, twin := range b.twinsWhere(func(*corev1.Service) bool { return true }) {
			b.end(twinplan.Offboard(b.Tenant, twin, b.now))
		}
		clear(b.services)
	}
	sharing := func(port int32) []edit {
		local := func(s *model.Service) { s.Balancer.Local, s.Balancer.Selector = true, "app=web" }
		return []edit{annotated(sharingKey, "k"), requesting(firstIP), onPort(port), local}
	}
	rekeyed := func(edits ...edit) func(*book) {
		return func(b *book) {
			b.Policy.Services.AllowedAddresses = anyAddress
			a := b.served("a", sharing(1)...)
			b.park("b", sharing(2)...)
			for _, edit := range edits {
				edit(a)
			}
			b.serve(a)
		}
	}
	tests := []struct {
		name  string
		story func(*book)
		want  []string
	}{
		{"one whose time is not up", func(b *book) { b.park("a"); later(b, 59*time.Minute) }, []string{".1 a parked"}},
		{"not one whose time is up", func(b *book) { b.park("a"); later(b, time.Hour) }, nil},
		{
			name: "one that a Service would take",
			story: func(b *book) {
				b.park("a")
				b.add("a")
				later(b, never)
			},
			want: []string{".1 a parked"},
		},
		{"not one that a Service only names", func(b *book) {
			b.park("a")
			b.add("a").Balancer.Families = []corev1.IPFamily{v6}
			later(b, never)
		}, nil},
		{"not one that opted out", func(b *book) { b.park("a", notRetained) }, nil},
		{
			name: "not one that opted out at the last moment",
			story: func(b *book) {
				a := b.served("a")
				notRetained(a)
				b.remove(a)
			},
			want: nil,
		},
		{
			name:  "not one that opted out and was forced away",
			story: func(b *book) { b.end(twinplan.End(b.Tenant, b.TwinOf(b.served("a", notRetained)), nil, b.now)) },
			want:  nil,
		},
		{
			name: "not one with no address",
			story: func(b *book) {
				a := b.served("a")
				b.TwinOf(a).Status = corev1.ServiceStatus{}
				b.remove(a)
			},
			want: nil,
		},
		{
			name: "one with a damaged time",
			story: func(b *book) {
				b.park("a").Annotations[names.ParkedUntilAnnotation] = "soon"
				later(b, never)
			},
			want: []string{".1 a parked"},
		},
		{"all, whatever the policy comes to be", func(b *book) {
			b.park("a")
			b.park("b")
			b.Policy.Services.RetainFor, b.Policy.Services.MaxRetained, b.Policy.Services.MaxLoadBalancers = 0, 0, 0
			b.served("c")
			b.sweep()
		}, []string{".1 a parked", ".2 b parked"}},
		{"the latest parked within maxRetained, and reservations", func(b *book) {
			b.Policy.Services.MaxRetained = 2
			b.reserve("r")
			a := b.served("a")
			b.park("b")
			b.park("c")
			b.remove(a)
			b.sweep()
		}, []string{".1 r reserved", ".2 a parked", ".4 c parked"}},
		{"all but the oldest when a Service needs room", func(b *book) {
			b.Policy.Services.MaxLoadBalancers = 4
			b.reserve("r")
			b.park("claimed")
			b.park("a")
			b.park("b")
			b.add("claimed")
			b.served("c")
		}, []string{".1 r reserved", ".2 claimed parked", ".4 b parked", ".5 c served"}},
		{"all when the Service is refused anyway", func(b *book) {
			b.Policy.Services.MaxLoadBalancers = 1
			b.park("a")
			b.served("b", annotated(poolKey, "forbidden"))
		}, []string{".1 a parked"}},
		{"half of a shared address, until its port is needed", func(b *book) {
			b.Policy.Services.AllowedAddresses = anyAddress
			shared := []edit{annotated(sharingKey, "k"), requesting(firstIP)}
			a, c := b.served("a", append(shared, onPort(1))...), b.served("c", append(shared, onPort(3))...)
			b.park("b", append(shared, onPort(2))...)
			b.remove(c)
			onPort(2)(a)
			b.serve(a)
		}, []string{".1 a served", ".1 c parked"}},
		{
			name:  "not half of a shared address whose other half changes its key",
			story: rekeyed(annotated(sharingKey, "new")),
			want:  []string{".1 a served"},
		},
		{"not one whose other half drops its key", rekeyed(annotated(sharingKey, "")), []string{".1 a served"}},
		{
			name:  "not one whose other half changes its selector",
			story: rekeyed(func(s *model.Service) { s.Balancer.Selector = "app=new" }),
			want:  []string{".1 a served"},
		},
		{"one whose other half changes only its port", rekeyed(onPort(9)), []string{".1 a served", ".1 b parked"}},
		{
			name:  "one whose other half leaves for another address",
			story: rekeyed(annotated(sharingKey, ""), requesting(secondIP)),
			want:  []string{".1 a served", ".1 b parked"},
		},
		{"one whose key a third Service still has", func(b *book) {
			b.Policy.Services.AllowedAddresses = anyAddress
			b.served("c", sharing(3)...)
			rekeyed(annotated(sharingKey, "new"))(b)
		}, []string{".1 a served", ".1 b parked", ".1 c served"}},
		{"one with the key and the port, but an address to itself", func(b *book) {
			b.park("a", annotated(sharingKey, "k"))
			b.served("b", annotated(sharingKey, "k"))
		}, []string{".1 a parked", ".2 b served"}},
		{"only reservations after offboarding", func(b *book) {
			b.reserve("r")
			b.served("r")
			b.served("a")
			b.park("b")
			offboard(b)
		}, []string{".1 r reserved"}},
		{"all for retainAfterOffboarding, but none beyond its own time", func(b *book) {
			b.Policy.Services.RetainAfterOffboarding = 2 * time.Hour
			b.served("a")
			b.park("b")
			offboard(b)
			later(b, 90*time.Minute)
		}, []string{".1 a parked"}},
		{"none beyond retainAfterOffboarding", func(b *book) {
			b.Policy.Services.RetainAfterOffboarding = time.Minute
			b.served("a")
			b.park("b")
			offboard(b)
			later(b, time.Minute)
		}, nil},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			b := newBook()
			test.story(b)
			check(t, "twins", b.holdings(), test.want)
		})
	}
}

func TestASweepComesBackWhenTheNextTimeIsUp(t *testing.T) {
	b := newBook()
	b.park("a")
	b.now = b.now.Add(10 * time.Minute)
	b.park("b")
	check(t, "recheck", b.sweep().Round(time.Minute), 50*time.Minute)
}

func TestADamagedTimeIsNamed(t *testing.T) {
	for _, key := range []string{names.ParkedAtAnnotation, names.ParkedUntilAnnotation} {
		parked := newBook().park("a")
		check(t, "before", twinplan.Damage(parked), desired.Cause{})
		parked.Annotations[key] = "soon\n"
		check(t, key, strings.HasPrefix(twinplan.Damage(parked).Message, key+` is "soon\n"`), true)
	}
}

// settle reconciles all twins and Services in a random order, as if every grace were over.
func (b *book) settle(random *rand.Rand) {
	for range 2 {
		for _, twin := range b.twinsWhere(b.Keeps) {
			if b.Redundant(twin) {
				b.end(twinplan.End(b.Tenant, twin, nil, b.now))
			}
		}
		services := b.allServices()
		random.Shuffle(len(services), func(i, j int) { services[i], services[j] = services[j], services[i] })
		for _, service := range services {
			b.serve(service)
		}
		for _, twin := range b.twinsWhere(b.Keeps) {
			if origin, _ := names.OriginOf(twin); !b.Serves(twin, b.services[origin.Service]) {
				b.end(twinplan.End(b.Tenant, twin, nil, b.now))
			}
		}
		b.sweep()
	}
}

func TestWhateverLandsLateEachServiceEndsWithOneTwinOfItsOwnPool(t *testing.T) {
	inheritances := 0
	for seed := range uint64(150) {
		b, random := newBook(), rand.New(rand.NewPCG(seed, 9))
		b.Policy.Services.MaxRetained, b.Policy.Services.AllowedPools = 3, []string{"public"}
		var late []func()
		var ended []*model.Service
		pools := map[string]string{}
		for range 40 {
			name := fmt.Sprint("s", random.IntN(4))
			service := b.services[types.NamespacedName{Namespace: "shop", Name: name}]
			switch step := random.IntN(9); {
			case service == nil || step == 0:
				addressName := []string{"", "x", "y"}[random.IntN(3)]
				pool := []string{"", "", "public"}[random.IntN(3)]
				b.add(name, named(addressName), annotated(poolKey, pool))
			case step == 1:
				b.remove(service)
				ended = append(ended, service)
			case step == 2:
				delete(b.services, service.Key)
			case step == 3 && len(ended) > 0: // a restore of the tenant's etcd
				back := ended[random.IntN(len(ended))]
				b.services[back.Key] = back
			case step == 4: // the process dies with a write under way
				if twin := b.plan(service).Twin; twin != nil {
					late = append(late, func() { b.store(twin) })
				}
				endings := twinplan.Sweep(b.Tenant, b.ParkedTwins(), b.now.Add(time.Hour)).Endings
				late = append(late, func() { b.end(endings...) })
			case step == 5 && len(late) > 0:
				i := random.IntN(len(late))
				late[i]()
				late = slices.Delete(late, i, i+1)
			case b.serve(service).Inherits != nil:
				inheritances++
			}
			for _, twin := range b.twins {
				address := twin.Status.LoadBalancer.Ingress[0].IP
				if pool, known := pools[address]; known && pool != twin.Annotations[poolKey] {
					t.Fatalf("seed %d: %s went from the pool %q to %q", seed, address, pool, twin.Annotations[poolKey])
				}
				pools[address] = twin.Annotations[poolKey]
			}
		}
		for _, write := range late {
			write()
		}
		b.settle(random)
		served := 0
		for _, service := range b.services {
			twin := b.TwinOf(service)
			if twin != nil && twin.Annotations[poolKey] == service.Balancer.Annotations[poolKey] {
				served++
				continue
			}
			refusal := b.plan(service).Refusal
			bothNamesTaken := b.twins[service.Twin] != nil && b.twins[names.OtherName(service.Twin)] != nil
			if refusal.Reason != names.NameConflict || !bothNamesTaken {
				t.Fatalf("seed %d: %s has no twin of its pool (%v): %v", seed, service.Key, refusal, b.holdings())
			}
		}
		if len(b.twinsWhere(b.Keeps)) != served || len(b.ParkedTwins()) > 3 {
			t.Fatalf("seed %d: %d Services have the twins %v", seed, served, b.holdings())
		}
	}
	if inheritances < 100 {
		t.Errorf("only %d twins were taken over", inheritances)
	}
}

func TestARestoredTenantGetsEveryAddressBack(t *testing.T) {
	for seed := range uint64(50) {
		b, random := newBook(), rand.New(rand.NewPCG(seed, 13))
		b.Policy.Services.MaxLoadBalancers, b.Policy.Services.AllowedAddresses = 12, anyAddress
		edits, want := map[string][]edit{}, map[string]string{}
		for i := range 12 {
			name := fmt.Sprint("s", i)
			edits[name] = [][]edit{
				nil,
				{named("shared")},
				{requesting("198.51.100.99"), annotated(sharingKey, "k"), onPort(int32(1 + i))},
			}[random.IntN(3)]
			want[name] = b.TwinName(b.served(name, edits[name]...))
		}
		for _, service := range b.allServices()[:random.IntN(10)] {
			b.remove(service)
		}
		for i := range 12 {
			b.add(fmt.Sprint("s", i), edits[fmt.Sprint("s", i)]...)
		}
		b.now = b.now.Add(time.Duration(random.IntN(2)) * 2 * time.Hour) // kvfleet may have been down for long
		b.sweep()
		b.settle(random)
		got := map[string]string{}
		for _, service := range b.services {
			got[service.Key.Name] = b.TwinName(service)
		}
		check(t, fmt.Sprint("twins with seed ", seed), got, want)
	}
}
