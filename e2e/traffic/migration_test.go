//go:build linux && traffic

package traffic

import (
	"errors"
	"slices"
	"time"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/network"
)

const (
	// settle outlasts the second that kube-proxy leaves between two syncs.
	settle = 1500 * time.Millisecond
	// longestGap is how long a migrated VM may go without an answer before the scenario fails.
	longestGap = 10 * time.Second
)

var errNoAnswer = errors.New("no request was answered")

// migrationWithMasquerade moves the VM of a Service's only pod to and fro, and measures the gaps.
func migrationWithMasquerade(s *site) {
	s.Run()
	web, pod := s.serveOnePod(lab.TenantOptions{})
	var gaps []time.Duration
	for range 5 {
		// A speaker repeats a new announcement for 5 s. One that crosses the next host's would undo it.
		time.Sleep(settle)
		gaps = append(gaps, web.followsMigration(pod).Round(time.Millisecond))
	}
	slices.Sort(gaps)
	s.figure("gap from the report that the guest resumed to the first answer: median %v of %v", gaps[len(gaps)/2], gaps)
}

// migrationWithBridge moves a VM that keeps its address to the other host, and back.
func migrationWithBridge(s *site) {
	s.Run()
	web, pod := s.serveOnePod(lab.TenantOptions{}, lab.Bridge)
	web.followsMigration(pod)
	web.followsMigration(pod)
}

// followsMigration migrates the VM of the only pod under steady requests. Answers must come while
// the VMI still shows the old host and address, and none of KubeVirt's later writes may cost one.
func (f *frontend) followsMigration(pod *pod) (gap time.Duration) {
	s := f.site
	s.t.Helper()
	m := pod.vm.beginMigration()
	time.Sleep(settle)
	pod.vm.switchOver(m)
	gap, err := f.gapAfter(func() { m.Resume() })
	s.Must(err)
	s.Eventually(f.announcedBy(pod.vm.host), f.reaches(pod))

	stream := f.stream()
	m.DropAddress().MoveHost()
	time.Sleep(settle)
	m.Complete()
	s.Must(f.verify(stream.Stop(), pod))
	return gap
}

// gapAfter measures from the start of report to the first answer to a request sent after that.
func (f *frontend) gapAfter(report func()) (gap time.Duration, err error) {
	stream := f.stream()
	defer stream.Abandon()
	reported := time.Now()
	report()
	err = lab.Poll(f.site.Context(), longestGap, func() error {
		for _, result := range stream.Since(reported) {
			if result.Err == nil {
				gap = result.Finished.Sub(reported)
				return nil
			}
		}
		return errNoAnswer
	})
	return gap, err
}

// migrationWithoutKvfleet shows that the migration scenarios can fail, and that it is kvfleet
// that ends the gap. The VM keeps its address, so the old host still has a route to it.
func migrationWithoutKvfleet(s *site) {
	replica := s.Run()
	web, pod := s.serveOnePod(lab.TenantOptions{}, lab.Bridge)
	replica.Stop()
	source, m := pod.vm.host, pod.vm.beginMigration()
	pod.vm.switchOver(m)
	if gap, err := web.gapAfter(m.Complete); !errors.Is(err, errNoAnswer) {
		s.t.Fatalf("with kvfleet stopped: a gap of %v and the error %v, want %q", gap, err, errNoAnswer)
	}
	s.Eventually(web.announcedBy(source))
	s.figure("with kvfleet stopped, no answer in %v", longestGap)
	s.Run()
	s.Eventually(web.announcedBy(pod.vm.host), web.reaches(pod))
}

// migrationOfTheAnnouncedBackend migrates the announcing host's only backend away and back. The
// announcement moves twice, which can cost requests, but the guest's pause cannot.
func migrationOfTheAnnouncedBackend(s *site) {
	s.Run()
	web, elected, spare := s.serveFromBothHosts()
	stream := web.stream()
	web.migrateAround(elected, spare)
	s.Eventually(web.announcedBy(spare.vm.host), web.reaches(elected, spare))
	web.migrateAround(elected, spare)
	s.Eventually(web.announcedBy(elected.vm.host), web.reaches(elected))
	s.figure("when the announcement moves twice: %s", losses(stream.Stop()))
}

// migrateAround migrates a pod's VM. While the guest stands still, the other pod must answer all.
func (f *frontend) migrateAround(migrating, other *pod) {
	s := f.site
	s.t.Helper()
	m := migrating.vm.beginMigration()
	s.Eventually(f.announcedBy(other.vm.host), f.reaches(other))
	stream := f.stream()
	migrating.vm.switchOver(m)
	s.Must(f.verify(stream.Stop(), other))
	m.Complete()
}

// serveOnePod makes a tenant with one VM, one pod and one Service, and waits until that answers.
func (s *site) serveOnePod(options lab.TenantOptions, edits ...func(*lab.VMI)) (*frontend, *pod) {
	s.t.Helper()
	tenant := s.newTenant(options)
	pod := tenant.addVM(s.infra.hosts[0], edits...).startPod()
	return s.serve(tenant.newService("web", lab.DualStack), pod), pod
}

// serveFromBothHosts makes a Service with a pod on each host. MetalLB elects one of the two hosts,
// and always the same for one address.
func (s *site) serveFromBothHosts() (web *frontend, elected, spare *pod) {
	s.t.Helper()
	tenant := s.newTenant(lab.TenantOptions{}, 0, 1)
	elected, spare = tenant.vms[0].startPod(), tenant.vms[1].startPod()
	service := tenant.newService("web")
	s.Eventually(service.RoutesTo(tenant.VMs...), s.balance(service).reaches(elected, spare))
	web = s.expose(service)
	s.Eventually(func() error {
		hosts, err := web.announcers()
		if slices.Equal(hosts, []*network.Node{spare.vm.host}) {
			elected, spare = spare, elected
		}
		return errors.Join(err, lab.Equal("hosts that announce", len(hosts), 1))
	}, func() error { return web.reaches(elected)() })
	return web, elected, spare
}
