//go:build bench

package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// BenchmarkPropagation times a pod leaving or joining a VM until the infra slice shows it. Samples
// of the floor alternate with the controller's, which gets a change every 200 ms.
func BenchmarkPropagation(b *testing.B) {
	const pause, budget = 100 * time.Millisecond, 25 * time.Second
	most := setting(b, "SAMPLES", "100")
	sideBySide(b, func(b *testing.B, c controller) {
		for _, vms := range sizes(b, "VMS", "3,100", 2) {
			b.Run(fmt.Sprint("vms=", vms), func(b *testing.B) {
				w := newWorld(b, c, lab.Options{})
				p := w.newProbe(vms)
				w.coldStart(p.served)
				p.copySlices()
				w.awaitRest()
				w.resetRequests()

				var took, floor samples
				for began := time.Now(); len(took) < 2 || len(took) < most && time.Since(began) < budget; {
					took, floor = append(took, p.sample(pause)), append(floor, p.sampleFloor(pause))
				}
				requests, n := w.requests().Without("events"), float64(len(took))
				figures{
					"p50-ms": took.ms(50), "max-ms": took.ms(100), "floor-p50-ms": floor.ms(50), "x-floor": took.ms(50) / floor.ms(50),
					"reads/change": float64(len(requests.Reads())) / n, "writes/change": float64(len(requests.Writes())) / n, "changes": n,
				}.report(b)
			})
		}
	})
}

// probe is a Service that the controller serves, and a like one for the floor: the same two writes
// with no controller between them. Nothing announces the tenant of the second.
type probe struct {
	*world
	served, bare *workload
	// slice is the infra slice of bare that lists its last VM.
	slice *discoveryv1.EndpointSlice
}

func (w *world) newProbe(vms int) *probe {
	tenant := w.addTenant(nil, vms)
	// The floor's slices are copies, so they name the same VMs.
	return &probe{world: w, served: deploy(tenant, "web", tenant.VMs), bare: deploy(w.buildTenant(nil, 0), "web", tenant.VMs)}
}

// copySlices serves bare by hand, with what the controller has written for served.
func (p *probe) copySlices() {
	owner := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.bare.Tenant.Namespace, Name: p.bare.TwinName()},
		Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone},
	}
	p.Create(p.Lab.Infra, owner)
	for _, slice := range p.slicesOf(p.served) {
		labels := p.bare.TwinLabels()
		labels[discoveryv1.LabelServiceName], labels[discoveryv1.LabelManagedBy] = owner.Name, "floor"
		slice.ObjectMeta = metav1.ObjectMeta{
			Namespace: owner.Namespace, Name: slice.Name, Labels: labels,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("Service"))},
		}
		p.Create(p.Lab.Infra, slice)
		if slices.ContainsFunc(slice.Endpoints, p.isLast) {
			p.slice = slice
		}
	}
	p.slice.ResourceVersion, p.slice.ManagedFields = "", nil
	lab.EditStatus(p.Fleet, p.bare.Tenant.Server, p.bare.Namespace, p.bare.Name, func(service *corev1.Service) {
		service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}}
	})
	p.awaitServed(p.bare)
}

func (p *probe) isLast(endpoint discoveryv1.Endpoint) bool {
	return endpoint.Addresses[0] == p.bare.all[len(p.bare.all)-1].IPv4
}

func (p *probe) sample(pause time.Duration) time.Duration {
	time.Sleep(pause)
	return p.timeUntilServed([]*workload{p.served}, p.served.toggle)
}

func (p *probe) sampleFloor(pause time.Duration) time.Duration {
	next := p.slice.DeepCopy()
	if len(p.bare.on) == len(p.bare.all) {
		next.Endpoints = slices.DeleteFunc(next.Endpoints, p.isLast)
	}
	time.Sleep(pause)
	return p.timeUntilServed([]*workload{p.bare}, func() {
		p.bare.toggle()
		p.Must(p.Lab.Infra.Update(p.Context(), next))
	})
}
