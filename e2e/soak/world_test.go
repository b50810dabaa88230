package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// forever outlasts any run.
const forever = 1000 * time.Hour

// world is the tenants as the soak has made them, which says what kvfleet must arrive at.
type world struct {
	*lab.Fleet
	random   *rand.Rand
	recorder *recorder
	tenants  []*tenant
	// retainFor is the policy of each infra namespace, and config the flag that tells kvfleet so.
	retainFor map[string]time.Duration
	config    string
	// selecting is the namespace whose Cluster twins get a selector, if there is one.
	selecting string
}

type tenant struct {
	*lab.Tenant
	bySecret bool
	// forged is a Node of this tenant that claims to run in a neighbour's VM.
	forged *lab.VM
	// retired are the Services that were deleted, or are no longer of type LoadBalancer.
	services, retired []*service
}

type service struct {
	*lab.Service
	// ready and draining hold its pods. Some may no longer be VMs of the tenant, or never were.
	ready, draining []*lab.VM
	pods            []lab.Pod
	// bySelector says that the twin has a selector while the Service's policy is Cluster.
	bySelector bool
	// withTwin is the Service for checks of the twin that was last found for it, which may be inherited.
	withTwin *lab.Service
}

// newWorld starts servers of its own, since a restore would strike any other world on them.
func newWorld(t *testing.T, seed uint64, namespaces, tenants int) *world {
	servers, err := lab.Start(context.Background(), lab.Options{OwnInfraEtcd: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := servers.Stop(); err != nil {
			t.Error(err)
		}
	})
	w := &world{
		Fleet:     servers.NewFleet(t),
		random:    rand.New(rand.NewPCG(seed, 0)),
		retainFor: map[string]time.Duration{},
	}
	// The names decide the shards, so they too must follow from the seed.
	names := make([]string, namespaces)
	config := "defaults: {services: {maxLoadBalancers: 5000, maxNodePorts: 10000}}\noverrides:\n"
	for i := range names {
		names[i] = w.AddNamespace(fmt.Sprintf("seed-%d-%d-of-%d", seed, i, namespaces))
		w.retainFor[names[i]] = []time.Duration{0, forever, 6 * time.Second, forever}[i%4]
		config += fmt.Sprintf(
			"- {namespace: %s, policy: {services: {retainFor: %v}}}\n",
			names[i],
			w.retainFor[names[i]],
		)
	}
	if namespaces > 1 {
		w.selecting = names[1]
		config += fmt.Sprintf("- {namespace: %s, policy: {endpoints: {cluster: Selector}}}\n", w.selecting)
	}
	w.config, w.recorder = w.Config(config), record(w.Fleet, w.retainFor)
	for i := range tenants {
		w.addTenant(names[i%namespaces])
	}
	return w
}

func pick[E any](w *world, from []E) E { return from[w.random.IntN(len(from))] }

func without[E comparable](from []E, unwanted E) []E {
	return slices.DeleteFunc(slices.Clone(from), func(e E) bool { return e == unwanted })
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func (w *world) addTenant(namespace string) {
	t := &tenant{Tenant: w.BuildTenant(lab.TenantOptions{Namespace: namespace}), bySecret: w.oneIn(3)}
	for range 3 {
		w.addVM(t.Tenant)
	}
	if i := slices.IndexFunc(w.tenants, func(other *tenant) bool { return other.Namespace == namespace }); i >= 0 {
		t.forged = &lab.VM{Tenant: t.Tenant, Name: w.tenants[i].VMs[0].Name}
		t.forged.Join(func(node *corev1.Node) { node.Name = t.Name + "-forged" })
	}
	w.addService(t)
	if t.publishKubeconfig(); !t.bySecret {
		t.CreateCluster()
	}
	w.tenants = append(w.tenants, t)
}

func (t *tenant) publishKubeconfig() {
	if t.bySecret {
		t.AnnounceBySecret()
	} else {
		t.PublishKubeconfig(t.Proxy.Kubeconfig())
	}
}

func (w *world) replaceTenant(t *tenant) {
	if t.bySecret {
		t.DeleteSecret(t.Name)
	} else {
		t.DeleteCluster()
	}
	for _, vm := range t.VMs {
		vm.Delete()
	}
	w.tenants, t.VMs = without(w.tenants, t), nil
	w.addTenant(t.Namespace)
}

func (w *world) rotateSecret(t *tenant) {
	t.Proxy.Revoke()
	t.publishKubeconfig()
}

func (w *world) movePods(t *tenant) { w.placePods(t, pick(w, t.services)) }

func (w *world) placePods(t *tenant, s *service) {
	s.ready, s.draining = nil, nil
	var pods []lab.Pod
	for _, vm := range t.VMs {
		switch w.random.IntN(5) {
		case 0, 1:
			s.ready, pods = append(s.ready, vm), append(pods, vm.ReadyPod())
		case 2:
			s.draining, pods = append(s.draining, vm), append(pods, vm.DrainingPod())
		case 3:
			pods = append(pods, vm.UnreadyPod())
		}
	}
	if t.forged != nil {
		pods = append(pods, t.forged.ReadyPod())
	}
	s.pods = pods
	s.SetPods(pods...)
}

func (w *world) addService(t *tenant) {
	w.createService(t, fmt.Sprintf("web-%d", len(t.services)+len(t.retired)))
}

func (w *world) createService(t *tenant, name string) {
	var edits []func(*corev1.Service)
	if w.oneIn(4) {
		edits = append(edits, lab.DualStack)
	}
	s := &service{Service: t.NewService(name, edits...), bySelector: t.Namespace == w.selecting}
	t.services = append(t.services, s)
	w.placePods(t, s)
}

func (w *world) editService(t *tenant) {
	port := 1000 + w.random.Int32N(1000)
	edited := pick(w, t.services)
	edited.Edit(pick(w, []func(*corev1.Service){
		func(s *corev1.Service) { s.Spec.Ports[0].Port = port },
		func(s *corev1.Service) { s.Spec.Ports = s.Spec.Ports[:1] },
		func(s *corev1.Service) {
			s.Spec.Ports = append(
				s.Spec.Ports[:1],
				corev1.ServicePort{Name: "dns", Port: port, Protocol: corev1.ProtocolUDP},
			)
		},
		func(s *corev1.Service) {
			s.Spec.LoadBalancerSourceRanges = []string{fmt.Sprintf("192.0.2.%d/32", port%256)}
		},
		func(s *corev1.Service) { s.Spec.SessionAffinity = corev1.ServiceAffinityClientIP },
		func(s *corev1.Service) { s.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal },
		lab.ClusterPolicy,
	}))
	edited.SetPods(edited.pods...) // the tenant's slices follow the ports
}

// takeService removes a Service from those that must have a twin, and leaves the tenant at least one.
func (w *world) takeService(t *tenant) *service {
	s := pick(w, t.services)
	w.recorder.retire(s)
	t.services, t.retired = without(t.services, s), append(t.retired, s)
	if len(t.services) == 0 {
		w.addService(t)
	}
	return s
}

func (w *world) deleteService(t *tenant) { w.takeService(t).Delete() }

func (w *world) changeServiceType(t *tenant) {
	w.takeService(t).Edit(func(s *corev1.Service) {
		s.Spec.Type, s.Spec.LoadBalancerSourceRanges = corev1.ServiceTypeNodePort, nil
	})
}

// recreateService forces a Service away past its finalizer, and gives its name to a new one.
func (w *world) recreateService(t *tenant) {
	s := w.takeService(t)
	s.Delete()
	w.succeed(t, s)
}

// succeed makes a new Service with the name of a deleted one, whether kvfleet has let that go or not.
func (w *world) succeed(t *tenant, deleted *service) {
	lift := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))
	w.Must(client.IgnoreNotFound(t.Server.Patch(w.Context(), deleted.DeepCopy(), lift)))
	w.createService(t, deleted.Name)
}
