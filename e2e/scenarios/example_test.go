package scenarios

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// buildExample builds examples/slicecounter as a module of its own, which can import only what is exported.
func buildExample(t *testing.T, root string) string {
	t.Helper()
	const module = "github.com/kvfleet/kvfleet"
	dir := t.TempDir()
	for _, file := range []string{"examples/slicecounter/main.go", "go.mod", "go.sum"} {
		data, err := os.ReadFile(filepath.Join(root, file))
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, filepath.Base(file)), data, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	// With the flags of this test, the dependencies are compiled already.
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	for _, args := range [][]string{
		{
			"mod", "edit", "-module=example.com/slicecounter",
			"-require=" + module + "@v0.0.0", "-replace=" + module + "=" + root,
		},
		{"build", "-mod=mod", fmt.Sprint("-race=", race), "."},
	} {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir = dir
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, output)
		}
	}
	return filepath.Join(dir, "slicecounter")
}

func runExample(f *lab.Fleet, binary string, flags ...string) *lab.Process {
	process, err := f.Lab.Spawn("example", binary, append(flags, "-kubeconfig="+f.Infra.KubeconfigFile())...)
	f.Must(err)
	f.T.Cleanup(func() {
		process.Signal(syscall.SIGTERM) // which hands its shards to the next run
		if <-process.Done(); f.T.Failed() || strings.Contains(process.Log(), "DATA RACE") {
			f.T.Errorf("the example's log:\n%.6000s", process.Log())
		}
	})
	return process
}

func counted(service *lab.Service, want string) lab.Check {
	return service.Has(func(s *corev1.Service) error {
		return lab.Equal("slices of "+s.Name, s.Annotations["example.com/slices"], want)
	})
}

// The example sees every namespace, so the test is not parallel.
func TestStockControllerRunsOnTheProviders(t *testing.T) {
	l := sharedLab(t)
	binary, sharded := buildExample(t, l.Root), "-lease-namespace="+lab.SystemNamespace

	t.Run("Cluster API, on two replicas", func(t *testing.T) {
		f := l.NewFleet(t)
		replicas := []*lab.Process{runExample(f, binary, sharded), runExample(f, binary, sharded)}
		for _, replica := range replicas {
			f.Eventually(func() error { // until each has one of the two shards
				log := replica.Log()
				return lab.Equal(
					"shards",
					strings.Count(log, "Serving a shard")-strings.Count(log, "No longer serving"),
					1,
				)
			})
		}
		var tenants []*lab.Tenant
		for _, namespace := range []string{"a", "b", "c", "d"} { // in both shards
			tenant := f.BuildTenant(
				lab.TenantOptions{Namespace: f.AddNamespace("example-" + namespace), VMs: 1},
			).AnnounceByCluster()
			web := tenant.NewService("web")
			f.Eventually(counted(web, "0"))
			f.Eventually(counted(web.RunOn(tenant.VMs...), "1"))
			tenants = append(tenants, tenant)
		}
		served := map[bool]int{}
		for _, tenant := range tenants {
			first, second := strings.Contains(
				replicas[0].Log(),
				tenant.ID(),
			), strings.Contains(
				replicas[1].Log(),
				tenant.ID(),
			)
			f.Must(lab.Equal("served by one replica", first != second, true))
			served[first]++
		}
		f.Must(lab.Equal("replicas at work", len(served), 2))

		tenants[0].DeleteCluster()
		f.Eventually(counted(f.NewTenant(0).NewService("proof"), "0"))
		f.Consistently(quiet, counted(tenants[0].NewService("late"), ""))
	})

	for name, flags := range map[string][]string{
		"Secrets, sharded":           {"-secrets", sharded},
		"Secrets, with zero options": {"-secrets"},
	} {
		t.Run(name, func(t *testing.T) {
			f := l.NewFleet(t)
			hanging, unsafe := f.BuildTenant(lab.TenantOptions{}), f.BuildTenant(lab.TenantOptions{})
			hanging.Proxy.Inject(lab.Hang)
			hanging.AnnounceBySecret()
			unsafe.PutSecret(
				unsafe.Name,
				"kubeconfig",
				unsafe.Proxy.Kubeconfig(func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
					user.TokenFile = os.DevNull
				}),
				map[string]string{lab.KubeconfigLabel: "true"},
			)
			example := runExample(f, binary, flags...)
			f.Eventually(func() error {
				return lab.Equal("refused by name", strings.Contains(example.Log(), "sets tokenFile"), true)
			})

			tenant := f.BuildTenant(lab.TenantOptions{}).AnnounceBySecret()
			f.Eventually(counted(tenant.NewService("web"), "0"), uncontacted(unsafe.Proxy))

			tenant.Proxy.Revoke()
			tenant.AnnounceBySecret()
			f.Eventually(counted(tenant.NewService("rotated"), "0"))

			tenant.DeleteSecret(tenant.Name)
			f.Eventually(counted(f.BuildTenant(lab.TenantOptions{}).AnnounceBySecret().NewService("proof"), "0"))
			f.Consistently(quiet, counted(tenant.NewService("late"), ""))
		})
	}
}
