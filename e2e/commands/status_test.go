package commands

import (
	"testing"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func TestStatusShowsTheFleetAndItsDeath(t *testing.T) {
	f := newFleet(t)
	f.expect("status", 1, "no kvfleet found")
	served, lost := f.NewTenant(1), f.BuildTenant(lab.TenantOptions{Namespace: f.NewNamespace()}).AnnounceBySecret()
	served.NewService("web").RunOn(served.VMs...)
	served.NewService("waiting", lab.Unallocated)
	lost.Proxy.Down()
	replica := f.Run()

	f.Eventually(f.says("status", 2,
		served.ID()+" engaged - 0 "+replica.ID+" 1/2 1 now", lost.ID()+" unreachable ConnectionFailed",
		"2 tenants, 1 shard, 1 live replica; Leases in kvfleet-system"))
	f.expect("status -n "+served.Namespace, 0, "1 tenant,")
	f.expect("status -A -n "+served.Namespace, 2, "2 tenants,")
	f.expect("status -n "+served.Namespace+" "+served.Name, 0, served.ID())
	f.expect("status nowhere/nobody", 1, "no replica has reported a tenant nowhere/nobody")
	f.expect("status --instance=other", 1, "no kvfleet found with --instance=other, but there is")
	f.expect("status --lease-namespace=default", 1, "no kvfleet found in the namespace default")
	f.expect("status --kubeconfig="+f.Infra.KubeconfigFile(), 2, served.ID()) // may list Leases in one namespace only

	type status struct {
		Tenants []struct {
			ID, State, Replica string
			Served, Pending    int
			Stale              bool
		}
	}
	for _, format := range []string{"json", "yaml"} {
		got := decode[status](f, "status -o "+format+" "+served.ID())
		f.Must(lab.Equal[any](format, got.Tenants, "[{"+served.ID()+" engaged "+replica.ID+" 1 1 false}]"))
	}

	f.expect("__complete plan "+served.Namespace+"/", 0, served.ID()+" :4")
	f.expect("__complete status "+served.Namespace+"/", 0, served.ID()+" :4")
	f.expect("__complete explain -n "+served.Namespace+" "+served.Name+" "+served.Home+"/we", 0, served.Home+"/web :4")

	next := f.Run("--shards=2")
	f.Eventually(f.says("status "+served.ID(), 0,
		next.ID+" has --shards=2, and waits until the replicas with 1 have left"))
	next.Stop()
	replica.Stop()
	f.expect("status "+served.ID(), 2, "STALE (engaged) - 0 <none> 1/2", "0 live replicas",
		"WARNING: 1 shard with no live owner: 0")
}

func TestTheClusterIsChosenAsByKubectl(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(0)
	f.Run()
	f.Eventually(f.says("status", 0, tenant.ID()))
	elsewhere := f.File("elsewhere", `{current-context: tenant, contexts: [{name: tenant, context: {cluster: none}}]}`)
	both := "KUBECONFIG=" + elsewhere + ":" + f.Lab.Infra.Kubeconfig
	inPod := "--cloud-config=" + f.File("cloud-config", "kubeconfig: /only/in/the/pod")
	for _, test := range []struct {
		env, flag string
		exitCode  int
	}{
		{"KUBECONFIG=" + f.Lab.Infra.Kubeconfig, inPod, 0},
		{both, "--context=" + lab.KubeconfigEntry, 0},
		{both, "--kubeconfig=" + f.Lab.Infra.Kubeconfig, 0},
		{both, "--context=", 1},
	} {
		if result := f.ExecWith([]string{test.env}, "status", "--instance="+f.Instance,
			test.flag); result.ExitCode != test.exitCode {
			t.Errorf("%s %s: want the exit code %d, got %+v", test.env, test.flag, test.exitCode, result)
		}
	}
}

func TestMistakesGetOneClearLine(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(0)
	for command, want := range map[string]string{
		"status -o wide":                     "want json or yaml",
		"status -n Bad":                      `--namespace: "Bad" is not the name of a namespace`,
		"status --timeout=0":                 "--timeout 0s: must be positive",
		"status a/b/c":                       "is not a tenant",
		"explain":                            "got 0 arguments; usage: kvfleet explain (TENANT",
		"explain a/b":                        "after a tenant, name its NAMESPACE/SERVICE",
		"explain a/b web":                    "want NAMESPACE/SERVICE",
		"explain -n c a/b d/e":               "is not in the namespace of -n c",
		"explain 192.0.2.1":                  "no tenant's load balancer has the address 192.0.2.1",
		"explain " + tenant.ID() + " a/b":    "has no Service a/b",
		"explain " + tenant.ID() + "x a/b":   "its namespace has " + tenant.Name,
		"explain a/b c/d --controllers=all":  `"all" is not one of`,
		"plan":                               "got 0 arguments; usage: kvfleet plan (TENANT",
		"plan -A a/b":                        "-A takes no tenant and no -n",
		"plan a/b c/d --tenant-kubeconfig=x": "leads to one tenant",
		"explain a/b c/d --from=me":          `--from: "me" is no IP address`,
		"services --host=":                   `--host: "" is not the name of a node`,
		"cleanup -n a":                       "takes no -n",
		"status --wait --timeout=2s":         "no kvfleet found",
		"takeover --all":                     "--all takes no tenant, and needs -n NAMESPACE",
		"takeover --all -n default":          "no Cluster or Secret announces a tenant in the namespace default",
		"handback a/b --local=x":             `--local "x": want selector or slices`,
	} {
		f.expect(command, 1, want)
	}
}

func TestAnInfraClusterThatHangsTimesOut(t *testing.T) {
	f := newFleet(t)
	f.Infra.Inject(lab.Hang)
	f.expect("status --timeout=1s --kubeconfig="+f.Infra.KubeconfigFile(), 1,
		"gave up after --timeout=1s: cannot read the infra cluster")
}
