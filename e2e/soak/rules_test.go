package soak

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// script writes a history by hand. It begins with the Service shop/web and its twin.
type script struct {
	history
	now       version
	web, twin *corev1.Service
}

const scriptAddress = "198.18.0.1"

func newScript() *script {
	s := &script{
		history: history{
			retired:   map[types.UID]retirement{},
			retainFor: map[string]time.Duration{"infra": time.Minute},
		},
	}
	s.store(&clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "infra", Name: "shop", UID: "cluster"}}, false)
	s.web = s.show("shop", "web", "1", scriptAddress)
	s.twin = s.makeTwin(s.web)
	return s
}

func (s *script) store(object client.Object, deleted bool) {
	s.now.revision++
	s.now.object, s.now.deleted = object.DeepCopyObject().(client.Object), deleted
	s.infra = append(s.infra, s.now)
}

func (s *script) show(tenant, name string, uid types.UID, address string) *corev1.Service {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: tenant, Name: name, UID: uid}}
	service.Spec.Type = corev1.ServiceTypeLoadBalancer
	service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{
		{IP: address},
	}
	s.tenants = append(s.tenants, version{object: service})
	return service
}

func (s *script) makeTwin(service *corev1.Service) *corev1.Service {
	twin := service.DeepCopy()
	twin.Namespace, twin.Name = "infra", nameFromUID(service.UID)
	s.store(twin, false)
	return twin
}

func (s *script) deleteWeb() *script {
	s.retired[s.web.UID] = retirement{s.now.moment, s.now.seen}
	s.tenants = append(s.tenants, version{object: s.web, deleted: true})
	return s
}

func (s *script) park(tenant string) *script {
	s.twin.Labels, s.twin.Annotations = map[string]string{
		parkedLabel: "true",
	}, map[string]string{
		tenantAnnotation: "infra/" + tenant,
	}
	s.store(s.twin, false)
	return s
}

func (s *script) handTo(heir *corev1.Service) {
	s.twin.Labels, s.twin.Annotations = nil, map[string]string{heirAnnotation: string(heir.UID)}
	s.store(s.twin, false)
}

func (s *script) releaseAfter(wait time.Duration) {
	s.now.seen = s.now.seen.Add(wait)
	s.store(s.twin, true)
}

func TestCheckerKnowsTheRulesOfRetention(t *testing.T) {
	for _, test := range []struct {
		name string
		play func(*script)
		want []string
	}{
		{"an address comes back", func(s *script) {
			s.deleteWeb().park("shop").handTo(s.show("shop", "web", "2", scriptAddress))
		}, nil},
		{"an address expires", func(s *script) { s.deleteWeb().park("shop").releaseAfter(time.Minute) }, nil},
		{"a late twin gives way to the inherited one", func(s *script) {
			heir := s.show("shop", "web", "2", "")
			s.deleteWeb().park("shop").handTo(heir)
			s.store(s.makeTwin(heir), true)
		}, nil},
		{"a twin is not parked", func(s *script) { s.deleteWeb().releaseAfter(0) }, []string{earlyRelease}},
		{"a parked twin goes too soon", func(s *script) {
			s.deleteWeb().park("shop").releaseAfter(50 * time.Second)
		}, []string{earlyRelease}},
		{"a live Service's twin is parked", func(s *script) { s.park("shop") }, []string{liveRelease}},
		{"a twin is parked for a stranger", func(s *script) { s.deleteWeb().park("bank") }, []string{changedTenant}},
		{"a stranger inherits", func(s *script) {
			s.deleteWeb().park("shop").handTo(s.show("bank", "web", "2", ""))
		}, []string{changedTenant}},
		{"a stranger shows the address", func(s *script) {
			s.deleteWeb().park("shop").show("bank", "web", "2", scriptAddress)
		}, []string{changedTenant}},
		{"a live Service's twin is inherited", func(s *script) {
			s.handTo(s.show("shop", "api", "2", scriptAddress))
		}, []string{twoServices, liveRelease}},
		{"a Service comes back to a new address", func(s *script) {
			s.deleteWeb().park("shop").makeTwin(s.show("shop", "web", "2", "198.18.0.2"))
		}, []string{notReturned}},
	} {
		s := newScript()
		test.play(s)
		if got := judge(s.history); !slices.Equal(rulesOf(got), test.want) {
			t.Errorf("%s: got %v, want %q", test.name, got, test.want)
		}
	}
}

func rulesOf(violations []violation) (rules []string) {
	for _, violation := range violations {
		rules = append(rules, violation.rule)
	}
	return slices.Compact(rules)
}
