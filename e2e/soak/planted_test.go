package soak

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// The test plays a faulty controller by writing to the infra cluster itself.
func TestCheckerCatchesPlantedFaults(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 0, 1, 2)
	web, neighbour := w.tenants[0].services[0], w.tenants[1]
	web.ready, web.draining = w.tenants[0].VMs, nil
	web.RunOn(web.ready...)
	moved := web.Tenant.NewVM().BeginMigration()
	moved.Complete()
	replica := w.Run()

	judged := 0
	requireNew := func(after string, want ...string) {
		t.Helper()
		w.Must(w.settle(settleLimit))
		violations := judge(w.recorder.history())
		if !slices.Equal(rulesOf(violations[judged:]), want) {
			t.Fatalf("after %s: got %v, want %q", after, violations[judged:], want)
		}
		judged = len(violations)
	}
	editSlice := func(edit func(*discoveryv1.EndpointSlice)) {
		lab.Edit(w.Fleet, w.Lab.Infra, web.Tenant.Namespace, web.TwinName()+"-ipv4-0", edit)
	}

	// kvfleet mends these at once, so only the history shows them.
	requireNew("no fault")
	editSlice(func(slice *discoveryv1.EndpointSlice) { slice.Endpoints[0].Addresses[0] = neighbour.VMs[0].IPv4 })
	requireNew("a neighbour's address", foreignVM)
	editSlice(func(slice *discoveryv1.EndpointSlice) {
		slice.Endpoints[0].Addresses, slice.Endpoints[0].TargetRef = []string{moved.To.IPv4}, nil
		slice.Endpoints[0].NodeName = &moved.From.Host
	})
	requireNew("a launcher's address on another host", wrongHost)
	web.EditTwin(func(twin *corev1.Service) {
		twin.Spec.Selector = map[string]string{lab.ClusterNameLabel: neighbour.Name}
	})
	requireNew("a neighbour's selector", foreignVM)
	twin, err := web.Twin()
	w.Must(err)
	w.Delete(w.Lab.Infra, twin)
	requireNew("the deletion of a twin", liveRelease, madeTwice)

	// A restore loses a twin through no fault of kvfleet's, and the checker sees what follows it.
	backup, err := w.Lab.BackUpInfra()
	w.Must(err)
	w.addService(neighbour)
	requireNew("a new Service")
	w.Infra.Down()
	w.recorder.across(func() { w.Must(w.Lab.RestoreInfra(backup)) })
	w.Infra.Up()
	requireNew("a restore")
	w.Delete(w.Lab.Infra, twin)
	requireNew("the deletion of a twin after a restore", liveRelease, madeTwice)

	// These stay, and each is found before those that were planted earlier.
	replica.Stop()
	requireUnsettled := func(want string) {
		t.Helper()
		if err := w.settle(0); err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want an error about %s", err, want)
		}
	}
	stray := metav1.ObjectMeta{Namespace: twin.Namespace, Name: "stray"}
	w.Create(w.Lab.Infra, &discoveryv1.EndpointSlice{ObjectMeta: stray, AddressType: discoveryv1.AddressTypeIPv4})
	requireUnsettled("leftover slice")
	w.Create(
		w.Lab.Infra,
		&corev1.Service{ObjectMeta: stray, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}},
	)
	requireUnsettled("leftover twin")
	editSlice(func(slice *discoveryv1.EndpointSlice) { slice.Endpoints[0].NodeName = new("elsewhere") })
	requireUnsettled("routes")
	web.EditTwin(func(twin *corev1.Service) { twin.Spec.Ports[0].Port++ })
	requireUnsettled("ports")
	second := &corev1.Service{ObjectMeta: metav1.ObjectMeta{
		Namespace:   twin.Namespace,
		Name:        "second",
		Labels:      twin.Labels,
		Annotations: map[string]string{heirAnnotation: string(web.UID)},
	}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}
	w.Create(w.Lab.Infra, second)
	requireUnsettled("has 2 twins")
}
