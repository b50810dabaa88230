package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const (
	ready     = "kvfleet.io/Ready"
	degraded  = "kvfleet.io/Degraded"
	finalizer = "service.kubernetes.io/load-balancer-cleanup"
	mark      = "kvfleet.io/instance"

	// quiet is how long something must hold to count as left alone.
	quiet = time.Second
	// pastGrace is the same for what might be released after the lab's grace of 2 s.
	pastGrace = 3500 * time.Millisecond
)

// newFleet makes the test a parallel one with a fleet of its own.
func newFleet(t *testing.T) *lab.Fleet {
	t.Helper()
	t.Parallel()
	return sharedLab(t).NewFleet(t)
}

// scene is where many tests begin: a tenant with three VMs, and a Service with pods on the first two.
type scene struct {
	*lab.Fleet
	tenant  *lab.Tenant
	vms     []*lab.VM
	web     *lab.Service
	replica *lab.Replica
}

func newScene(t *testing.T, edits ...func(*corev1.Service)) *scene {
	t.Helper()
	s := &scene{Fleet: newFleet(t)}
	s.tenant = s.NewTenant(3)
	s.vms = s.tenant.VMs
	s.web = s.tenant.NewService("web", edits...).RunOn(s.vms[:2]...)
	return s
}

// serve starts kvfleet and waits until the Service is served.
func (s *scene) serve(flags ...string) *scene {
	s.T.Helper()
	s.replica = s.Run(flags...)
	s.Eventually(s.web.HasCondition(ready, "Served"), s.web.HasAddress, s.web.RoutesTo(s.vms[:2]...))
	return s
}

// restart replaces the replica and waits until the new one has engaged the tenant.
func (s *scene) restart(flags ...string) {
	s.T.Helper()
	s.replica.Stop()
	s.replica = s.Run(flags...)
	s.Eventually(s.replica.HasTenants(1, "engaged"))
}

// movePods proves that the tenant is being served, by moving all pods to one VM.
func (s *scene) movePods(to *lab.VM) {
	s.T.Helper()
	s.Eventually(s.web.RunOn(to).RoutesTo(to))
}

func (s *scene) twin() *corev1.Service { s.T.Helper(); return twinOf(s.web) }

func twinOf(service *lab.Service) *corev1.Service {
	service.Tenant.Fleet.T.Helper()
	twin, err := service.Twin()
	service.Tenant.Fleet.Must(err)
	return twin
}

func slicesOf(service *lab.Service) []discoveryv1.EndpointSlice {
	service.Tenant.Fleet.T.Helper()
	found, err := service.TwinSlices()
	service.Tenant.Fleet.Must(err)
	return found
}

// defaults returns the flag for a config file whose default policy is given in YAML's flow style.
func defaults(f *lab.Fleet, policy string) string { return f.Config("defaults: {" + policy + "}\n") }

// notRetaining returns the flag for a policy under which twins are released and not parked.
func notRetaining(f *lab.Fleet) string { return defaults(f, "services: {retainFor: 0s}") }

// annotate is an edit that sets one annotation, or removes it if value is empty.
func annotate[O metav1.Object](key, value string) func(O) {
	return func(object O) { object.SetAnnotations(with(object.GetAnnotations(), key, value)) }
}

// label is annotate for labels.
func label[O metav1.Object](key, value string) func(O) {
	return func(object O) { object.SetLabels(with(object.GetLabels(), key, value)) }
}

func with(entries map[string]string, key, value string) map[string]string {
	if entries == nil {
		entries = map[string]string{}
	}
	if entries[key] = value; value == "" {
		delete(entries, key)
	}
	return entries
}

var annotated = annotate[*corev1.Service]

func twinAnnotation(service *lab.Service, key, want string) lab.Check {
	return service.TwinHas(
		func(twin *corev1.Service) error { return lab.Equal("annotation "+key, twin.Annotations[key], want) },
	)
}

func twinLabel(service *lab.Service, key, want string) lab.Check {
	return service.TwinHas(func(twin *corev1.Service) error { return lab.Equal("label "+key, twin.Labels[key], want) })
}

func twinSelector(service *lab.Service, want map[string]string) lab.Check {
	return service.TwinHas(func(twin *corev1.Service) error { return lab.Equal("selector", twin.Spec.Selector, want) })
}

func finalizers(service *lab.Service, want ...string) lab.Check {
	return service.Has(func(s *corev1.Service) error {
		return lab.Equal("finalizers", slices.Sorted(slices.Values(s.Finalizers)), want)
	})
}

// sliceManagers holds when the twin has one slice for each of the managers, and no other.
func sliceManagers(service *lab.Service, want ...string) lab.Check {
	return func() error {
		var got []string
		for _, slice := range slicesOf(service) {
			got = append(got, slice.Labels[discoveryv1.LabelManagedBy])
		}
		slices.Sort(got)
		return lab.Equal("managers of the slices", got, want)
	}
}

// refused holds when a Service has no twin and was told why, by a condition and an Event.
func refused(service *lab.Service, reason, fragment string) lab.Check {
	return lab.All(service.HasCondition(ready, reason), service.HasEvent(reason, fragment), service.NoTwin)
}

func conditionMessage(service *lab.Service, conditionType string) string {
	current, err := service.Get()
	service.Tenant.Fleet.Must(err)
	if condition := meta.FindStatusCondition(current.Status.Conditions, conditionType); condition != nil {
		return condition.Message
	}
	return ""
}

// untouched holds while nobody has written to an object since it was read or created.
func untouched[O any, P lab.Pointer[O]](server *lab.Server, object P) lab.Check {
	return lab.Has(server, object.GetNamespace(), object.GetName(), func(current P) error {
		return lab.Equal(
			"resourceVersion of "+object.GetName(),
			current.GetResourceVersion(),
			object.GetResourceVersion(),
		)
	})
}

// wrote holds when the writes through a proxy, apart from those that only follow or report, are exactly these.
func wrote(proxy *lab.Proxy, want ...string) lab.Check {
	return func() error {
		writes := proxy.Requests().Unscheduled().Without("events", "endpoints").Writes()
		return lab.Equal("writes", writes.Summary(), want)
	}
}

// tried holds once a proxy has received at least count requests such as "update endpointslices".
func tried(proxy *lab.Proxy, count int, request string) lab.Check {
	return func() error {
		others := func(summary string) bool { return summary != request }
		if got := len(slices.DeleteFunc(proxy.Requests().Summary(), others)); got < count {
			return fmt.Errorf("%s was tried %d times, want %d", request, got, count)
		}
		return nil
	}
}

func lacks(what, text string, secrets ...string) error {
	for _, secret := range secrets {
		if strings.Contains(text, secret) {
			return fmt.Errorf("%s gives away %q: %.2000s", what, secret, text)
		}
	}
	return nil
}

func uncontacted(proxy *lab.Proxy) lab.Check {
	return func() error { return lab.Equal("requests", proxy.Requests(), nil) }
}

func objectMeta(namespace, name string, labels map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels}
}
