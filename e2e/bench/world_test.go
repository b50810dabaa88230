//go:build bench

package bench

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const (
	// limit bounds the wait for a state that should come.
	limit = 5 * time.Minute
	// builders is enough concurrent writers to keep the API servers busy.
	builders = 16
)

// world is a lab with one controller under measurement.
type world struct {
	*lab.Fleet
	*observer
	controller controller
	// policy is the body of kvfleet's config file.
	policy string
	// shards and flags are passed to each replica that starts from now on.
	shards int
	flags  []string
	// tenants are those that the controller is to serve.
	tenants []*lab.Tenant
	// processes are the controller's, and replicas the same ones if it is kvfleet.
	processes []*lab.Process
	replicas  []replica
	// abandon ends the lab's context.
	abandon func()
}

// newWorld starts fresh servers, so that no experiment pays for the leftovers of another.
func newWorld(b *testing.B, c controller, options lab.Options) *world {
	ctx, cancel := context.WithCancel(context.Background())
	defer b.Cleanup(cancel) // runs first, and so spares the fleet deleting its objects one by one
	l, err := lab.Start(ctx, options)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		if err := l.Stop(); err != nil {
			b.Error(err)
		}
	})
	f := l.NewFleet(b)
	f.ClusterWide = true
	return &world{Fleet: f, observer: observe(f), controller: c, policy: policy, shards: shards, abandon: cancel}
}

// sibling adds an installation to the lab that watches only its own namespaces. It has one shard, so
// that Leases cost next to nothing.
func (w *world) sibling(b *testing.B) *world {
	f := w.Lab.NewFleet(b)
	b.Cleanup(w.abandon)
	return &world{Fleet: f, observer: w.observer, controller: kvfleet, policy: policy, shards: 1, abandon: w.abandon}
}

// stage runs one of several measurements that share the world. A failure ends them all.
func (w *world) stage(b *testing.B, name string, measure func(*testing.B) figures) {
	passed := b.Run(name, func(stage *testing.B) {
		w.T = stage
		defer func() { w.T = b }()
		measure(stage).report(stage)
	})
	if !passed {
		b.FailNow()
	}
}

// each calls do with 0 to n-1, from so many goroutines.
func (w *world) each(n, goroutines int, do func(i int)) {
	var group sync.WaitGroup
	for first := range min(n, goroutines) {
		group.Go(func() {
			for i := first; i < n && !w.T.Failed(); i += goroutines {
				do(i)
			}
		})
	}
	group.Wait()
	if w.T.Failed() {
		w.T.Fatalf("a concurrent step failed")
	}
}

// buildTenant makes a tenant in a namespace of its own, with two VMs to a host. Each has a launcher and a Node.
func (w *world) buildTenant(server *lab.Server, vms int) *lab.Tenant {
	tenant := w.BuildTenant(lab.TenantOptions{Namespace: w.NewNamespace(), Server: server})
	made := make([]*lab.VM, vms)
	w.each(vms, builders, func(i int) {
		own := *tenant // NewVM appends to VMs without a lock
		made[i] = own.NewVM(func(vmi *lab.VMI) { vmi.Status.NodeName = lab.Host(i / 2) }).Join()
		made[i].CreateLauncherPod()
	})
	tenant.VMs = made
	return tenant
}

// addTenant is buildTenant for a tenant that the controller serves.
func (w *world) addTenant(server *lab.Server, vms int) *lab.Tenant {
	tenant := w.buildTenant(server, vms).AnnounceByCluster()
	w.tenants = append(w.tenants, tenant)
	return tenant
}

// workload is a Service and the VMs that now hold its pods.
type workload struct {
	*lab.Service
	on []*lab.VM
	// all are the VMs that it started on.
	all []*lab.VM
}

// deploy creates a Service with a pod on each VM. The last VM's kube-proxy reports a pod at all times, so
// a pod that toggle puts back waits for one health check, and not for the warm-up. So does that of the VM with
// the first name, which kvfleet asks whether the node ports are open.
func deploy(tenant *lab.Tenant, name string, vms []*lab.VM, edits ...func(*corev1.Service)) *workload {
	service := tenant.NewService(name, edits...).RunOn(vms...)
	if service.Spec.HealthCheckNodePort != 0 {
		first := slices.MinFunc(vms, func(a, b *lab.VM) int { return cmp.Compare(a.Name, b.Name) })
		for vm := range sets.New(first, vms[len(vms)-1]) {
			vm.ReportLocalPod(service)
		}
	}
	return &workload{Service: service, on: vms, all: vms}
}

// toggle takes the pod off the last VM, or puts it back, in one write to the tenant.
func (w *workload) toggle() {
	if len(w.on) == len(w.all) {
		w.on = w.all[:len(w.all)-1]
	} else {
		w.on = w.all
	}
	w.RunOn(w.on...)
}

// coldStart starts the controller and returns how long it takes to serve the workloads.
func (w *world) coldStart(workloads ...*workload) time.Duration {
	var save func()
	took := w.timeUntilServed(workloads, func() {
		w.start()
		save = w.profile("start")
	})
	save()
	return took
}

// timeUntilServed is the time from the start of change until the last workload is served.
func (w *world) timeUntilServed(workloads []*workload, change func()) time.Duration {
	began := time.Now()
	change()
	took := w.awaitServed(workloads...).Sub(began)
	if took <= 0 {
		w.T.Fatalf("everything was served before the change")
	}
	return took
}

// awaitServed returns the moment at which the last of the workloads came to be served.
func (w *world) awaitServed(workloads ...*workload) (last time.Time) {
	for _, next := range workloads {
		deadline := time.Now().Add(limit)
		since, err := w.served(next)
		for ; err != nil; since, err = w.served(next) {
			if time.Now().After(deadline) {
				w.T.Fatalf("not within %v: %v", limit, err)
			}
			select {
			case <-w.news:
			case <-time.After(time.Second):
				w.alive()
			}
		}
		if since.After(last) {
			last = since
		}
	}
	return last
}

// requests returns what the controller has asked of the infra cluster and of its tenants.
func (w *world) requests() lab.Requests {
	all := w.Infra.Requests()
	for _, tenant := range w.tenants {
		all = append(all, tenant.Proxy.Requests()...)
	}
	return all.Unscheduled()
}

func (w *world) resetRequests() {
	w.Infra.ResetRequests()
	for _, tenant := range w.tenants {
		tenant.Proxy.ResetRequests()
	}
}

// awaitRest waits for a second in which the controller neither reads nor writes. Watches do not count: a large
// fleet renews some in every second.
func (w *world) awaitRest() {
	count := func() int {
		requests := w.requests()
		return len(requests.Reads()) + len(requests.Writes())
	}
	w.Within(limit, func() error {
		before := count()
		time.Sleep(time.Second)
		return lab.Equal("requests in a second", count()-before, 0)
	})
}
