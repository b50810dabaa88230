package desired_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// book is a tenant with any number of Services and twins, that retains addresses for an hour. It plays
// the controllers, the infra API server and an allocator that counts up from 198.51.100.1.
type book struct {
	desired.Tenant
	services  map[types.NamespacedName]*model.Service
	twins     map[string]*corev1.Service
	now       time.Time
	serial    int
	allocated int
	// allocationEvent, if set, is why the allocator gives new twins no address.
	allocationEvent string
}

func newBook() *book {
	w := newWorld()
	b := &book{
		Tenant:   w.Tenant,
		now:      w.Now,
		services: map[types.NamespacedName]*model.Service{},
		twins:    map[string]*corev1.Service{},
	}
	b.Inventory, b.Policy.Services.RetainFor = bookInventory{b, vmInventory{inventory{w}}}, time.Hour
	return b
}

// bookInventory has the book's twins and Services, and the world's VMs.
type bookInventory struct {
	twinBook
	vmInventory
}

type twinBook interface {
	desired.AddressBook
	Twin(name string) *corev1.Service
	AnyTwin(match func(*corev1.Service) bool) bool
}

type vmInventory struct{ inventory }

func (b *book) Twin(name string) *corev1.Service { return b.twins[name] }

func (b *book) twinsWhere(keep func(*corev1.Service) bool) (found []*corev1.Service) {
	for _, name := range slices.Sorted(maps.Keys(b.twins)) {
		if holder, _ := names.HolderOf(b.twins[name]); holder.InfraID == b.InfraID() && keep(b.twins[name]) {
			found = append(found, b.twins[name])
		}
	}
	return found
}

func (b *book) TwinsWith(claim model.Claim) []*corev1.Service {
	return b.twinsWhere(func(twin *corev1.Service) bool { return slices.Contains(model.TwinClaims(twin), claim) })
}

func (b *book) ParkedTwins() []*corev1.Service { return b.twinsWhere(names.IsParked) }

func (b *book) ServicesWith(claim model.Claim) []*model.Service {
	return slices.DeleteFunc(b.allServices(), func(s *model.Service) bool {
		return !slices.Contains(s.Claims(), claim)
	})
}

func (b *book) CountServicesWith(claim model.Claim) int { return len(b.ServicesWith(claim)) }

func (b *book) allServices() []*model.Service {
	return slices.SortedFunc(maps.Values(b.services), func(a, b *model.Service) int {
		return strings.Compare(a.Key.String(), b.Key.String())
	})
}

type edit = func(*model.Service)

func named(name string) edit       { return func(s *model.Service) { s.Retention.AddressName = name } }
func requesting(ip string) edit    { return func(s *model.Service) { s.Balancer.RequestedIP = ip } }
func ofClass(class string) edit    { return func(s *model.Service) { s.Balancer.Class = class } }
func onPort(port int32) edit       { return func(s *model.Service) { s.Balancer.Ports[0].Port = port } }
func inNamespace(n string) edit    { return func(s *model.Service) { s.Key.Namespace = n } }
func notRetained(s *model.Service) { s.Retention.Retain = "false" }

func annotated(key, value string) edit {
	return func(s *model.Service) { s.Balancer.Annotations[key] = value }
}

// add creates a Service with a new UID, in place of any other of that name.
func (b *book) add(name string, edits ...edit) *model.Service {
	b.serial++
	service := newWorld().Service
	service.Key.Name = name
	service.UID = types.UID(fmt.Sprintf("%08x-0000-4000-8000-000000000000", uint32(b.serial)*2654435761))
	service.Twin, service.Balancer.Local = names.Twin(service.UID), false
	for _, edit := range edits {
		edit(service)
	}
	b.services[service.Key] = service
	return service
}

func (b *book) plan(service *model.Service) twinplan.Plan {
	return twinplan.Compute(b.view(service))
}

func (b *book) view(service *model.Service) desired.View {
	v := desired.View{Tenant: b.Tenant, Service: service, Twin: b.twins[b.TwinName(service)], Now: b.now}
	for _, twin := range b.twinsWhere(func(*corev1.Service) bool { return true }) {
		v.TwinCount++
		v.NodePortCount += model.CountNodePorts(twin)
	}
	if v.Twin != nil && len(v.Twin.Status.LoadBalancer.Ingress) == 0 {
		v.AllocationEvent = b.allocationEvent
	}
	return v
}

func (b *book) AnyTwin(match func(*corev1.Service) bool) bool {
	return slices.ContainsFunc(b.twinsWhere(b.Keeps), match)
}

// store writes a twin unless it has changed since it was read, and reports whether it did.
func (b *book) store(twin *corev1.Service) bool {
	have := b.twins[twin.Name]
	isCreate := twin.ResourceVersion == ""
	outdated := have != nil && have.ResourceVersion != twin.ResourceVersion
	if (have == nil) != isCreate || outdated {
		return false
	}
	b.serial++
	twin, b.now = twin.DeepCopy(), b.now.Add(time.Second)
	if twin.ResourceVersion == "" {
		twin.CreationTimestamp = metav1.NewTime(b.now)
	}
	if twin.ResourceVersion == "" && b.allocationEvent == "" {
		address := twin.Spec.LoadBalancerIP
		if address == "" {
			b.allocated++
			address = fmt.Sprint("198.51.100.", b.allocated)
		}
		twin.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: address}}
	}
	twin.ResourceVersion, b.twins[twin.Name] = fmt.Sprint(b.serial), twin
	return true
}

func (b *book) end(endings ...twinplan.Ending) {
	for _, ending := range endings {
		if have := b.twins[ending.Twin.Name]; ending.Parked != nil {
			b.store(ending.Parked)
		} else if have != nil && have.ResourceVersion == ending.Twin.ResourceVersion {
			delete(b.twins, have.Name)
		}
	}
}

// serve reconciles the Service's twin, and returns the last plan.
func (b *book) serve(service *model.Service) twinplan.Plan {
	plan := b.plan(service)
	if len(plan.EndFirst) > 0 {
		b.end(plan.EndFirst...)
		return b.serve(service)
	}
	if plan.Twin != nil {
		b.store(plan.Twin)
	}
	return plan
}

func (b *book) served(name string, edits ...edit) *model.Service {
	service := b.add(name, edits...)
	b.serve(service)
	return service
}

// remove deletes a Service by way of its finalizer.
func (b *book) remove(service *model.Service) {
	if twin := b.TwinOf(service); twin != nil {
		b.end(twinplan.End(b.Tenant, twin, service, b.now))
	}
	delete(b.services, service.Key)
}

// park leaves a parked twin of a Service that no longer exists.
func (b *book) park(name string, edits ...edit) *corev1.Service {
	service := b.served(name, edits...)
	twin := b.TwinName(service)
	b.remove(service)
	return b.twins[twin]
}

func (b *book) sweep() time.Duration {
	sweep := twinplan.Sweep(b.Tenant, b.ParkedTwins(), b.now)
	b.end(sweep.Endings...)
	return sweep.Recheck
}

func (b *book) addressOf(service *model.Service) string {
	if twin := b.TwinOf(service); twin != nil {
		return twin.Status.LoadBalancer.Ingress[0].IP
	}
	return ""
}

// holdings lists the tenant's twins as "last byte of the address, Service, state", sorted.
func (b *book) holdings() (found []string) {
	for _, twin := range b.twinsWhere(func(*corev1.Service) bool { return true }) {
		last := strings.TrimPrefix(strings.Join(desired.Addresses(twin.Status.LoadBalancer.Ingress), ","), "198.51.100")
		found = append(found, fmt.Sprint(last, " ", twin.Labels[names.ServiceNameLabel], " ", twinplan.StateOf(twin)))
	}
	slices.Sort(found)
	return found
}
