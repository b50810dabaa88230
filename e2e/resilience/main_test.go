// Package resilience tests, from outside, that no failure of a replica, a tenant or the infra API
// server cuts traffic or reaches another tenant. The build tag soak adds the heavy cases.
package resilience

import (
	"context"
	"flag"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

var (
	sharedLab *lab.Lab
	// measuring is for runs that have the machine to themselves.
	measuring bool
)

func TestMain(m *testing.M) {
	flag.BoolVar(&measuring, "measure", false, "take more samples, and hold times to their promised limits")
	// All tests start at once, and turns holds back those that need the processor.
	err := flag.Set("test.parallel", "32")
	if err == nil {
		sharedLab, err = lab.Start(context.Background(), lab.Options{InfraControllers: []string{}})
	}
	if err != nil {
		log.Fatal(err)
	}
	m.Run()
	if err := sharedLab.Stop(); err != nil {
		log.Print(err)
	}
}

// turns admits few busy tests at a time, or they would starve the API server of the timed ones.
var turns = make(chan struct{}, 3)

// newFleet lets t run beside other tests, in its turn.
func newFleet(t *testing.T) *lab.Fleet {
	t.Parallel()
	turns <- struct{}{}
	t.Cleanup(func() { <-turns })
	return sharedLab.NewFleet(t)
}

// newWaitingFleet is for a test that mostly waits for Leases, and so needs no turn.
func newWaitingFleet(t *testing.T) *lab.Fleet {
	t.Parallel()
	return sharedLab.NewFleet(t)
}

// site is a tenant with two VMs, and a Service with one pod that moves between them.
type site struct {
	*lab.Tenant
	web *lab.Service
	at  int
	// churned is when churn last moved the pod.
	churned time.Time
}

// buildSite makes a site that nothing announces yet.
func buildSite(f *lab.Fleet, options lab.TenantOptions) *site {
	options.VMs = 2
	tenant := f.BuildTenant(options)
	return &site{Tenant: tenant, web: tenant.NewService("web").RunOn(tenant.VMs[0])}
}

func newSite(f *lab.Fleet) *site {
	s := buildSite(f, lab.TenantOptions{})
	s.AnnounceByCluster()
	return s
}

func (s *site) movePod() {
	s.at = 1 - s.at
	s.web.RunOn(s.VMs[s.at])
}

// churn is a Check that always holds, so that the pod keeps moving while a test polls.
func (s *site) churn() error {
	if time.Since(s.churned) > time.Second/3 {
		s.movePod()
		s.churned = time.Now()
	}
	return nil
}

// routed holds when the twin leads to the VM that has the pod now.
func (s *site) routed() error { return s.web.RoutesTo(s.VMs[s.at])() }

func (s *site) served() error { return lab.All(s.routed, s.web.HasAddress)() }

// keepsTwin holds while the twin is the same object as now.
func (s *site) keepsTwin() lab.Check {
	before, err := s.web.Twin()
	s.Fleet.Must(err)
	return func() error {
		twin, err := s.web.Twin()
		if err != nil {
			return err
		}
		return lab.Equal("UID of the twin", twin.UID, before.UID)
	}
}

// released holds when the twin is gone. Its slices may be left to the garbage collector, which does not run here.
func released(service *lab.Service) lab.Check {
	return func() error {
		_, err := service.Twin()
		return lab.Absent("the twin of "+service.Name, err)
	}
}

func named(name string, check lab.Check) lab.Check {
	return func() error {
		if err := check(); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
}

// timed returns how long it takes from the start of change until check holds, to within a twentieth.
func timed(f *lab.Fleet, limit time.Duration, change func(), check lab.Check) time.Duration {
	f.T.Helper()
	start := time.Now()
	change()
	for {
		err := check()
		took := time.Since(start).Round(time.Millisecond)
		if took > limit {
			f.T.Fatalf("not within %v, and after %v: %v", limit, took, err)
		}
		if err == nil {
			return took
		}
		time.Sleep(max(2*time.Millisecond, took/20))
	}
}
