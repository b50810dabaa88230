package testworld

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	"sigs.k8s.io/multicluster-runtime/pkg/multicluster"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/events"
	"github.com/kvfleet/kvfleet/internal/fleet"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/writer"
	"github.com/kvfleet/kvfleet/pkg/provider"
	"github.com/kvfleet/kvfleet/pkg/shard"
	"github.com/kvfleet/kvfleet/pkg/tenant"
	"github.com/kvfleet/kvfleet/providers/kubeconfig"
)

// Replica is a Fleet that holds the only shard and has the World's tenant. It has no controller and no watch: a
// test fills the caches itself.
type Replica struct {
	*testing.T
	*World
	Fleet *fleet.Fleet
	// Owner is the World's tenant in the Fleet.
	Owner *fleet.Tenant
	// Conn has the tenant's caches. It reaches no server, so only the writers of Work can write to the tenant.
	Conn *remote.Connection
	// Both servers pass their writes to Writes, until a test injects another fault.
	InfraServer, TenantServer apitest.Server
	Writes                    Writes
	// LoseShard ends the replica's ownership of the shard.
	LoseShard context.CancelFunc
}

// WithReplica runs test under testing/synctest. The World's Service, twin and slice are not cached yet.
func WithReplica(t *testing.T, test func(*Replica)) {
	synctest.Test(t, func(t *testing.T) {
		r := &Replica{T: t, World: New()}
		r.InfraServer.Inject(r.Writes.Accept)
		r.TenantServer.Inject(r.Writes.Accept)
		gate, mgr := r.takeShard()
		r.Conn = remote.WithoutServer(t.Context(), mgr, *r.Caches.Remote)

		toInfra := r.InfraServer.Client()
		r.Fleet = fleet.New(fleet.Options{
			Installation: r.Installation,
			Policies:     onePolicy{r.Policy},
			Gate:         gate,
			Infra:        r.Caches.Infra,
			Machines:     infra.NewMachines(toInfra, nil),
			Client:       toInfra,
			Events:       events.NewRecorder(false),
		})
		r.Fleet.Directory = kubeconfig.New(provider.Options{Client: toInfra}).Directory()
		found := &provider.DiscoveredTenant{ID: r.ID, Location: provider.Location{Name: r.ID}}
		r.Owner = r.Fleet.NewConnector(gate.Of(r.ID.Namespace).Context(), found, noControl{}).(*fleet.Tenant)
		test(r)
	})
}

// takeShard starts a Gate that needs no Lease.
func (r *Replica) takeShard() (*shard.Gate, manager.Manager) {
	gate := shard.New(shard.Options{Name: "kvfleet", Namespace: "system", Shards: 1, DryRun: true})
	config := &rest.Config{Host: "https://server.invalid", Transport: &r.InfraServer}
	ctx, cancel := context.WithCancel(logr.NewContext(r.Context(), logr.Discard()))
	mgr, err := mcmanager.New(config, nil, manager.Options{
		BaseContext:    func() context.Context { return ctx },
		MapperProvider: func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return kube.Mapper, nil },
		Metrics:        metricsserver.Options{BindAddress: "0"},
	})
	r.Must(err)
	r.Must(gate.SetupWithManager(ctx, mgr))

	taken := make(chan error, 2)
	gate.Subscribe(func(*shard.Ownership) { taken <- nil })
	go func() { taken <- mgr.Start(ctx) }()
	r.Must(<-taken)
	r.LoseShard = cancel
	return gate, mgr.GetLocalManager()
}

// Must ends the test if there is an error.
func (r *Replica) Must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// Engage engages the tenant over Conn.
func (r *Replica) Engage() {
	r.Must(r.Fleet.Engage(r.Context(), multicluster.ClusterName(r.ID.String()), r.Conn))
}

// Work returns what a reconcile of the engaged tenant gets.
func (r *Replica) Work() *controller.Work {
	sink := func(to writer.Writer) events.Sink {
		return events.Sink{
			Recorder: r.Fleet.Events, Context: r.Context(), Tenant: r.ID, Client: to.Client, Target: to.Target,
		}
	}
	w := &controller.Work{
		Tenant:   r.Owner,
		Listers:  r.Owner.ListersWith(r.Conn),
		Conn:     r.Conn,
		ToInfra:  writer.Writer{Client: r.Fleet.Client, Target: kube.Infra},
		ToTenant: writer.Writer{Client: r.TenantServer.Client(), Target: kube.Tenant},
	}
	w.InfraEvents, w.TenantEvents = sink(w.ToInfra), sink(w.ToTenant)
	return w
}

// CacheService puts a Service in the tenant's cache, at version 1.
func (r *Replica) CacheService(service *model.Service) {
	r.Conn.Services.Set(service.Key, store.Entry[model.Service]{Value: service, Version: "1"})
}

// CacheTwin puts a twin and its slices in the infra cluster's cache.
func (r *Replica) CacheTwin(twin *corev1.Service, slices ...*discoveryv1.EndpointSlice) {
	entry := store.Entry[corev1.Service]{Value: twin, Version: twin.ResourceVersion}
	r.Caches.Infra.Services.Set(client.ObjectKeyFromObject(twin), entry)
	for _, slice := range slices {
		entry := store.Entry[discoveryv1.EndpointSlice]{Value: slice, Version: slice.ResourceVersion}
		r.Caches.Infra.Slices.Set(client.ObjectKeyFromObject(slice), entry)
	}
}

// CachePods is PodsOn, and puts the pods in the tenant's cache.
func (r *Replica) CachePods(nodes ...string) {
	r.PodsOn(nodes...)
	r.Conn.Pods.Set(r.Key, store.Entry[model.Pods]{Value: r.Pods[0]})
}

// ExpectWrites fails the test unless these are the writes and Events since the last call.
func (r *Replica) ExpectWrites(want ...string) {
	r.Helper()
	Check(r.T, "writes", r.Writes.Take(), want)
}

// onePolicy gives the same policy to every tenant, so that a test can edit it in place.
type onePolicy struct{ policy *policy.Policy }

func (p onePolicy) Policy(tenant.ID) (*policy.Policy, error) { return p.policy, nil }

func (onePolicy) DiscoveredTenant(_, _ string) (string, bool) { return "", false }

// noControl is the provider.Control of a tenant that no provider connects.
type noControl struct{}

func (noControl) Wake()      {}
func (noControl) Reconnect() {}
