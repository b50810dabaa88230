//go:build bench

package bench

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// limitedPolicy takes the limit in KiB, and lifts every other limit that could refuse a Service first.
const limitedPolicy = `defaults:
  services: {allowedAnnotations: [example.com/*], maxLoadBalancers: 10000, maxNodePorts: 50000}
  limits: {cacheBytes: %dKi, writeBurst: 1000000}
`

// BenchmarkByteLimit has a tenant add Services of one shape until it, or its newest Services, are
// refused. It gives the most heap that this caused, as a multiple of limits.cacheBytes.
func BenchmarkByteLimit(b *testing.B) {
	const mostSteps = 40
	limitKiB := setting(b, "LIMIT_KIB", "2048")
	annotated := func(s *corev1.Service) {
		s.Annotations = map[string]string{"example.com/note": strings.Repeat("x", 16<<10)}
	}
	manyPorts := func(s *corev1.Service) {
		for port := range int32(50) {
			s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Name: fmt.Sprint("p", port), Port: 1000 + port})
		}
	}
	for _, shape := range []struct {
		name string
		// step is how many Services are added at a time, for each 512 KiB of the limit.
		vms, step int
		edit      func(*corev1.Service)
		// orphaned Services are deleted with no finalizer on them, so that their twins stay for the grace.
		orphaned bool
	}{
		{"cluster-ip", 1, 100, clusterIP, false},
		{"plain", 3, 15, func(*corev1.Service) {}, false},
		{"annotations", 3, 3, annotated, false},
		{"ports", 3, 4, manyPorts, false},
		{"policy-cluster", 50, 15, lab.ClusterPolicy, false},
		{"endpoints", 50, 4, func(*corev1.Service) {}, false},
		{"orphans", 3, 5, annotated, true},
	} {
		b.Run("shape="+shape.name, func(b *testing.B) {
			shape.step *= max(1, limitKiB/512)
			w := newWorld(b, kvfleet, lab.Options{})
			w.policy = fmt.Sprintf(limitedPolicy, limitKiB)
			tenant := w.addTenant(nil, shape.vms)
			w.coldStart(deploy(tenant, "first", tenant.VMs[:1]))
			w.awaitRest()
			if shape.orphaned {
				tenant.Proxy.Inject(lab.Status(http.StatusServiceUnavailable).On("patch", "services"))
			}
			r := w.replicas[0]
			empty, most, made := w.liveHeap(r), 0.0, 0
			for refused := false; !refused; made += shape.step {
				if made >= mostSteps*shape.step {
					b.Fatalf("%d Services, and none is refused", made)
				}
				added := make([]*lab.Service, shape.step)
				w.each(shape.step, builders, func(i int) {
					added[i] = tenant.NewService(fmt.Sprint("web-", made+i), shape.edit)
				})
				if added[0].Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
					w.each(shape.step, builders, func(i int) { added[i].RunOn(tenant.VMs...) })
				}
				w.awaitQuiet(r)
				sum := w.scrape(r)
				most = max(most, w.liveHeap(r)-empty)
				refused = sum("kvfleet_tenants", "state=refused")+sum("kvfleet_services", "state=refused") > 0
				if shape.orphaned {
					w.each(shape.step, builders, func(i int) { added[i].Delete() })
				}
			}
			figures{"services": float64(made), "x-limit": most * 1024 / float64(limitKiB)}.report(b)
		})
	}
}

// awaitQuiet waits for a second with no write that succeeds. Unlike awaitRest it ignores retries.
func (w *world) awaitQuiet(r replica) {
	w.Within(limit, func() error {
		before := w.scrape(r)("kvfleet_writes_total", "result=success")
		time.Sleep(time.Second)
		return lab.Equal("writes in a second", w.scrape(r)("kvfleet_writes_total", "result=success")-before, 0)
	})
}
