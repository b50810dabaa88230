//go:build bench

package bench

import (
	"fmt"
	"os"
	"slices"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// controller names what is measured.
type controller string

const (
	kvfleet controller = "kvfleet"
	// kccm is cloud-provider-kubevirt.
	kccm controller = "kccm"
)

const (
	shards = 16
	// policy makes every Service and address pass through rules, templates and an override.
	policy = `defaults:
  vms: {cidrs: [10.128.0.0/9, "fd00:128::/32"]}
  services:
    allowedAnnotations: ["external-dns.alpha.kubernetes.io/*"]
    annotations: {metallb.io/address-pool: tenants}
    labels: {example.com/billed-to: "{{.Namespace}}"}
    maxLoadBalancers: 10000
    maxNodePorts: 50000
overrides:
  - namespace: "infra-*"
    policy:
      services: {allowedPools: [public]}
`
)

// sideBySide measures kvfleet, and cloud-provider-kubevirt too if KCCM names its binary.
func sideBySide(b *testing.B, measure func(*testing.B, controller)) {
	controllers := []controller{kvfleet}
	if path := os.Getenv("KCCM"); path != "" {
		if _, err := os.Stat(path); err != nil {
			b.Fatalf("KCCM: %v", err)
		}
		controllers = append(controllers, kccm)
	}
	for _, c := range controllers {
		b.Run("controller="+string(c), func(b *testing.B) { measure(b, c) })
	}
}

type replica struct {
	*lab.Replica
	pprofAddress string
}

// start runs one more replica of kvfleet, or a cloud-provider-kubevirt for each tenant.
func (w *world) start() {
	if w.controller == kccm {
		w.startKCCM()
		return
	}
	pprof := lab.FreeAddress()
	flags := []string{
		w.Config(w.policy), fmt.Sprint("--shards=", w.shards), "--offboard-grace=5m", "--pprof-bind-address=" + pprof,
	}
	r := w.Run(append(flags, w.flags...)...)
	w.replicas, w.processes = append(w.replicas, replica{r, pprof}), append(w.processes, r.Process)
}

// stop shuts kvfleet down.
func (w *world) stop() {
	for _, r := range w.replicas {
		r.Stop()
	}
	w.replicas, w.processes = nil, nil
}

func (w *world) startKCCM() {
	// The lab's proxies have only kvfleet's rights, which are too few for it.
	for _, server := range append([]*lab.Server{w.Lab.Infra}, w.Lab.Tenants...) {
		w.Create(server, &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: string(kccm)},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: "system:authenticated"}},
		})
	}
	infra := w.Infra.KubeconfigFile()
	for _, tenant := range w.tenants {
		config := w.File("cloud-config", fmt.Sprintf(`kubeconfig: %s
namespace: %s
loadBalancer: {enabled: true, enableEPSController: true}
instancesV2: {enabled: true, zoneAndRegionEnabled: true}
`, infra, tenant.Namespace))
		process, err := w.Lab.Spawn(string(kccm), os.Getenv("KCCM"),
			"--cloud-provider=kubevirt", "--cloud-config="+config,
			"--cluster-name="+tenant.Name, "--kubeconfig="+tenant.Proxy.KubeconfigFile(),
			"--authentication-skip-lookup", "--secure-port=0", "--leader-elect=false")
		w.Must(err)
		w.processes = append(w.processes, process)
	}
}

// alive fails if a process of the controller has ended, which would make it look cheap.
func (w *world) alive() {
	for _, process := range w.processes {
		if state := process.Exited(); state != nil {
			log := process.Log()
			w.T.Fatalf("%s has ended: %v\n%s", w.controller, state, log[max(0, len(log)-2000):])
		}
	}
}

// awaitEngaged waits until kvfleet's replicas share the shards evenly and serve every tenant.
func (w *world) awaitEngaged() {
	var replicas []*lab.Replica
	for _, r := range w.replicas {
		replicas = append(replicas, r.Replica)
	}
	engaged := lab.Engaged(len(w.tenants), w.shards, replicas...)
	w.Within(limit, func() error {
		w.alive()
		return engaged()
	})
}

// awaitSynced waits until each tenant has had the last request of a sync, since resetRequests. It
// asks the proxies, because a scrape costs kvfleet CPU time for each tenant.
func (w *world) awaitSynced() {
	for _, tenant := range w.tenants {
		w.Within(limit, func() error {
			w.alive()
			return lab.Equal(tenant.ID()+" is synced",
				slices.Contains(tenant.Proxy.Requests().Summary(), "watch leases"), true)
		})
	}
}
