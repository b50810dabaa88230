//go:build bench

package bench

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// factor is how many times larger the second tenant of a comparison is.
const factor = 10

func compare(small, large time.Duration) figures {
	return figures{
		"small-cpu-ms": 1000 * small.Seconds(), "large-cpu-ms": 1000 * large.Seconds(),
		"x-small": float64(large) / float64(small),
	}
}

// BenchmarkClusterServices compares the CPU time to serve a tenant's Services of policy Cluster for
// the first time, at two sizes. That of a start with no Service is taken off both.
func BenchmarkClusterServices(b *testing.B) {
	small, shared := setting(b, "SERVICES", "80"), newWorld(b, kvfleet, lab.Options{})
	inRounds(b, func(int) figures {
		return compare(shared.sibling(b).cpuTimeToServe(small), shared.sibling(b).cpuTimeToServe(factor*small))
	}).report(b)
}

func (w *world) cpuTimeToServe(services int) time.Duration {
	const window, percent = 500 * time.Millisecond, 2
	w.policy += unpaced
	tenant := w.addTenant(nil, 3)
	w.start()
	w.awaitSynced()
	empty := w.cpuTimeAtRest(window, percent)
	w.stop()

	workloads := make([]*workload, services)
	w.each(services, builders, func(i int) {
		workloads[i] = deploy(tenant, fmt.Sprint("web-", i), tenant.VMs, lab.ClusterPolicy)
	})
	w.coldStart(workloads...)
	defer w.stop()
	return w.cpuTimeAtRest(window, percent) - empty
}

// edit returns the change with this number. Whatever it does before it returns is not measured.
type edit func(i int) (change func())

// BenchmarkEdit compares the CPU time of an edit that changes no endpoint, in two tenants of which one
// is ten times as large. Each has a replica of its own, and their edits alternate.
func BenchmarkEdit(b *testing.B) {
	perRound, services := setting(b, "SAMPLES", "15"), setting(b, "SERVICES", "80")
	measure := func(b *testing.B, worlds [2]*world, edits [2]edit) {
		for _, w := range worlds {
			w.awaitRest()
			w.resetRequests()
			defer w.profile("edits")()
		}
		result := inRounds(b, func(round int) figures {
			var took [2][]float64
			for i := range perRound {
				for size, w := range worlds {
					took[size] = append(took[size], float64(w.cpuTimeOfChange(edits[size](round*perRound+i))))
				}
			}
			return compare(time.Duration(median(took[0])), time.Duration(median(took[1])))
		})
		for _, w := range worlds {
			w.awaitEngaged() // a controller that has lost the tenant does no work either
			writes := w.Infra.Requests().Unscheduled().Without("events").Writes()
			w.Must(lab.Equal("infra writes", writes.Summary(), nil))
		}
		result.report(b)
	}

	b.Run("vmi-label", func(b *testing.B) {
		shared, vms := newWorld(b, kvfleet, lab.Options{}), max(1, services/8)
		worlds := [2]*world{shared.sibling(b), shared.sibling(b)}
		measure(b, worlds, [2]edit{worlds[0].labelEdit(vms), worlds[1].labelEdit(factor * vms)})
	})
	b.Run("refused", func(b *testing.B) {
		shared := newWorld(b, kvfleet, lab.Options{})
		worlds := [2]*world{shared.sibling(b), shared.sibling(b)}
		small, large := worlds[0].refuse(services), worlds[1].refuse(factor*services)
		for _, kind := range []struct {
			name string
			of   func(*crowded) edit
		}{{"other-class-pod", (*crowded).otherClassEdit}, {"deletion", (*crowded).deletionEdit}} {
			b.Run(kind.name, func(stage *testing.B) {
				small.T, large.T = stage, stage
				defer func() { small.T, large.T = b, b }()
				measure(stage, worlds, [2]edit{kind.of(small), kind.of(large)})
			})
		}
	})
}

// cpuTimeOfChange includes any renewal of a Lease that falls into its time, so take a median.
func (w *world) cpuTimeOfChange(change func()) time.Duration {
	before := w.cpuTime()
	change()
	return w.awaitStill() - before
}

func (w *world) awaitStill() (cpuTime time.Duration) { return w.cpuTimeAtRest(50*time.Millisecond, 1) }

// labelEdit serves n Local Services that each run on all of n VMs, and changes a label of one VMI.
func (w *world) labelEdit(n int) edit {
	w.policy += unpaced
	tenant, workloads := w.addTenant(nil, n), make([]*workload, n)
	w.each(n, builders, func(i int) { workloads[i] = deploy(tenant, fmt.Sprint("web-", i), tenant.VMs) })
	w.coldStart(workloads...)
	return func(i int) func() {
		return func() { tenant.VMs[0].Edit(func(vmi *lab.VMI) { vmi.Labels["example.com/edit"] = strconv.Itoa(i) }) }
	}
}

// crowded is a tenant that may have one load balancer, and asks for many more.
type crowded struct {
	*world
	tenant  *lab.Tenant
	refused []*lab.Service
}

func (w *world) refuse(services int) *crowded {
	w.policy += unpaced + "      services: {maxLoadBalancers: 1}\n"
	c := &crowded{world: w, tenant: w.addTenant(nil, 3), refused: make([]*lab.Service, services)}
	w.coldStart(deploy(c.tenant, "first", c.tenant.VMs))
	w.each(services, builders, func(i int) { c.refused[i] = c.newService() })
	w.Within(limit, w.replicas[0].Reports(float64(services), "kvfleet_services", "state=refused"))
	return c
}

func (c *crowded) newService() *lab.Service {
	return c.tenant.NewService(c.Lab.Unique("web"), lab.ClusterPolicy)
}

// otherClassEdit moves a pod of a Service that is another load balancer's.
func (c *crowded) otherClassEdit() edit {
	other := deploy(c.tenant, "other", c.tenant.VMs, func(service *corev1.Service) {
		service.Spec.LoadBalancerClass = new("example.com/other")
	})
	return func(int) func() { return other.toggle }
}

// deletionEdit deletes the oldest refused Service, after adding one so that the tenant keeps its size.
func (c *crowded) deletionEdit() edit {
	return func(i int) func() {
		added := c.newService()
		c.refused = append(c.refused, added)
		c.Eventually(added.HasCondition("kvfleet.io/Ready", "TooManyLoadBalancers"))
		c.awaitStill()
		return c.refused[i].Delete
	}
}
