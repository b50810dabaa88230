package desired_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

func withPorts(ports ...int32) edit {
	return func(s *model.Service) {
		s.Balancer.Ports = nil
		for _, port := range ports {
			s.Balancer.Ports = append(s.Balancer.Ports,
				corev1.ServicePort{Name: fmt.Sprint("p", port), Port: port, NodePort: 30000 + port})
		}
	}
}

func asLocal(s *model.Service) { s.Balancer.Local = true }

func TestNodePortQuota(t *testing.T) {
	edited := func(edits ...edit) func(*book) *model.Service {
		return func(b *book) *model.Service {
			web := b.served("web", withPorts(1, 2, 3))
			for _, edit := range edits {
				edit(web)
			}
			return web
		}
	}
	for _, test := range []struct {
		name string
		// story returns the Service to serve. The tenant may have four node ports.
		story   func(*book) *model.Service
		refused bool
		// twin is the ports and the traffic policy of the Service's twin.
		twin   string
		parked int
	}{
		{name: "a new twin that fits", twin: "[1 2 3] Local", story: func(b *book) *model.Service {
			return b.add("web", withPorts(1, 2, 3), asLocal)
		}},
		{name: "Local counts one more", refused: true, story: func(b *book) *model.Service {
			return b.add("web", withPorts(1, 2, 3, 4), asLocal)
		}},
		{name: "ports without node ports are free", twin: "[1 2 3 4 5] Cluster", story: func(b *book) *model.Service {
			b.Policy.Services.AllocateNodePorts = new(false)
			return b.add("web", withPorts(1, 2, 3, 4, 5))
		}},
		{
			name:   "the oldest parked twin gives way",
			twin:   "[1 2] Cluster",
			parked: 1,
			story: func(b *book) *model.Service {
				b.park("a", withPorts(1, 2))
				b.park("b")
				return b.add("web", withPorts(1, 2))
			},
		},
		{name: "none gives way in vain", refused: true, parked: 1, story: func(b *book) *model.Service {
			b.park("a")
			return b.add("web", withPorts(1, 2, 3, 4, 5))
		}},
		{name: "growth that fits", story: edited(withPorts(1, 2, 3, 4)), twin: "[1 2 3 4] Cluster"},
		{
			name:    "new ports beyond it",
			story:   edited(withPorts(8, 9, 1, 2, 3)),
			refused: true,
			twin:    "[8 1 2 3] Cluster",
		},
		{name: "other ports in place of the old", story: edited(withPorts(5, 6, 7, 8)), twin: "[5 6 7 8] Cluster"},
		{name: "Local beyond it", refused: true, twin: "[1 2 3] Cluster", story: func(b *book) *model.Service {
			b.served("other")
			return edited(asLocal)(b)
		}},
		{name: "a parked twin gives way to growth", twin: "[1 2 3 4] Cluster", story: func(b *book) *model.Service {
			b.park("a")
			return edited(withPorts(1, 2, 3, 4))(b)
		}},
		{name: "a lowered quota takes nothing", twin: "[1 2 9] Cluster", story: func(b *book) *model.Service {
			web := edited(withPorts(1, 2, 9))(b)
			b.Policy.Services.MaxNodePorts = 0
			return web
		}},
		{name: "nor from an inherited twin", twin: "[1 2] Cluster", story: func(b *book) *model.Service {
			b.park("web", withPorts(1, 2))
			b.Policy.Services.MaxNodePorts = 0
			return b.add("web", withPorts(1, 2))
		}},
	} {
		t.Run(test.name, func(t *testing.T) {
			b := newBook()
			b.Policy.Services.MaxNodePorts = 4
			web := test.story(b)
			for range 2 {
				check(t, "refused", b.serve(web).Refusal.Reason == names.TooManyNodePorts, test.refused)
				check(t, "twin", describePorts(b.TwinOf(web)), test.twin)
				check(t, "parked twins", len(b.ParkedTwins()), test.parked)
			}
		})
	}
}

func describePorts(twin *corev1.Service) string {
	if twin == nil {
		return ""
	}
	var ports []int32
	for _, port := range twin.Spec.Ports {
		ports = append(ports, port.Port)
	}
	return fmt.Sprint(ports, " ", twin.Spec.ExternalTrafficPolicy)
}

func TestParkedTwinsGiveWayToAnExhaustedPoolOneAtATime(t *testing.T) {
	for allocator, exhaust := range map[string]func(*book, *corev1.Service){
		"MetalLB": func(b *book, _ *corev1.Service) {
			b.allocationEvent = `Failed to allocate IP for "infra/a0": no available IPs`
		},
		"kube-vip": func(b *book, _ *corev1.Service) {
			b.allocationEvent = "Error syncing load balancer: no addresses available in [infra] range [a-b]"
		},
		"Cilium": func(_ *book, twin *corev1.Service) {
			twin.Status.Conditions = []metav1.Condition{
				{Type: "cilium.io/IPAMRequestSatisfied", Status: metav1.ConditionFalse, Reason: "out_of_ips"},
			}
		},
	} {
		t.Run(allocator, func(t *testing.T) {
			b := newBook()
			b.Policy.Services.AllowedPools = []string{"other"}
			b.reserve("r")
			b.park("elsewhere", annotated(poolKey, "other"))
			b.park("a")
			b.park("b")
			b.allocationEvent = "unknown pool"
			web := b.add("web")
			reconcile := func() {
				for range 4 {
					b.serve(web)
				}
			}
			reconcile()
			check(t, "parked for another reason", len(b.ParkedTwins()), 4)

			exhaust(b, b.TwinOf(web))
			reconcile()
			left := []string{" web served", ".1 r reserved", ".2 elsewhere parked", ".4 b parked"}
			check(t, "twins", b.holdings(), left)

			b.now = b.now.Add(b.plan(web).Recheck) // a neighbour got the address
			reconcile()
			b.now = b.now.Add(time.Minute)
			reconcile()
			check(t, "twins later", b.holdings(), []string{" web served", ".1 r reserved", ".2 elsewhere parked"})

			b.TwinOf(web).Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "198.51.100.4"}}
			check(t, "the annotation once served", b.serve(web).Twin.Annotations[names.DisplacesAnnotation], "")
		})
	}
}

func TestParkedTwinsGiveWayToTheInfraClustersLimits(t *testing.T) {
	quota := func(resource string, requested, used, limited int) string {
		return fmt.Sprintf(`services "a0" is forbidden: exceeded quota: q, requested: %s=%d, used: %[1]s=%[3]d, `+
			`limited: %[1]s=%[4]d`, resource, requested, used, limited)
	}
	const rangeIsFull = "Internal error occurred: failed to allocate a nodePort: range is full"
	for refusal, want := range map[string][]string{
		quota("services.loadbalancers", 1, 5, 5): {"a"},
		quota("count/services", 1, 6, 5):         {"a", "b"},
		quota("services", 1, 9, 5):               nil,
		quota("services.nodeports", 2, 9, 9):     {"a"},
		quota("services.nodeports", 3, 9, 9):     {"a", "b"},
		rangeIsFull:                              {"a"},
		"etcdserver: request timed out":          nil,
	} {
		b := newBook()
		b.reserve("r")
		b.park("a", withPorts(1, 2))
		b.park("b")
		var got []string
		for _, ending := range twinplan.MakeRoomInInfra(b.Tenant, refusal) {
			got = append(got, ending.Twin.Labels[names.ServiceNameLabel])
		}
		check(t, refusal, got, want)
	}
}
