package desired_test

import (
	"maps"
	"net/netip"
	"slices"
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

const firstIP, secondIP = "198.51.100.1", "198.51.100.2"

var anyAddress = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")}

func TestWhoTakesAParkedTwinOver(t *testing.T) {
	inPool := func(pool string) func(*book) {
		return func(b *book) { b.Policy.Services.Annotations = map[string]string{poolKey: pool} }
	}
	tests := []struct {
		name string
		// before and between change the world before the first Service, and after it has been parked.
		before, between func(*book)
		old, next       []edit
		as              string
		inherits        bool
		whyNot          string
	}{
		{name: "the same name", as: "web", inherits: true},
		{name: "another name", as: "api"},
		{name: "the same name in another namespace", as: "web", next: []edit{inNamespace("other")}},
		{
			name:     "the same address name",
			old:      []edit{named("front")},
			as:       "api",
			next:     []edit{named("front")},
			inherits: true,
		},
		{
			name: "the same address name in another namespace",
			old:  []edit{named("front")},
			as:   "api",
			next: []edit{named("front"), inNamespace("other")},
		},
		{name: "an address name that is only the old Service's name", as: "api", next: []edit{named("web")}},
		{name: "the same invalid address name", old: []edit{named("a b")}, as: "api", next: []edit{named("a b")}},
		{
			name:     "a request that policy would refuse, from any namespace",
			as:       "api",
			next:     []edit{requesting(firstIP), inNamespace("other")},
			inherits: true,
		},
		{
			name:     "a request by annotation",
			as:       "api",
			next:     []edit{annotated("lbipam.cilium.io/ips", " "+firstIP)},
			inherits: true,
		},
		{
			name:     "retention has been turned off since",
			between:  func(b *book) { b.Policy.Services.RetainFor = 0 },
			as:       "web",
			inherits: true,
		},
		{
			name:     "the tenant is at its limit",
			between:  func(b *book) { b.Policy.Services.MaxLoadBalancers = 1 },
			as:       "web",
			inherits: true,
		},
		{name: "the same default pool", before: inPool("internal"), as: "web", inherits: true},
		{
			name:     "the default pool, now by name",
			before:   inPool("internal"),
			as:       "web",
			next:     []edit{annotated(poolKey, "internal")},
			inherits: true,
		},
		{name: "the class that stands for none", as: "web", next: []edit{ofClass("plain")}, inherits: true},
		{name: "a neighbour", as: "web", between: func(b *book) { b.ID.Name = "green" }},
		{
			name:    "a namesake of the tenant from another namespace",
			as:      "web",
			between: func(b *book) { b.ID.Namespace = "other" },
		},
		{name: "another installation", as: "web", between: func(b *book) { b.Instance = "other" }},
		{name: "another tenant class", as: "web", next: []edit{ofClass("internal")}, whyNot: "another class"},
		{
			name:    "another infra class",
			between: func(b *book) { b.Policy.Services.InfraClass = "new" },
			as:      "web",
			whyNot:  "another class",
		},
		{
			name: "another primary family", as: "web", whyNot: "another primary IP family",
			next: []edit{func(s *model.Service) { s.Balancer.Families = []corev1.IPFamily{v6, v4} }},
		},
		{
			name:   "a public pool, then the default one",
			before: inPool("internal"),
			old:    []edit{annotated(poolKey, "public")},
			as:     "web",
			whyNot: "another pool",
		},
		{name: "a pool, then none", old: []edit{annotated(poolKey, "public")}, as: "web", whyNot: "another pool"},
		{name: "a default pool that is new", between: inPool("internal"), as: "web", whyNot: "another pool"},
		{
			name:   "another requested address",
			before: func(b *book) { b.Policy.Services.AllowedAddresses = anyAddress },
			as:     "web",
			next:   []edit{requesting("198.51.100.99")},
			whyNot: "requested address is another",
		},
		{
			name:   "a requested address, then none",
			before: func(b *book) { b.Policy.Services.AllowedAddresses = anyAddress },
			old:    []edit{requesting("198.51.100.99")},
			as:     "web",
			whyNot: "requests none",
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			b := newBook()
			rules := &b.Policy.Services
			rules.AllowedPools, rules.TenantClass = []string{"public"}, "plain"
			rules.Classes = map[string]*policy.Services{"internal": {}}
			if test.before != nil {
				test.before(b)
			}
			parked := b.park("web", test.old...)
			if test.between != nil {
				test.between(b)
			}
			service := b.served(test.as, test.next...)
			twin := b.TwinOf(service)
			check(t, "inherited", twin.Name == parked.Name, test.inherits)
			check(t, "still parked", names.IsParked(b.twins[parked.Name]), !test.inherits)
			switch told := twinplan.Provenance(twin); {
			case test.inherits:
				want := "the address " + b.addressOf(service) + " was kept from the earlier Service shop/web"
				check(t, "told", told.Message, want)
			case test.whyNot == "" && told.Exists(),
				test.whyNot != "" && told.Reason != names.AddressNotReturned,
				!strings.Contains(told.Message, test.whyNot):
				t.Errorf("told %v, want %q", told, test.whyNot)
			}
			again := b.plan(service)
			check(t, "the next plan", again.Twin, twin)
			check(t, "its refusal", again.Refusal, desired.Cause{})
			onPlacement := func(note desired.Cause) bool { return note.Reason == names.PlacementKept }
			check(t, "a note on placement", slices.ContainsFunc(again.Notes, onPlacement), false)
		})
	}
}

func TestAnInheritedTwinIsAsANewOneButForItsName(t *testing.T) {
	everything, err := policy.ParseGlob("*")
	if err != nil {
		t.Fatal(err)
	}
	shape := func(b *book) *corev1.Service {
		b.Policy.Services.AllowedAnnotations = []policy.Glob{everything}
		asLocal := func(s *model.Service) { s.Balancer.Local = true }
		twin := b.TwinOf(b.served("api", named("front"), onPort(443), annotated("example.com/new", "x"), asLocal))
		delete(twin.Annotations, names.ServiceUIDAnnotation)
		delete(twin.Annotations, names.InheritedAnnotation)
		delete(twin.Annotations, names.BoundAtAnnotation)
		delete(twin.Annotations, names.KeptAddressAnnotation)
		return twin
	}
	b := newBook()
	b.Policy.Services.AllowedAnnotations = []policy.Glob{everything}
	restricted := func(s *model.Service) { s.Balancer.SourceRanges = []string{"192.0.2.0/24"} }
	b.park("web", named("front"), annotated("example.com/old", "x"), annotated(sharingKey, "k"), restricted)
	got, want := shape(b), shape(newBook())
	check(t, "twins", len(b.twins), 1)
	check(t, "spec", got.Spec, want.Spec)
	check(t, "labels", got.Labels, want.Labels)
	check(t, "annotations", got.Annotations, want.Annotations)
}

func TestServicesAgreeOnWhoGetsWhatInAnyOrder(t *testing.T) {
	for _, reversed := range []bool{false, true} {
		b := newBook()
		b.park("web", named("front"))
		b.park("api")
		services := []*model.Service{
			b.add("web"),
			b.add("api", named("front")),
			b.add("web-v2", named("front")),
			b.add("pinned", requesting(secondIP)),
		}
		order := slices.Clone(services)
		if reversed {
			slices.Reverse(order)
		}
		for _, service := range order {
			b.serve(service)
		}
		check(t, "the first with the address name", b.addressOf(services[1]), firstIP)
		check(t, "the one that requests what the first left", b.addressOf(services[3]), secondIP)
		check(t, "the namesake is told", reasons(b.plan(services[2]).Notes), []names.Reason{names.AddressNameShared})
		if !reversed {
			const why = "another Service has a better claim to it"
			whyNot := "the kept address " + firstIP + " was not returned, since " + why
			check(t, "why not", twinplan.Provenance(b.TwinOf(services[0])).Message, whyNot)
		}
	}
}

func reasons(findings []desired.Cause) (found []names.Reason) {
	for _, f := range findings {
		found = append(found, f.Reason)
	}
	return found
}

func TestATwinInItsGraceIsTakenOverOnlyWhereItWouldBeParked(t *testing.T) {
	for name, test := range map[string]struct {
		policy   func(*policy.Services)
		old      []edit
		inherits bool
	}{
		"retainFor": {policy: func(*policy.Services) {}, inherits: true},
		"retainAfterOffboarding": {
			policy:   func(s *policy.Services) { s.RetainFor, s.RetainAfterOffboarding = 0, 1 },
			inherits: true,
		},
		"no retention": {policy: func(s *policy.Services) { s.RetainFor = 0 }},
		"retain false": {policy: func(*policy.Services) {}, old: []edit{notRetained}},
	} {
		b := newBook()
		test.policy(&b.Policy.Services)
		b.served("web", test.old...)
		check(t, name, b.plan(b.add("web")).Inherits != nil, test.inherits)
	}
}

func TestAServedTwinIsNeverTakenOver(t *testing.T) {
	b := newBook()
	b.served("web", named("front"))
	check(t, "by its address name", b.addressOf(b.served("api", named("front"))), secondIP)
	check(t, "by its address", b.serve(b.add("thief", requesting(firstIP))).Refusal.Reason, names.AddressNotAllowed)
}

func TestAServiceMayRequestItsOwnAddress(t *testing.T) {
	b := newBook()
	web := b.served("web")
	requesting(firstIP)(web)
	check(t, "with retention", b.plan(web).Refusal.Reason, "")
	b.Policy.Services.RetainFor = 0
	check(t, "without", b.plan(web).Refusal.Reason, "")
}

func TestAServiceThatComesToRequestAParkedAddressGetsIt(t *testing.T) {
	b := newBook()
	b.park("old")
	web := b.served("web")
	requesting(firstIP)(web)
	b.serve(web)
	check(t, "twins", b.holdings(), []string{".1 web served", ".2 web parked"})
}

func TestAParkedAddressOfAnotherClassMayNotBeRequested(t *testing.T) {
	b := newBook()
	b.Policy.Services.Classes = map[string]*policy.Services{"internal": {RetainFor: time.Hour}}
	b.park("public")
	db := b.add("db", ofClass("internal"), requesting(firstIP))
	check(t, "by a new Service", b.serve(db).Refusal.Reason, names.AddressNotAllowed)
	cache := b.served("cache", ofClass("internal"))
	requesting(firstIP)(cache)
	check(t, "by a served one", b.serve(cache).Refusal.Reason, names.AddressNotAllowed)
	check(t, "the request on its twin", b.TwinOf(cache).Spec.LoadBalancerIP, "")
	check(t, "twins", b.holdings(), []string{".1 public parked", ".2 cache served"})
}

func TestAnOldRequestForAnAddressThatIsParkedLater(t *testing.T) {
	story := func() (*book, *model.Service) {
		b := newBook()
		old, web := b.served("old"), b.served("web")
		requesting(firstIP)(web)
		check(t, "at first", b.serve(web).Refusal.Reason, names.AddressNotAllowed)
		b.remove(old)
		return b, web
	}
	t.Run("moves a served Service only once it is made again", func(t *testing.T) {
		b, web := story()
		for range 2 {
			check(t, "notes", reasons(b.serve(web).Notes), []names.Reason{names.PlacementKept})
			check(t, "twins", b.holdings(), []string{".1 old parked", ".2 web served"})
			check(t, "the request on its twin", b.TwinOf(web).Spec.LoadBalancerIP, "")
		}
		for _, ip := range []string{"", firstIP} {
			requesting(ip)(web)
			b.serve(web)
		}
		check(t, "after the edit", b.addressOf(web), firstIP)
	})
	t.Run("moves a Service that has no address", func(t *testing.T) {
		b, web := story()
		b.TwinOf(web).Status = corev1.ServiceStatus{}
		b.serve(web)
		check(t, "twins", b.holdings(), []string{".1 web served"})
	})
}

func TestAServedTwinStaysIfNothingCanReplaceIt(t *testing.T) {
	for name, test := range map[string]struct {
		class  string
		change func(b *book, parked *corev1.Service)
	}{
		"services are disabled": {change: func(b *book, _ *corev1.Service) { b.Policy.Services.Enabled = false }},
		"classless is off":      {change: func(b *book, _ *corev1.Service) { b.Policy.Services.Classless = false }},
		"the class is removed": {
			class:  "internal",
			change: func(b *book, _ *corev1.Service) { b.Policy.Services.Classes = nil },
		},
		"the reservation has no address yet": {change: func(_ *book, parked *corev1.Service) {
			parked.Annotations[names.ReservedAnnotation] = "shop/old"
			parked.Spec.LoadBalancerIP, parked.Status = firstIP, corev1.ServiceStatus{}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBook()
			b.Policy.Services.Classes = map[string]*policy.Services{"internal": {RetainFor: time.Hour}}
			parked := b.park("old", ofClass(test.class))
			web := b.served("web", ofClass(test.class))
			test.change(b, parked)
			requesting(firstIP)(web)
			plan := b.plan(web)
			if len(plan.EndFirst) > 0 {
				t.Fatal("the twin is to end")
			}
			check(t, "the request on its twin", plan.Twin.Spec.LoadBalancerIP, "")
		})
	}
}

func TestAServiceWhoseNamesAreBothParkedTakesTheOneThatFits(t *testing.T) {
	for class, want := range map[string]string{"": firstIP, "internal": secondIP} {
		b := newBook()
		b.Policy.Services.Classes = map[string]*policy.Services{"internal": {RetainFor: time.Hour}}
		web := b.served("web")
		for _, next := range []string{"internal", class} {
			b.remove(web)
			b.services[web.Key], web.Balancer.Class = web, next
			check(t, "refusal", b.serve(web).Refusal, desired.Cause{})
		}
		check(t, "address of the class "+class, b.addressOf(web), want)
		check(t, "twins", len(b.twins), 2)
	}
}

func TestABorrowedReservationGoesBackToItsName(t *testing.T) {
	b := newBook()
	b.reserve("web")
	reserved := b.park("api", requesting(firstIP), named("back"))
	check(t, "the label that the finalizer waits on", reserved.Labels[names.ServiceNameLabel], "api")
	api := b.add("api", named("back"))
	check(t, "claimed by the borrower's names", twinplan.Claimed(b.Tenant, reserved), false)
	b.serve(api)
	check(t, "the borrower's successor", b.addressOf(api), secondIP)
	check(t, "what it is told", twinplan.Provenance(b.TwinOf(api)), desired.Cause{})
	web := b.served("web", named("front"))
	check(t, "its own Service", b.addressOf(web), firstIP)
	b.remove(web)
	check(t, "its own Service, renamed", b.addressOf(b.served("web-v2", named("front"))), firstIP)
}

func TestAUIDThatComesBack(t *testing.T) {
	t.Run("takes its own twin, under its first name", func(t *testing.T) {
		b := newBook()
		web := b.served("web")
		b.remove(web)
		b.services[web.Key] = web
		b.serve(web)
		check(t, "twin", b.TwinOf(web).Name, web.Twin)
		check(t, "the UID on it", b.TwinOf(web).Annotations[names.ServiceUIDAnnotation], "")
	})
	for name, hold := range map[string]func(*book, *model.Service){
		"takes its second name if its twin has passed on": func(b *book, _ *model.Service) {
			b.served("api", named("front"))
		},
		"takes its second name if its twin does not fit": func(_ *book, web *model.Service) {
			web.Balancer.Families = []corev1.IPFamily{v6}
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBook()
			web := b.served("web", named("front"))
			b.remove(web)
			hold(b, web)
			b.services[web.Key] = web
			b.serve(web)
			check(t, "twin", b.TwinOf(web).Name, names.OtherName(web.Twin))
			check(t, "address", b.addressOf(web), secondIP)
			delete(b.twins, web.Twin)
			check(t, "twin, once the first name is free", b.TwinName(web), names.OtherName(web.Twin))
		})
	}
	secondName := names.OtherName(names.Twin(serviceUID))
	check(t, "a second name, which is stored", secondName, "afedc5432ffffbfff7fffffffffff350")
}

func TestAnInheritedTwinWinsOverOneThatALateWriteCreated(t *testing.T) {
	b := newBook()
	parked := b.park("web")
	web := b.add("web")
	delete(b.twins, parked.Name)
	late := b.plan(web).Twin
	b.twins[parked.Name] = parked
	b.serve(web)
	b.store(late)
	check(t, "address", b.addressOf(web), firstIP)
	check(t, "the inherited twin is redundant", b.Redundant(b.twins[parked.Name]), false)
	check(t, "the late twin is redundant", b.Redundant(b.twins[late.Name]), true)
	b.end(twinplan.End(b.Tenant, b.twins[late.Name], web, b.now))
	check(t, "twins", b.holdings(), []string{".1 web served"})
}

func TestRetentionThatIsOffLeavesNoTrace(t *testing.T) {
	b := newBook()
	b.Policy.Services.RetainFor = 0
	web := b.add("web", named("a b"), notRetained)
	plan := b.serve(web)
	keys := slices.Sorted(maps.Keys(plan.Twin.Annotations))
	check(t, "annotations", keys, []string{names.FoundByAnnotation, names.TenantAnnotation})
	check(t, "notes", plan.Notes, nil)
	web.Retention.Retain = ""
	b.remove(web)
	check(t, "twins", b.holdings(), nil)
}

func TestBadRetentionIsToldAndCostsNoAddress(t *testing.T) {
	b := newBook()
	web := b.add("web", named("a\x1b[2J"), func(s *model.Service) { s.Retention.Retain = "no" })
	notes := b.serve(web).Notes
	check(t, "notes", reasons(notes), []names.Reason{names.InvalidRetention, names.InvalidRetention})
	check(t, "the name, as text", strings.Contains(notes[0].Message, `"a\x1b[2J"`), true)
	b.remove(web)
	check(t, "twins", b.holdings(), []string{".1 web parked"})
}

func TestWhatATenantWroteOnAnUnmarkedTwinIsNotBelieved(t *testing.T) {
	b := newBook()
	b.Policy.Services.RetainFor = 0
	web := b.served("web")
	twin := b.TwinOf(web)
	delete(twin.Labels, names.InstanceLabel)
	twin.Annotations[names.ReservedAnnotation], twin.Annotations[names.ServiceUIDAnnotation] = "shop/web", serviceUID
	check(t, "its twin", b.TwinOf(web), twin)
	b.remove(web)
	check(t, "twins", b.holdings(), nil)
}

func TestAReservation(t *testing.T) {
	name := types.NamespacedName{Namespace: "shop", Name: "front"}
	tests := []struct {
		name     string
		reserve  twinplan.Reservation
		as       string
		edits    []edit
		inherits bool
	}{
		{name: "goes to its name", as: "front", inherits: true},
		{name: "goes to its name as an address name", as: "web", edits: []edit{named("front")}, inherits: true},
		{name: "does not go to another", as: "web"},
		{
			name:     "of an address needs no request",
			reserve:  twinplan.Reservation{Address: netip.MustParseAddr("198.51.100.9")},
			as:       "front",
			inherits: true,
		},
		{
			name:     "in a pool goes to who asks for that",
			reserve:  twinplan.Reservation{Pool: "public"},
			as:       "front",
			edits:    []edit{annotated(poolKey, "public")},
			inherits: true,
		},
		{name: "in a pool does not go to the default one", reserve: twinplan.Reservation{Pool: "public"}, as: "front"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			b := newBook()
			rules := &b.Policy.Services
			rules.RetainFor, rules.AllowedPools = 0, []string{"public"}
			rules.Annotations = map[string]string{poolKey: "internal"}
			test.reserve.Name = name
			reserved := twinplan.Reserve(b.Tenant, test.reserve, b.now)
			b.store(reserved)
			service := b.served(test.as, append(test.edits, notRetained)...)
			twin := b.TwinOf(service)
			check(t, "inherited", twin.Name == reserved.Name, test.inherits)
			check(t, "notes", b.plan(service).Notes, nil)
			if test.inherits {
				check(t, "requested address", twin.Spec.LoadBalancerIP, reserved.Spec.LoadBalancerIP)
				check(t, "pool", twin.Annotations[poolKey], reserved.Annotations[poolKey])
			}
			b.remove(service)
			check(t, "state after the Service", twinplan.StateOf(b.twins[reserved.Name]), twinplan.AddressReserved)
			check(t, "twins", len(b.twins), 1)
		})
	}
}
