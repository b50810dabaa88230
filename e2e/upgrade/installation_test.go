//go:build upgrade

package upgrade

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

const (
	ordinaryTenants = 6
	// These sizes are just above the default quotas of 50 twins and 250 node ports.
	manyTwins, manyPorts = 52, 260

	readyCondition  = "kvfleet.io/Ready"
	reservedAddress = "192.0.2.77"
)

// installation is a fleet whose Services must keep their addresses and endpoints throughout.
type installation struct {
	*lab.Fleet
	// binary is the earlier release's. retains says whether it has TenantPolicies and can park a twin.
	binary  string
	retains bool

	// all holds every tenant, and the other fields some of them.
	all, ordinary              []*lab.Tenant
	overTwins, overPorts       *lab.Tenant
	staticBridge, staticMultus *lab.Tenant

	// moving are the Local Services whose pods move at each stage, and cluster those of policy Cluster.
	moving, cluster []*lab.Service
	// parked is the deleted Service whose twin is parked.
	parked        *lab.Service
	parkedAddress []string
	// uninterrupted has one Check for each twin that is served, and kept what else must hold at each stage.
	uninterrupted, kept []lab.Check
	stage               int
}

func newInstallation(t *testing.T, release string) *installation {
	options := lab.Options{Roles: filepath.Join(release, "config/rbac/role.yaml"), WithoutReports: true}
	ctx, cancel := context.WithCancel(context.Background())
	defer t.Cleanup(cancel) // runs first, and so spares the fleet deleting its objects one by one
	l, err := lab.Start(ctx, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := l.Stop(); err != nil {
			t.Error(err)
		}
	})
	in := &installation{Fleet: l.NewFleet(t), binary: filepath.Join(release, "kvfleet")}
	in.ClusterWide = true
	for range ordinaryTenants {
		in.ordinary = append(in.ordinary, in.addTenant(3))
	}
	in.overTwins, in.overPorts = in.addTenant(1), in.addTenant(1)
	in.staticBridge, in.staticMultus = in.addStaticTenant(lab.Bridge), in.addStaticTenant(lab.Multus)

	if _, err := os.Stat(filepath.Join(release, policyCRD)); err == nil {
		in.retains = true
		in.Must(l.Infra.ApplyFiles(filepath.Join(release, policyCRD)))
		in.Eventually(func() error { return l.Infra.Create(ctx, retentionPolicy(in.ordinary[0])) })
	}
	return in
}

// retentionPolicy is unstructured, so that it has none of the present type's fields.
func retentionPolicy(tenant *lab.Tenant) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "kvfleet.io/v1alpha1", "kind": "TenantPolicy",
		"metadata": map[string]any{"namespace": lab.SystemNamespace, "name": "retain"},
		"spec": map[string]any{
			"tenant": tenant.ID(), "policy": map[string]any{"services": map[string]any{"retainFor": "1h"}},
		},
	}}
}

func (in *installation) addTenant(vms int) *lab.Tenant {
	tenant := in.BuildTenant(lab.TenantOptions{Namespace: in.NewNamespace(), VMs: vms, Launchers: true})
	in.all = append(in.all, tenant.AnnounceByCluster())
	return tenant
}

// addStaticTenant adds a tenant whose guests have set addresses of their own, which no launcher has.
func (in *installation) addStaticTenant(binding func(*lab.VMI)) *lab.Tenant {
	tenant := in.addTenant(0)
	for i := range 2 {
		vm := tenant.NewVM(binding)
		vm.CreateLauncherPod()
		vm.MoveTo(vm.Host, fmt.Sprintf("10.200.%d.%d", len(in.all), i+1), "")
		vm.Join()
	}
	return tenant
}

// addServices gives the special tenants their Services, once the earlier release runs.
func (in *installation) addServices() {
	var local []*lab.Service
	for i := range manyTwins {
		local = append(local, in.overTwins.NewService(fmt.Sprint("web-", i)))
	}
	for i := range 4 {
		local = append(local, in.overPorts.NewService(fmt.Sprint("ports-", i), withPorts(manyPorts/4)))
	}
	local = append(local, in.staticBridge.NewService("local"), in.staticMultus.NewService("local"))
	for _, service := range local {
		service.RunOn(service.Tenant.VMs...)
	}
	for _, service := range local {
		served := lab.All(service.HasCondition(readyCondition, "Served"), service.RoutesTo(service.Tenant.VMs...))
		in.Eventually(served)
		in.watch(service)
		in.kept = append(in.kept, served)
	}

	// Until the upgrade, their selectors lead to the launchers and not to these guests.
	in.watch(in.staticBridge.NewService("cluster", lab.ClusterPolicy).RunOn(in.staticBridge.VMs...))
	in.addClusterService(in.staticMultus, "cluster")
}

func withPorts(count int) func(*corev1.Service) {
	return func(service *corev1.Service) {
		for i := 1; i < count; i++ {
			port := corev1.ServicePort{Name: fmt.Sprint("port-", i), Port: int32(1000 + i)}
			service.Spec.Ports = append(service.Spec.Ports, port)
		}
	}
}

func (in *installation) addClusterService(tenant *lab.Tenant, name string) {
	service := tenant.NewService(name, lab.ClusterPolicy).RunOn(tenant.VMs...)
	in.watch(service)
	in.cluster = append(in.cluster, service)
}

// watch waits until a Service has an address and endpoints, which it must never lose from then on.
func (in *installation) watch(service *lab.Service) {
	in.Eventually(service.HasAddress, func() error {
		routes, err := service.Routes()
		isReady := func(route lab.Route) bool { return route.State == lab.Ready }
		return errors.Join(err, lab.Equal(service.Name+" has endpoints", slices.ContainsFunc(routes, isReady), true))
	})
	in.uninterrupted = append(in.uninterrupted, service.Uninterrupted())
}

func (in *installation) parkAndReserve() {
	tenant := in.ordinary[0]
	in.parked = tenant.NewService("parked").RunOn(tenant.VMs...)
	in.Eventually(in.parked.HasAddress)
	twin, err := in.parked.Twin()
	in.Must(err)
	in.parkedAddress = lab.Addresses(twin)
	in.parked.Delete()
	isParked := in.parked.TwinHas(func(twin *corev1.Service) error {
		return errors.Join(
			lab.Equal("the parked twin's label", twin.Labels["kvfleet.io/parked"], "true"),
			lab.Equal("its address", lab.Addresses(twin), in.parkedAddress))
	})
	in.Eventually(in.parked.Gone, isParked, in.parked.RoutesTo())
	in.kept = append(in.kept, isParked, in.parked.RoutesTo())

	reserve := []string{"addresses", "reserve", tenant.ID(), tenant.Home + "/reserved", "--address=" + reservedAddress}
	result := in.ExecRelease(in.binary, append(reserve, in.operatorFlags()...)...)
	in.Must(lab.Equal("exit code of "+result.Stdout+result.Stderr, result.ExitCode, 0))
}

func (in *installation) operatorFlags() []string {
	return []string{"--kubeconfig=" + in.Lab.Infra.Kubeconfig, "--instance=" + in.Instance}
}

// exercise has the replicas make new twins, and follow the pods of those that either release has made.
func (in *installation) exercise(stage string, replicas ...*lab.Replica) {
	in.stage++
	in.T.Logf("Stage %d: %s", in.stage, stage)
	in.Within(2*lab.Patience, lab.Engaged(len(in.all), shards, replicas...))
	for _, tenant := range in.ordinary {
		local := tenant.NewService(fmt.Sprint("local-", in.stage)).RunOn(tenant.VMs...)
		in.watch(local)
		in.moving = append(in.moving, local)
		in.addClusterService(tenant, fmt.Sprint("cluster-", in.stage))
	}
	var moved []lab.Check
	for _, service := range in.moving {
		vm := service.Tenant.VMs[in.stage%3]
		moved = append(moved, service.RunOn(vm).RoutesTo(vm), service.HasAddress)
	}
	in.Eventually(moved...)
	in.Must(lab.All(slices.Concat(in.kept, in.uninterrupted)...)())
}

func (in *installation) checkClusterTwinsHaveSlices() {
	for _, service := range in.cluster {
		hasNoSelector := service.TwinHas(func(twin *corev1.Service) error {
			return lab.Equal("the selector of "+service.Name, twin.Spec.Selector, nil)
		})
		in.Eventually(hasNoSelector, service.RoutesTo(service.Tenant.VMs...), func() error {
			found, err := service.TwinSlices()
			for _, slice := range found {
				manager := slice.Labels[discoveryv1.LabelManagedBy]
				err = errors.Join(err, lab.Equal("the manager of "+slice.Name, manager, "kvfleet.io"))
			}
			return err
		})
	}
}

func (in *installation) checkOnlyGrowthIsRefused() {
	oneMoreTwin, oneMorePort := in.overTwins.NewService("more"), in.overPorts.NewService("more")
	in.Eventually(
		oneMoreTwin.HasCondition(readyCondition, "TooManyLoadBalancers"), oneMoreTwin.NoTwin,
		oneMorePort.HasCondition(readyCondition, "TooManyNodePorts"), oneMorePort.NoTwin)
}

// checkAddressesReturn creates the Services for which the earlier release parked and reserved addresses.
func (in *installation) checkAddressesReturn() {
	in.Must(lab.All(in.kept...)())
	in.kept = nil // the parked twin is about to be served
	tenant := in.ordinary[0]
	in.Eventually(lab.Has(in.Lab.Infra, lab.SystemNamespace, "retain", func(policy *v1alpha1.TenantPolicy) error {
		accepted := meta.IsStatusConditionPresentAndEqual(policy.Status.Conditions, "Accepted", metav1.ConditionTrue)
		return lab.Equal("the TenantPolicy is accepted", accepted, true)
	}))
	for name, want := range map[string][]string{"parked": in.parkedAddress, "reserved": {reservedAddress}} {
		service := tenant.NewService(name).RunOn(tenant.VMs...)
		in.Eventually(service.Has(func(stored *corev1.Service) error {
			return lab.Equal("the address of "+name, lab.Addresses(stored), want)
		}))
	}
}

// statusNamesEveryTenant allows for the exit code 2, since the Services over the quotas are refused.
func (in *installation) statusNamesEveryTenant() error {
	result := in.Exec(append([]string{"status"}, in.operatorFlags()...)...)
	if result.ExitCode == 1 {
		return fmt.Errorf("kvfleet status failed: %s", result.Stderr)
	}
	return lab.Equal("engaged tenants in\n"+result.Stdout, strings.Count(result.Stdout, " engaged "), len(in.all))
}
