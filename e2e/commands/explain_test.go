package commands

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func TestExplainFollowsAnAddressToItsPods(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(4)
	busy, unready, idle, stopped := tenant.VMs[0], tenant.VMs[1], tenant.VMs[2], tenant.VMs[3]
	stopped.CreateVirtualMachine()
	stopped.Delete()
	web := tenant.NewService("web")
	slice := web.Slice("main", corev1.IPv4Protocol, busy.ReadyPod(), unready.UnreadyPod())
	slice.Endpoints[0].TargetRef = &corev1.ObjectReference{Kind: "Pod", Name: "web\x1b[2J\u009b\u202e"}
	web.PutSlice(slice)
	replica := f.Run()
	f.Eventually(web.HasAddress, web.RoutesTo(busy), f.says("status", 0, "1/1"))
	twin, err := web.Twin()
	f.Must(err)
	address := lab.Addresses(twin)[0]

	tree := fmt.Sprintf(`%s └─ infra node %s └─ VM %s %s ready └─ pod web\x1b[2J\u009b\u202e 172.16.0.1 ready`, address, busy.Host, busy.Name, busy.IPv4)
	f.expect("explain "+nameOf(web), 0, tree, unready.Name+" PodsNotReady", idle.Name+" NoPod", stopped.Name+" VMNotRunning", "the default policy is assumed")
	f.expect("explain "+address, 0, "Service: "+web.Namespace+"/web", tree)
	type explained struct {
		Services []struct {
			Routes []struct{ Host, VM, Address string }
			Unseen []string
		}
	}
	for _, format := range []string{"json", "yaml"} {
		got := decode[explained](f, "explain "+address+" -o "+format+" "+f.Config(""))
		f.Must(lab.Equal[any](format, got.Services, fmt.Sprintf("[{[{%s %s %s}] []}]", busy.Host, busy.Name, busy.IPv4)))
	}

	replica.Stop()
	web.RunOn(idle)
	f.expect("explain "+nameOf(web), 2, "NotServed no live replica", "BlackHole VM "+busy.Name, idle.Name+" NotWritten",
		fmt.Sprintf("endpoint %s ready on %s -> <none>", busy.IPv4, busy.Host), fmt.Sprintf("endpoint %s <none> -> ready on %s", idle.IPv4, idle.Host))
}

func TestExplainSaysWhatItCouldNotSee(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(1)
	web := tenant.NewService("web").RunOn(tenant.VMs...)
	refused := tenant.NewService("refused", func(s *corev1.Service) { s.Spec.LoadBalancerIP = "192.0.2.7" })
	replica := f.Run()
	f.Eventually(web.HasAddress, web.RoutesTo(tenant.VMs...), f.says("status", 0, "1/2"))
	f.expect("explain "+nameOf(refused), 2, "Twin: <none>", `AddressNotAllowed the address "192.0.2.7"`)
	replica.Stop()

	infraSide := "VM " + tenant.VMs[0].Name
	tenant.Proxy.Inject(lab.Hang)
	f.expect("explain --timeout=15s "+nameOf(web), 2, infraSide, "Not seen the tenant's Service and pods", "not read within 5s")
	direct := " --tenant-kubeconfig=" + tenant.Server.Kubeconfig
	f.expect("explain "+nameOf(web)+direct, 2, infraSide, "pod 172.16.0.1 ready")

	f.Infra.Inject(lab.Status(403).When(func(r lab.Request) bool { return r.Resource == "secrets" }))
	asReader := " --kubeconfig=" + f.Infra.KubeconfigFile()
	f.expect("explain "+nameOf(web)+asReader, 2, infraSide, "cannot read the Clusters and Secrets")
	f.expect("explain "+nameOf(web)+asReader+direct, 2, "pod 172.16.0.1 ready")
}
