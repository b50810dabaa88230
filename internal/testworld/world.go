// Package testworld builds the small fleet that the tests of the commands and the controllers start from.
package testworld

import (
	"maps"
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/cli/explain"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/nodeplan"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/listers"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/tenantspec"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// World is the tenant infra/shop with the workers A and B, and a Local Service with a pod on A, which
// kvfleet serves as it should.
type World struct {
	explain.Subject
	Caches listers.Listers
	A, B   *model.VMI
}

// New returns a World in which nothing is wrong.
func New() *World {
	id, key := tenant.ID{Namespace: "infra", Name: "shop"}, types.NamespacedName{Namespace: "default", Name: "web"}
	w := &World{Caches: listers.New(
		desired.Installation{Instance: "kvfleet", Twins: true, Slices: true, Nodes: true},
		&tenantspec.Spec{ID: id, InfraID: id, Policy: policy.Default(id)},
		infra.NewCache(nil, nil), new(remote.NewCache()),
	)}
	w.Tenant, w.Key, w.TenantSeen = w.Caches.Tenant, key, true
	w.A, w.B = w.Join("a", "10.0.0.1"), w.Join("b", "10.0.0.2")
	w.Service = &model.Service{
		Key:  key,
		Twin: names.Twin("0123abcd-0000-4000-8000-00000000cafe"),
		Balancer: &model.Balancer{
			Local:    true,
			Families: []corev1.IPFamily{corev1.IPv4Protocol},
			Ports:    []corev1.ServicePort{{Port: 80, NodePort: 30080}},
		},
	}
	w.PodsOn("a")
	w.Twin = twinplan.Compute(w.View).Twin
	w.Service.Balancer.Ingress = []corev1.LoadBalancerIngress{{IP: "198.51.100.1"}}
	w.Twin.Status.LoadBalancer.Ingress = w.Service.Balancer.Ingress
	w.Written = []*discoveryv1.EndpointSlice{diff.Slices(w.View, sliceplan.Compute(w.View))[0].Slice}
	w.Written[0].ResourceVersion = "1"
	return w
}

// Join adds a running worker with a ready Node.
func (w *World) Join(name, ip string) *model.VMI {
	vmi := &model.VMI{
		Key:      store.Key{Namespace: "infra", Name: name},
		UID:      types.UID(name),
		Labels:   w.WorkerSelector(),
		Running:  true,
		Host:     "host-" + name,
		Networks: []model.Network{{Name: "default", Addresses: []model.Address{{IP: netip.MustParseAddr(ip)}}}},
	}
	w.VMIs = append(w.VMIs, vmi)
	w.Caches.Infra.VMIs.Set(vmi.Key, store.Entry[model.VMI]{Value: vmi})
	w.Caches.Remote.Nodes.Set(store.Key{Name: name}, store.Entry[model.Node]{Value: &model.Node{
		Name: name, ProviderID: names.ProviderIDPrefix + name, Ready: corev1.ConditionTrue,
		VMNote:    nodeplan.VMNote(w.Tenant, name),
		Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: ip}},
	}})
	return vmi
}

// EditVMI replaces a cached VMI with an edited copy.
func (w *World) EditVMI(name string, edit func(*model.VMI)) {
	vmi := new(*w.Inventory.VMI(name))
	vmi.Labels = maps.Clone(vmi.Labels)
	edit(vmi)
	w.Caches.Infra.VMIs.Set(vmi.Key, store.Entry[model.VMI]{Value: vmi})
}

// PodsOn gives the Service one ready pod on each of the Nodes, and no other.
func (w *World) PodsOn(nodes ...string) {
	slice := discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: w.Key.Namespace,
			Labels:    map[string]string{discoveryv1.LabelServiceName: w.Key.Name},
		},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Port: new(int32(80))}},
	}
	for _, node := range nodes {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{"172.16.0.1"},
			NodeName:  &node,
			TargetRef: &corev1.ObjectReference{Name: "pod-" + node},
		})
	}
	w.PodSlices, w.Pods = []*discoveryv1.EndpointSlice{&slice}, []*model.Pods{model.NewPods(&slice)}
}

// PassTo makes the twin and its slice another manager's.
func (w *World) PassTo(manager string) {
	delete(w.Twin.Labels, names.InstanceLabel)
	w.Twin.Annotations = nil
	slice := w.Written[0]
	slice.Name, slice.Labels = "old", map[string]string{discoveryv1.LabelManagedBy: manager}
	slice.Endpoints[0].TargetRef = nil
	if manager == names.SelectorManager {
		w.Twin.Spec.Selector = maps.Clone(w.WorkerSelector())
	}
}

// Check fails the test if the lists differ.
func Check(t *testing.T, what string, got, want []string) {
	t.Helper()
	if difference := cmp.Diff(want, got); difference != "" {
		t.Errorf("%s (-want +got):\n%s", what, difference)
	}
}

// Reasons returns the reason of each finding.
func Reasons(findings []desired.Cause) (found []string) {
	for _, f := range findings {
		found = append(found, string(f.Reason))
	}
	return found
}
