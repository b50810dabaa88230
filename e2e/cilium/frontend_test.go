//go:build cilium

package cilium

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// frontend is the first port of a Service at the address that its twin first had, as the agents know it.
type frontend struct {
	scene   *scene
	service *lab.Service
	// name is host:port.
	name string
}

func (s *scene) frontend(service *lab.Service) *frontend {
	s.T.Helper()
	return &frontend{scene: s, service: service, name: fmt.Sprint(s.address(service), ":", service.Spec.Ports[0].Port)}
}

// local holds when each host has those of the VMs as backends that run on it.
func (f *frontend) local(vms ...*lab.VM) lab.Check {
	return f.hasBackends(vms, func(host string, vm *lab.VM) bool { return vm.Host == host })
}

// everywhere holds when each host has exactly the VMs as backends.
func (f *frontend) everywhere(vms ...*lab.VM) lab.Check {
	return f.hasBackends(vms, func(string, *lab.VM) bool { return true })
}

func (f *frontend) hasBackends(vms []*lab.VM, uses func(host string, vm *lab.VM) bool) lab.Check {
	return func() (err error) {
		for _, a := range shared.agents {
			var want []string
			for _, vm := range vms {
				if uses(a.host, vm) {
					want = append(want, fmt.Sprint(vm.IPv4, ":", f.service.Spec.Ports[0].NodePort))
				}
			}
			slices.Sort(want)
			got, readErr := a.backends(f.name)
			what := fmt.Sprintf("backends of %s on %v", f.service.Name, a)
			err = errors.Join(err, readErr, lab.Equal(what, got, want))
		}
		return err
	}
}

func hostsOf(vms ...*lab.VM) (hosts []string) {
	for _, vm := range vms {
		hosts = append(hosts, vm.Host)
	}
	return hosts
}

func allHosts() (hosts []string) {
	for i := range lab.Hosts {
		hosts = append(hosts, lab.Host(i))
	}
	return hosts
}

// neverDark fails the test if one of the hosts has no backend at any moment from now until the test ends.
func (f *frontend) neverDark(hosts []string) { f.darkAtMost(0, hosts) }

// brieflyDark is neverDark for a change that passes an address from one slice to another. Cilium then lacks the
// backend from the write that removes it until the next write, and no order of writes avoids that. The limit
// allows for one write and one batch on a busy machine. The gaps that occur are logged.
func (f *frontend) brieflyDark(hosts []string) { f.darkAtMost(3*time.Second, hosts) }

func (f *frontend) darkAtMost(limit time.Duration, hosts []string) {
	t, since := f.scene.T, time.Now()
	t.Cleanup(func() {
		for _, a := range shared.agents {
			if !slices.Contains(hosts, a.host) {
				continue
			}
			history, err := a.history(f.name)
			switch gap := longestGap(history, since, time.Now()); {
			case err != nil:
				t.Errorf("%v", err)
			case gap > limit:
				t.Errorf("%s had no backend for %v on %v:\n%s", f.service.Name, gap, a, describe(history))
			case gap > 0:
				t.Logf("%s had no backend for %v on %v", f.service.Name, gap, a)
			}
		}
	})
}

func describe(history []change) (text string) {
	same := func(a, b change) bool { return slices.Equal(a.Backends, b.Backends) }
	for _, next := range slices.CompactFunc(history, same) {
		text += fmt.Sprintln(next.Time.Format("15:04:05.000"), next.Backends)
	}
	return text
}
