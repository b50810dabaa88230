//go:build linux && traffic

package traffic

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/network"
)

const (
	// settle outlasts the second that kube-proxy leaves between two syncs.
	settle = 1500 * time.Millisecond
	// longestGap is how long a migrated VM may go without an answer before the scenario fails.
	longestGap = 10 * time.Second
)

var errNoAnswer = errors.New("no request was answered after the migration")

// addressing gives a VM's addresses on its next host.
type addressing func(*vm) []netip.Addr

// keepAddress is a bridge binding on a network with persistent addresses.
func keepAddress(v *vm) []netip.Addr { return v.net.Addrs }

// changeAddress is the masquerade binding, where a VM has the addresses of its new launcher Pod.
func changeAddress(v *vm) []netip.Addr { return v.tenant.site.infra.newAddresses() }

func migrations(addresses addressing) func(*site) {
	return func(s *site) {
		s.Run()
		web, pod := s.serveOnePod(lab.TenantOptions{})
		var gaps []time.Duration
		for range 5 {
			time.Sleep(settle)
			gap, err := web.migrationGap(pod.vm, addresses)
			s.Must(err)
			s.Eventually(web.entersBy(pod.vm.host), web.reaches(pod))
			gaps = append(gaps, gap.Round(time.Millisecond))
		}
		slices.Sort(gaps)
		s.figure("gap from the VMI's change to the first answer: median %v of %v", gaps[len(gaps)/2], gaps)
	}
}

// migrationWithoutKvfleet shows that the migration scenarios can fail, and that it is kvfleet
// that ends the gap. The VM keeps its address, so the old host still has a route to it.
func migrationWithoutKvfleet(s *site) {
	replica := s.Run()
	web, pod := s.serveOnePod(lab.TenantOptions{})
	replica.Stop()
	if gap, err := web.migrationGap(pod.vm, keepAddress); !errors.Is(err, errNoAnswer) {
		s.t.Fatalf("with kvfleet stopped: a gap of %v and the error %v, want %q", gap, err, errNoAnswer)
	}
	s.figure("with kvfleet stopped, no answer in %v", longestGap)
	s.Run()
	s.Eventually(web.entersBy(pod.vm.host), web.reaches(pod))
}

// serveOnePod makes a tenant with one VM, one pod and one Service, and waits until that answers.
func (s *site) serveOnePod(options lab.TenantOptions) (*frontend, *pod) {
	s.t.Helper()
	tenant := s.newTenant(options, 0)
	pod := tenant.vms[0].startPod()
	return s.serve(tenant.newService("web", lab.DualStack), pod), pod
}

// migrate moves the VM's namespace behind the other host, and then writes the VMI as KubeVirt does
// when a migration has completed. It returns the time at which that write began.
func (v *vm) migrate(addresses addressing) (reported time.Time) {
	s := v.tenant.site
	source := v.host
	target := s.infra.hosts[1-slices.Index(s.infra.hosts, source)]
	network.Unlink(s.t, source, v.net)
	v.net.Addrs = addresses(v)
	v.attach(target)
	v.Edit(func(vmi *lab.VMI) {
		v.describe(vmi)
		vmi.Status.MigrationState = &kubevirtv1.VirtualMachineInstanceMigrationState{SourceNode: source.Name, TargetNode: target.Name, Completed: true}
		reported = time.Now()
	})
	return reported
}

// migrationGap migrates the VM under steady requests. It measures from the VMI's change to the
// first answer to a request sent after it.
func (f *frontend) migrationGap(v *vm, addresses addressing) (gap time.Duration, err error) {
	stream := f.stream()
	defer stream.Abandon()
	changed := v.migrate(addresses)
	err = lab.Poll(f.site.Context(), longestGap, func() error {
		for _, result := range stream.Since(changed) {
			if result.Err == nil {
				gap = result.Finished.Sub(changed)
				return nil
			}
		}
		return errNoAnswer
	})
	return gap, err
}
