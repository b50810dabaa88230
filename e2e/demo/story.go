package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const preface = `
Real: kvfleet, etcd, and a kube-apiserver each for the infra cluster and the tenant.
Stand-ins: no VM runs. The demo writes the VirtualMachineInstances and launcher Pods that
KubeVirt would, the tenant's Nodes and EndpointSlices, and the address that MetalLB would.

The tenant team-a/shop has the VMs vm-1, vm-2 and vm-3. Its Service default/web has
externalTrafficPolicy: Local, and pods on vm-1 and vm-2. Each row is read back from the API servers.

`

const rowFormat = "%-39s %-11s %-5s %-17s %s"

// story takes one tenant through its life and prints what the infra cluster holds after each step.
type story struct {
	*lab.Fleet
	out     io.Writer
	tenant  *lab.Tenant
	web     *lab.Service
	replica *lab.Replica
}

func newStory(fleet *lab.Fleet, out io.Writer) *story {
	fleet.Instance, fleet.ClusterWide = "kvfleet", true
	s := &story{Fleet: fleet, out: out}
	s.tenant = fleet.BuildTenant(lab.TenantOptions{
		Name: "shop", Namespace: fleet.AddNamespace("team-a"), Home: "default", Whole: true,
	})
	for _, name := range []string{"vm-1", "vm-2", "vm-3"} {
		s.tenant.NewVM(func(vmi *lab.VMI) { vmi.Name = name }).Join().CreateLauncherPod()
	}
	s.web = s.tenant.NewService("web").RunOn(s.tenant.VMs[:2]...)
	s.replica = fleet.Run("--replica-id=demo")
	return s
}

func (s *story) tell() {
	one, two := s.tenant.VMs[0], s.tenant.VMs[1]
	fmt.Fprint(s.out, preface)
	s.row("WHAT HAPPENS", "ADDRESS", "VM", "INFRA ENDPOINT", "INFRA NODE")
	s.step("kvfleet starts and knows no tenant", s.replica.Ready, s.web.NoTwin)

	s.tenant.AnnounceBySecret()
	s.step("The tenant's kubeconfig Secret appears", s.web.RoutesTo(one, two))

	s.web.Allocate()
	s.step("The infra cluster assigns an address", s.web.HasAddress)

	s.web.SetPods(one.ReadyPod(), two.UnreadyPod())
	s.step("The pod on vm-2 turns unready", s.web.RoutesTo(one))

	migration := one.PrepareMigration(one.NextPlace(lab.Host(3))).Start()
	s.step("vm-1 starts to migrate to "+migration.To.Host, s.web.RoutesTo(one))

	// KubeVirt changes the VMI's host and address only later, and in separate writes.
	migration.Resume()
	s.step("Its guest resumes there", s.web.RoutesTo(one))
	migration.Complete()

	s.show("1/1", "status")
	s.show("", "explain", s.tenant.ID(), "default/web")
}

// step waits for the outcome of what happened, and prints the Service's address and endpoints.
func (s *story) step(what string, outcome ...lab.Check) {
	s.Eventually(outcome...)
	service, err := s.web.Get()
	s.Must(err)
	address := cmp.Or(strings.Join(lab.Addresses(service), ","), "<pending>")
	twinSlices, err := s.web.TwinSlices()
	s.Must(err)
	if len(twinSlices) == 0 {
		s.row(what, address, "-", "-", "-")
	}
	for _, slice := range twinSlices {
		for _, endpoint := range slice.Endpoints {
			s.row(what, address, endpoint.TargetRef.Name,
				fmt.Sprintf("%s:%d", endpoint.Addresses[0], *slice.Ports[0].Port), *endpoint.NodeName)
			what, address = "", ""
		}
	}
}

func (s *story) row(what, address, vm, endpoint, host string) {
	fmt.Fprintf(s.out, rowFormat+"\n", what, address, vm, endpoint, host)
}

// show prints a command's output as soon as that has the fragment: status trails the controller.
func (s *story) show(fragment string, args ...string) {
	var result lab.Result
	s.Eventually(func() error {
		result = s.Exec(slices.Concat(args, []string{"--kubeconfig=" + s.Lab.Infra.Kubeconfig})...)
		if result.ExitCode != 0 || !strings.Contains(result.Stdout, fragment) {
			return fmt.Errorf("kvfleet %s gave %+v", args[0], result)
		}
		return nil
	})
	fmt.Fprintf(s.out, "\n$ kvfleet %s\n%s", strings.Join(args, " "), result.Stdout)
}
