package desired_test

import (
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const (
	v4, v6     = corev1.IPv4Protocol, corev1.IPv6Protocol
	serviceUID = "0123abcd-0000-4000-8000-00000000cafe"
)

// world is the tenant infra/blue with one Service and a stopped worker. It is also the inventory that the core
// looks things up in.
type world struct {
	desired.View
	vmis      map[string]*model.VMI
	vms       map[string]*model.VM
	nodes     map[string]*model.Node
	hosts     map[string]map[string]string
	launchers map[string]*model.Launcher
	infraNetwork
}

func newWorld() *world {
	id := tenant.ID{Namespace: "infra", Name: "blue"}
	w := &world{
		vmis: map[string]*model.VMI{}, vms: map[string]*model.VM{}, nodes: map[string]*model.Node{},
		hosts: map[string]map[string]string{}, launchers: map[string]*model.Launcher{},
	}
	w.Tenant = desired.Tenant{
		Installation: desired.Installation{Instance: "kvfleet", Twins: true, Slices: true, Nodes: true},
		ID:           id, FoundBy: "Cluster", Policy: policy.Default(id), Inventory: inventory{w},
	}
	w.Policy.Endpoints.WarmUp, w.Policy.Endpoints.Cluster = 0, policy.BySelector
	w.vms["stopped"] = &model.VM{
		Key:    types.NamespacedName{Namespace: "infra", Name: "stopped"},
		Labels: w.WorkerSelector(),
	}
	w.Now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	w.Service = &model.Service{
		Key: types.NamespacedName{Namespace: "shop", Name: "web"}, UID: serviceUID, Twin: names.Twin(serviceUID),
		Balancer: &model.Balancer{
			Local: true, Families: []corev1.IPFamily{v4}, Selector: "app=web", Annotations: map[string]string{},
			Ports: []corev1.ServicePort{{Name: "http", Port: 80, Protocol: corev1.ProtocolTCP, NodePort: 30080}},
		},
	}
	return w
}

func (w *world) VMI(name string) *model.VMI   { return w.vmis[name] }
func (w *world) VM(name string) *model.VM     { return w.vms[name] }
func (w *world) Node(name string) *model.Node { return w.nodes[name] }
func (w *world) Nodes() []*model.Node         { return slices.Collect(maps.Values(w.nodes)) }

func (w *world) VMIsLabelled(selector map[string]string) []*model.VMI {
	return w.vmisWhere(func(vmi *model.VMI) bool {
		return labels.SelectorFromSet(selector).Matches(labels.Set(vmi.Labels))
	})
}

func (w *world) VMIsByHostname(hostname string) []*model.VMI {
	return w.vmisWhere(func(vmi *model.VMI) bool { return vmi.Hostname == hostname })
}

func (w *world) VMIsByFirmware(uuid string) []*model.VMI {
	return w.vmisWhere(func(vmi *model.VMI) bool { return vmi.FirmwareUUID == uuid })
}

func (w *world) LaunchersOf(vmi *model.VMI) []*model.Launcher {
	return slices.DeleteFunc(slices.Collect(maps.Values(w.launchers)), func(l *model.Launcher) bool {
		return l.VMI != vmi.UID
	})
}

func (w *world) LauncherHas(vmi *model.VMI, ip netip.Addr) bool {
	return slices.ContainsFunc(w.LaunchersOf(vmi), func(l *model.Launcher) bool { return l.Has(ip) })
}

// launch starts a launcher Pod of the VM.
func (w *world) launch(vm, pod, host, ip string) *model.Launcher {
	w.launchers[pod] = &model.Launcher{
		Key:  types.NamespacedName{Namespace: "infra", Name: pod},
		VMI:  types.UID("uid-" + vm),
		Host: host,
		IPs:  []netip.Addr{netip.MustParseAddr(ip)},
	}
	return w.launchers[pod]
}

func (w *world) HostLabels(host string) (map[string]string, bool) {
	labels, known := w.hosts[host]
	return labels, known
}

// inventory has the one method whose name the world has for a field.
type inventory struct{ *world }

func (i inventory) Twin(string) *corev1.Service { return i.View.Twin }

func (w *world) TwinsWith(claim model.Claim) []*corev1.Service {
	if w.Twin != nil && slices.Contains(model.TwinClaims(w.Twin), claim) {
		return []*corev1.Service{w.Twin}
	}
	return nil
}

func (*world) ParkedTwins() []*corev1.Service            { return nil }
func (*world) ServicesWith(model.Claim) []*model.Service { return nil }
func (*world) CountServicesWith(model.Claim) int         { return 0 }

func (w *world) AnyTwin(match func(*corev1.Service) bool) bool { return w.Twin != nil && match(w.Twin) }

func (w *world) AnyMachine(match func(map[string]string) bool) bool {
	return len(w.vmisWhere(func(vmi *model.VMI) bool { return match(vmi.Labels) })) > 0 ||
		slices.ContainsFunc(slices.Collect(maps.Values(w.vms)), func(vm *model.VM) bool { return match(vm.Labels) })
}

func (w *world) vmisWhere(keep func(*model.VMI) bool) (found []*model.VMI) {
	for _, vmi := range w.vmis {
		if keep(vmi) {
			found = append(found, vmi)
		}
	}
	return found
}

// run starts or moves a VM of the tenant, and gives it a ready Node of the same name.
func (w *world) run(name, host string, ips ...string) *model.VMI {
	network := model.Network{Name: "default"}
	for _, ip := range ips {
		network.Addresses = append(network.Addresses, model.Address{IP: netip.MustParseAddr(ip)})
	}
	w.vmis[name] = &model.VMI{
		Key:      types.NamespacedName{Namespace: "infra", Name: name},
		UID:      types.UID("uid-" + name),
		Labels:   map[string]string{names.ClusterLabel: "blue"},
		Running:  true,
		Host:     host,
		Networks: []model.Network{network},
	}
	if w.nodes[name] == nil {
		w.nodes[name] = &model.Node{Name: name, Ready: corev1.ConditionTrue}
	}
	return w.vmis[name]
}

// runForeign is run for a VM of the tenant next door.
func (w *world) runForeign(name, host string, ips ...string) *model.VMI {
	vmi := w.run(name, host, ips...)
	vmi.Labels[names.ClusterLabel] = "green"
	return vmi
}

func ready(node string) model.Placement { return model.Placement{Node: node, Health: model.Ready} }
func draining(node string) model.Placement {
	return model.Placement{Node: node, Health: model.Draining}
}
func unready(node string) model.Placement { return model.Placement{Node: node} }

// place replaces the Service's pods, with a slice for each.
func (w *world) place(pods ...model.Placement) {
	w.Pods = nil
	var ports []string
	for _, port := range w.Service.Balancer.Ports {
		ports = append(ports, port.Name)
	}
	for _, family := range w.Service.Balancer.Families {
		for _, p := range pods {
			w.Pods = append(w.Pods, &model.Pods{
				Service:    w.Service.Key,
				Family:     family,
				Ports:      ports,
				Placements: []model.Placement{p},
			})
		}
	}
}

func (w *world) loseTenant() { w.Service, w.Pods, w.nodes = nil, nil, map[string]*model.Node{} }

// writeTwin stores the planned twin, with the second family that an API server would add.
func (w *world) writeTwin() twinplan.Plan {
	plan := twinplan.Compute(w.View)
	if plan.Twin != nil {
		w.Twin = plan.Twin
		w.Twin.UID = "uid-twin"
		if families := w.Service.Balancer.Families; len(families) == 2 {
			w.Twin.Spec.IPFamilies = families
		}
	}
	return plan
}

func (w *world) assignAddress() {
	w.Twin.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "198.51.100.1"}}
}

func (w *world) changes() []diff.Change { return diff.Slices(w.View, sliceplan.Compute(w.View)) }

func (w *world) apply(change diff.Change) {
	w.Written = slices.DeleteFunc(slices.Clone(w.Written), func(s *discoveryv1.EndpointSlice) bool {
		return s.Name == change.Slice.Name
	})
	if change.Verb != diff.Delete {
		stored := change.Slice.DeepCopy()
		stored.ResourceVersion += "1"
		w.Written = append(w.Written, stored)
	}
	slices.SortFunc(w.Written, func(a, b *discoveryv1.EndpointSlice) int { return strings.Compare(a.Name, b.Name) })
}

// settle writes the twin, and then its slices until none needs a write. It returns the writes to slices, each as
// "verb suffix".
func (w *world) settle() (writes []string) {
	w.writeTwin()
	const endless = 100
	for changes := w.changes(); len(changes) > 0 && len(writes) < endless; changes = w.changes() {
		for _, change := range changes {
			w.apply(change)
			verb := string(change.Verb)
			if change.Empties {
				verb = "empty"
			}
			writes = append(writes, verb+" "+strings.TrimPrefix(change.Slice.Name, w.Twin.Name+"-"))
		}
	}
	return writes
}

// routes lists the written endpoints as "vm address host", sorted.
func (w *world) routes() (found []string) {
	for _, slice := range w.Written {
		for i := range slice.Endpoints {
			e := sliceplan.ReadEndpoint(&slice.Endpoints[i])
			route := fmt.Sprint(e.VM, " ", e.Address, " ", e.Host)
			if e.Draining {
				route += " draining"
			}
			if e.Held {
				route += " held"
			}
			found = append(found, route)
		}
	}
	slices.Sort(found)
	return found
}

func check[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if reflect.DeepEqual(got, want) { // far quicker, which counts in the property tests
		return
	}
	if difference := cmp.Diff(want, got, cmpopts.EquateEmpty()); difference != "" {
		t.Errorf("%s (-want +got):\n%s", what, difference)
	}
}
