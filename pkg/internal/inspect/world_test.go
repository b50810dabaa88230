package inspect_test

import (
	"maps"
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/pkg/internal/desired"
	"github.com/kvfleet/kvfleet/pkg/internal/diff"
	"github.com/kvfleet/kvfleet/pkg/internal/infra"
	"github.com/kvfleet/kvfleet/pkg/internal/inspect"
	"github.com/kvfleet/kvfleet/pkg/internal/model"
	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/observe"
	"github.com/kvfleet/kvfleet/pkg/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/internal/remote"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// world is the tenant infra/shop with the workers a and b, and a Local Service with a pod on a, which
// kvfleet serves as it should.
type world struct {
	inspect.Subject
	caches   observe.Tenant
	a, b     *model.VMI
	strays   []*corev1.Service
	hasLease bool
}

func newWorld() *world {
	id, key := tenant.ID{Namespace: "infra", Name: "shop"}, types.NamespacedName{Namespace: "default", Name: "web"}
	w := &world{hasLease: true, caches: observe.New(
		desired.Installation{Instance: "kvfleet", Twins: true, Slices: true, Nodes: true},
		&infra.Listing{Announcement: tenant.Announcement{ID: id}, InfraID: id, Policy: policy.Default(id)},
		infra.NewCache(nil, nil), &remote.Cache{Nodes: table.New[model.Node]()},
	)}
	w.Tenant, w.Key, w.TenantSeen = w.caches.Tenant, key, true
	w.a, w.b = w.join("a", "10.0.0.1"), w.join("b", "10.0.0.2")
	w.Service = &model.Service{Key: key, Twin: names.Twin("0123abcd-0000-4000-8000-00000000cafe"), Balancer: &model.Balancer{
		Local: true, Families: []corev1.IPFamily{corev1.IPv4Protocol}, Ports: []corev1.ServicePort{{Port: 80, NodePort: 30080}},
		Ingress: []corev1.LoadBalancerIngress{{IP: "198.51.100.1"}},
	}}
	w.podsOn("a")
	w.Twin = desired.Twin(w.View).Twin
	w.Twin.Status.LoadBalancer.Ingress = w.Service.Balancer.Ingress
	w.Written = []*discoveryv1.EndpointSlice{diff.Slices(w.View, desired.Slices(w.View))[0].Slice}
	w.Written[0].ResourceVersion = "1"
	return w
}

func (w *world) join(name, ip string) *model.VMI {
	vmi := &model.VMI{
		Key: table.Key{Namespace: "infra", Name: name}, UID: types.UID(name), Labels: w.WorkerSelector(), Running: true, Host: "host-" + name,
		Networks: []model.Network{{Name: "default", Addresses: []model.Address{{IP: netip.MustParseAddr(ip)}}}},
	}
	w.VMIs = append(w.VMIs, vmi)
	w.caches.Infra.VMIs.Set(vmi.Key, table.Row[model.VMI]{Value: vmi})
	w.caches.Remote.Nodes.Set(table.Key{Name: name}, table.Row[model.Node]{Value: &model.Node{
		Name: name, ProviderID: names.ProviderIDPrefix + name, Ready: corev1.ConditionTrue,
		Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: ip}},
	}})
	return vmi
}

func (w *world) podsOn(nodes ...string) {
	slice := discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4, ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{discoveryv1.LabelServiceName: "web"}}}
	for _, node := range nodes {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{"172.16.0.1"}, NodeName: &node, TargetRef: &corev1.ObjectReference{Name: "pod-" + node}})
	}
	w.PodSlices, w.Pods = []*discoveryv1.EndpointSlice{&slice}, []*model.Pods{model.NewPods(&slice)}
}

// passTo makes the twin and its slice another manager's.
func (w *world) passTo(manager string) {
	delete(w.Twin.Labels, names.InstanceLabel)
	w.Twin.Annotations = nil
	w.Written[0].Name, w.Written[0].Labels, w.Written[0].Endpoints[0].TargetRef = "old", map[string]string{discoveryv1.LabelManagedBy: manager}, nil
	if manager == names.SelectorManager {
		w.Twin.Spec.Selector = maps.Clone(w.WorkerSelector())
	}
}

func check(t *testing.T, what string, got, want []string) {
	t.Helper()
	if difference := cmp.Diff(want, got); difference != "" {
		t.Errorf("%s (-want +got):\n%s", what, difference)
	}
}

func reasons(findings []inspect.Finding) (found []string) {
	for _, f := range findings {
		found = append(found, string(f.Reason))
	}
	return found
}
