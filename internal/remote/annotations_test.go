package remote

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const poolKey = "metallb.io/address-pool"

func loadBalancer(name, class string, annotations map[string]string) *corev1.Service {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations}}
	service.Spec.Type = corev1.ServiceTypeLoadBalancer
	if class != "" {
		service.Spec.LoadBalancerClass = &class
	}
	return service
}

func (f *fixture) policyWith(class, pattern string) *policy.Policy {
	glob, err := policy.ParseGlob(pattern)
	if err != nil {
		f.Fatal(err)
	}
	rules := *policy.Default(tenant.ID{})
	rules.Services.TenantClass, rules.Services.AllowedAnnotations = class, []policy.Glob{glob}
	return &rules
}

func (f *fixture) expectAnnotations(service string, want map[string]string) {
	f.Helper()
	time.Sleep(2 * time.Second)
	synctest.Wait()
	got := f.conn.Services.Get(store.Key{Name: service}).Balancer.Annotations
	if !maps.Equal(got, want) || f.conn.Err() != nil {
		f.Errorf("%s has %v, want %v; the connection's error is %v", service, got, want, f.conn.Err())
	}
}

func TestOnlyTheAnnotationsThatPolicyNeedsAreCached(t *testing.T) {
	withFixture(t, func(f *fixture) {
		all := map[string]string{"a/key": "1", "b/key": "2", poolKey: "public"}
		f.Put(loadBalancer("classless", "", all))
		f.Put(loadBalancer("classed", "other", all))
		f.trimFor = f.policyWith("", "a/*")
		f.mustConnect()
		f.expectAnnotations("classless", map[string]string{"a/key": "1", "b/key": "", poolKey: "public"})
		f.expectAnnotations("classed", nil)

		lists := len(f.Requests("list"))
		f.conn.SetPolicy(f.policyWith("", "a/*"))
		f.expectAnnotations("classed", nil)
		if got := len(f.Requests("list")); got != lists {
			f.Errorf("an equal policy caused %d lists", got-lists)
		}

		f.conn.SetPolicy(f.policyWith("other", "*"))
		f.expectAnnotations("classless", all)
		f.expectAnnotations("classed", all)
	})
}

func TestAnnotationsThatAreNotPassedOnTakeLittleMemory(t *testing.T) {
	withFixture(t, func(f *fixture) {
		many := map[string]string{}
		for i := range 10_000 {
			many[fmt.Sprint("key-", i)] = "value"
		}
		f.Put(loadBalancer("many", "", many))
		f.Put(loadBalancer("large", "", map[string]string{"key": strings.Repeat("x", 250<<10)}))
		f.trimFor = policy.Default(tenant.ID{})
		f.mustConnect()
		if got := f.conn.cachedBytes.Load(); got > 32<<10 {
			f.Errorf("the cache takes %d bytes", got)
		}
	})
}
