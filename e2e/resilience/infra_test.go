package resilience

import (
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// outage is a site whose tenant goes on changing while the infra API server is away.
type outage struct {
	*site
	replica        *lab.Replica
	twinKept       lab.Check
	deleted, added *lab.Service
}

func beforeOutage(f *lab.Fleet) *outage {
	o := &outage{site: newSite(f), replica: f.Run()}
	o.deleted = o.NewService("deleted").RunOn(o.VMs...)
	f.Eventually(o.served, o.deleted.HasAddress)
	o.twinKept = o.keepsTwin()
	return o
}

func (o *outage) changeTenant() {
	o.movePod()
	o.deleted.Delete()
	o.added = o.NewService("added").RunOn(o.VMs...)
}

func (o *outage) converged() error {
	return lab.All(
		o.served,
		o.twinKept,
		o.deleted.Gone,
		o.deleted.Parked,
		o.added.HasAddress,
		o.added.RoutesTo(o.VMs...),
		o.replica.Ready,
	)()
}

// recovery allows for informers, which back off for up to a minute.
const recovery = 75 * time.Second

func TestInfraServerRestart(t *testing.T) {
	f := sharedLab.NewFleet(t)
	o := beforeOutage(f)
	f.Lab.Infra.Kill()
	o.changeTenant()
	f.Must(f.Lab.Infra.Start())
	o.VMs[o.at].Migrate()
	if measuring {
		t.Logf("figure: converged %v after the server was ready again", timed(f, recovery, func() {}, o.converged))
		return
	}
	// Only from here on can other tests use the server.
	t.Parallel()
	f.Within(recovery, o.converged)
}

func TestInfraOutageLongerThanTheLeases(t *testing.T) {
	f := newWaitingFleet(t)
	o := beforeOutage(f)
	uninterrupted := o.web.Uninterrupted()
	f.Infra.Down()
	o.changeTenant()
	o.VMs[o.at].Migrate()
	f.Consistently(17*time.Second, o.replica.Healthy, o.web.HasAddress, o.deleted.Has(func(s *corev1.Service) error {
		return lab.Equal("finalizers of a Service whose twin remains", len(s.Finalizers), 1)
	}))
	took := timed(f, recovery, f.Infra.Up, o.converged)
	f.Must(uninterrupted())
	t.Logf("figure: converged %v after an outage of 17 s", took)
}

func TestAReplicaThatStartsBesideABusyInfraClusterWaitsForIt(t *testing.T) {
	f := newWaitingFleet(t)
	s := newSite(f)
	f.Infra.Inject(lab.Status(http.StatusTooManyRequests).Times(6).On("list", "virtualmachineinstances"))
	f.Run()
	f.Eventually(s.served)
}
