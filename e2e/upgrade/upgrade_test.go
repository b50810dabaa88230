//go:build upgrade

// Package upgrade runs an earlier release and the present binary in one installation.
package upgrade

import (
	"context"
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

var release = flag.String("release", "", "a checkout of the earlier release, with its binary kvfleet at the top")

const (
	tenants, shards = 12, 4
	policy          = `defaults:
  vms: {cidrs: [10.128.0.0/9, "fd00:128::/32"]}
  services:
    annotations: {metallb.io/address-pool: tenants}
    labels: {example.com/billed-to: "{{.Namespace}}"}
`
	// handover allows for a shard's release, and for the next replica's connections.
	handover = 30 * time.Second
)

// installation is a fleet whose Services must keep their addresses and endpoints throughout.
type installation struct {
	*lab.Fleet
	tenants        []*lab.Tenant
	local, cluster []*lab.Service
	uninterrupted  []lab.Check
	stage          int
}

func TestRollingUpgradeAndRollbackCutNothing(t *testing.T) {
	l, err := lab.Start(context.Background(), lab.Options{Roles: filepath.Join(*release, "config/rbac/role.yaml")})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := l.Stop(); err != nil {
			t.Error(err)
		}
	})
	in := &installation{Fleet: l.NewFleet(t)}
	for range tenants {
		in.tenants = append(in.tenants, in.BuildTenant(lab.TenantOptions{Namespace: in.NewNamespace(), VMs: 3, Launchers: true}).AnnounceByCluster())
	}
	in.ClusterWide = true
	flags := []string{in.Config(policy), fmt.Sprint("--shards=", shards)}
	present, err := l.KvfleetBinary()
	in.Must(err)
	earlier := filepath.Join(*release, "kvfleet")

	serving := in.RunRelease(earlier, flags...)
	in.exercise(serving)
	for _, binary := range []string{present, earlier} {
		next := in.RunRelease(binary, flags...)
		in.exercise(serving, next)
		in.Eventually(in.healthyBy(earlier), in.healthyBy(present))
		serving.Stop()
		serving = next
		in.exercise(serving)
	}

	for _, service := range slices.Concat(in.local, in.cluster) {
		service.Delete()
		in.Eventually(service.Gone, service.NoTwin)
	}
}

// exercise has the replicas make new twins, and follow the pods of those that either release has made.
func (in *installation) exercise(replicas ...*lab.Replica) {
	in.stage++
	in.T.Logf("Stage %d, with %d replicas", in.stage, len(replicas))
	in.Within(handover, shareTheTenants(replicas))
	for _, tenant := range in.tenants {
		local := tenant.NewService(fmt.Sprint("local-", in.stage)).RunOn(tenant.VMs...)
		cluster := tenant.NewService(fmt.Sprint("cluster-", in.stage), lab.ClusterPolicy).RunOn(tenant.VMs...)
		in.Eventually(local.HasAddress, local.RoutesTo(tenant.VMs...), cluster.HasAddress)
		in.local, in.cluster = append(in.local, local), append(in.cluster, cluster)
		in.uninterrupted = append(in.uninterrupted, local.Uninterrupted(), cluster.Uninterrupted())
	}
	for _, service := range in.local {
		vm := service.Tenant.VMs[in.stage%3]
		in.Eventually(service.RunOn(vm).RoutesTo(vm), service.HasAddress)
	}
	in.Must(lab.All(in.uninterrupted...)())
}

func shareTheTenants(replicas []*lab.Replica) lab.Check {
	return func() error {
		var engaged float64
		for _, r := range replicas {
			metrics, err := r.Metrics()
			if err != nil {
				return err
			}
			own := metrics.Sum("kvfleet_tenants", "state=engaged")
			if own == 0 || int(metrics.Sum("kvfleet_shards_owned")) != shards/len(replicas) {
				return fmt.Errorf("%s has not got its share", r.ID)
			}
			engaged += own
		}
		return lab.Equal("tenants engaged", int(engaged), tenants)
	}
}

// healthyBy holds when a binary's status command reads every replica's report, and finds nothing wrong.
func (in *installation) healthyBy(binary string) lab.Check {
	return func() error {
		out, err := exec.Command(binary, "status", "--kubeconfig="+in.Lab.Infra.Kubeconfig, "--instance="+in.Instance).CombinedOutput()
		if err != nil {
			return fmt.Errorf("%s status: %w\n%s", binary, err, out)
		}
		return lab.Equal("engaged tenants in "+string(out), strings.Count(string(out), " engaged "), tenants)
	}
}
