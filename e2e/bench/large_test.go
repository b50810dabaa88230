//go:build bench

package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// unpaced is one more override. At the default write rate, a large tenant's times would be the limit's.
const unpaced = `  - namespace: "*"
    policy:
      limits: {writeBurst: 1000000}
`

// BenchmarkLargeTenant serves one tenant with a Service for every two Nodes and 100 pods for each
// Service. From 100 Nodes up, a VM holds pods of 50 Services, so a change touches as much at any size.
func BenchmarkLargeTenant(b *testing.B) {
	var smaller growth
	changes := setting(b, "SAMPLES", "100")
	for _, nodes := range sizes(b, "NODES", "100,1000", 4) {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			w := newWorld(b, kvfleet, lab.Options{})
			w.policy += unpaced
			empty := w.emptyFootprint()
			tenant := w.addTenant(nil, nodes)
			ring, workloads := slices.Concat(tenant.VMs, tenant.VMs), make([]*workload, nodes/2)
			w.each(len(workloads), builders, func(i int) {
				workloads[i] = deploy(tenant, fmt.Sprint("web-", i), ring[2*i:][:min(100, nodes)])
			})
			internal := &workload{Service: tenant.NewService("internal", clusterIP), all: workloads[0].all}

			took := w.coldStart(workloads...)
			// The wait also lets the timers of the start run out, which would count as reconciles.
			time.Sleep(period(b, "SETTLE", "10"))
			w.awaitRest()
			used := w.footprint(w.replicas[0])
			started := figures{
				"start-s": took.Seconds(), "cpu-s": used.cpuSeconds, "PSS-MiB": used.pss,
				"added-PSS-MiB": used.pss - empty.pss, "added-heap-MiB": used.liveHeap - empty.liveHeap,
			}
			smaller.add(nodes, started, "start-s", "cpu-s", "added-PSS-MiB", "added-heap-MiB")
			w.stage(b, "start", func(*testing.B) figures { return started })

			vm := func(i int) *lab.VM { return tenant.VMs[i%nodes] }
			w.costStage(b, "heartbeat", changes, func(i int) { vm(i).SetNodeReady(corev1.ConditionTrue) })
			w.costStage(b, "vmi-condition", changes, func(i int) { vm(i).Edit(flipCondition) })
			w.costStage(b, "clusterip-slice", changes, func(int) { internal.toggle() })
			w.costStage(b, "pod", changes, func(i int) {
				changed := workloads[i%len(workloads)]
				w.timeUntilServed([]*workload{changed}, changed.toggle)
			})
			w.costStage(b, "service", changes, func(i int) {
				changed, value := workloads[i%len(workloads)], fmt.Sprintf("web-%d.example.com", i)
				changed.Edit(func(service *corev1.Service) {
					metav1.SetMetaDataAnnotation(&service.ObjectMeta, hostnameKey, value)
				})
				w.Eventually(changed.TwinHas(func(twin *corev1.Service) error {
					return lab.Equal(hostnameKey, twin.Annotations[hostnameKey], value)
				}))
			})
			w.costStage(b, "migration", max(1, changes/10), func(i int) {
				touched := slices.DeleteFunc(slices.Clone(workloads), func(on *workload) bool {
					return !slices.Contains(on.on, vm(i))
				})
				w.timeUntilServed(touched, vm(i).Migrate)
			})
		})
	}
}

// hostnameKey is an annotation that the policy allows.
const hostnameKey = "external-dns.alpha.kubernetes.io/hostname"

// costStage reports the work that one of n changes causes.
func (w *world) costStage(b *testing.B, name string, n int, change func(i int)) {
	w.stage(b, name, func(*testing.B) figures {
		reconciles := func() float64 { return w.scrape(w.replicas[0])("controller_runtime_reconcile_total") }
		w.resetRequests()
		defer w.profile("changes")()
		reconciled, cpu := reconciles(), w.usage().cpuSeconds
		for i := range n {
			change(i)
		}
		w.awaitRest()
		cpu = w.usage().cpuSeconds - cpu
		w.awaitEngaged() // a controller that has lost the tenant does no work either
		requests := w.requests().Without("events")
		return figures{
			"cpu-ms/change": 1000 * cpu / float64(n), "reconciles/change": (reconciles() - reconciled) / float64(n),
			"reads/change":  float64(len(requests.Reads())) / float64(n),
			"writes/change": float64(len(requests.Writes())) / float64(n),
		}
	})
}

func clusterIP(service *corev1.Service) {
	service.Spec.Type, service.Spec.ExternalTrafficPolicy = corev1.ServiceTypeClusterIP, ""
}

// flipCondition connects the guest agent, or disconnects it.
func flipCondition(vmi *lab.VMI) {
	if len(vmi.Status.Conditions) > 0 {
		vmi.Status.Conditions = nil
		return
	}
	vmi.Status.Conditions = []kubevirtv1.VirtualMachineInstanceCondition{{
		Type: kubevirtv1.VirtualMachineInstanceAgentConnected, Status: corev1.ConditionTrue,
		LastProbeTime: metav1.Now(),
	}}
}
