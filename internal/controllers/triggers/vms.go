package triggers

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/controller"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/remote"
)

// vmKey has the names by which a Node can be matched to a VM. They are in the key because the cache no
// longer has them once the VMI is gone.
type vmKey struct {
	name, hostname, firmwareUUID string
}

func (tr *Triggers) watchVMs(ctx context.Context) {
	cache := tr.fleet.Infra
	cache.VMIs.Subscribe(ctx, func(before, after *model.VMI) {
		if before != nil && after != nil && tr.onlyUnusedLabelsDiffer(before, after) {
			return
		}
		tr.VMIsChanged(before, after)
	})
	cache.Launchers.Subscribe(ctx, store.Both(func(launcher *model.Launcher) {
		tr.VMIsChanged(cache.VMIsOf(launcher)...)
	}))
	cache.SubscribeToAddressDisputes(ctx, func(vmi *model.VMI) { tr.VMIsChanged(vmi) })
	cache.VMs.Subscribe(ctx, store.Both(func(vm *model.VM) {
		for _, t := range tr.fleet.Owners(vm.Key.Namespace, vm.Labels) {
			tr.vms.Add(t, vmKey{name: vm.Key.Name})
		}
	}))
	cache.Hosts.Subscribe(ctx, store.Both(func(host *model.Host) {
		for _, vmi := range cache.VMIsOn(host.Name) {
			for _, t := range tr.fleet.Owners(vmi.Key.Namespace, vmi.Labels) {
				if len(t.Spec().Policy.Nodes.HostLabels) > 0 {
					tr.vms.Add(t, keyOf(vmi))
				}
			}
		}
	}))
}

// watchMachines follows the Cluster API Machines that are being deleted.
func (tr *Triggers) watchMachines(ctx context.Context) {
	tr.fleet.Machines.Deleting.Subscribe(ctx, store.Both(func(machine *infra.DeletingMachine) {
		for _, t := range tr.fleet.Tenants() {
			if t.ID == machine.Tenant {
				tr.vms.Add(t, vmKey{name: machine.VM})
			}
		}
	}))
}

func keyOf(vmi *model.VMI) vmKey {
	return vmKey{name: vmi.Key.Name, hostname: vmi.Hostname, firmwareUUID: vmi.FirmwareUUID}
}

// VMIsChanged tells the subscribers of each twin and Node that depends on one of the VMIs, which may be nil.
// A tenant can make that a long list. So it is worked out in the tenant's own turn in a queue, and not in
// the watch that all tenants share.
func (tr *Triggers) VMIsChanged(vmis ...*model.VMI) {
	changed := sets.New[ofTenant[vmKey]]()
	for _, vmi := range vmis {
		if vmi == nil {
			continue
		}
		for _, t := range tr.fleet.Owners(vmi.Key.Namespace, vmi.Labels) {
			changed.Insert(ofTenant[vmKey]{t, keyOf(vmi)})
		}
		// A twin can keep a VMI that the tenant's present policy does not select.
		for _, slice := range tr.fleet.Infra.SlicesNaming(vmi.Key) {
			t := tr.fleet.TenantOfTwinNamed(slice.Namespace, infra.TwinOf(slice))
			changed.Insert(ofTenant[vmKey]{t, keyOf(vmi)})
		}
	}
	for vm := range changed {
		tr.vms.Add(vm.tenant, vm.key)
	}
}

// mapVM finds the twins that have the VM as an endpoint, the Nodes that may run in it, and the twins that
// may want it because of those Nodes. It names each of them once.
func (tr *Triggers) mapVM(_ context.Context, w *controller.Work, vm vmKey) (time.Duration, error) {
	namespace := w.Tenant.Namespace()
	var twins sets.Set[string]
	var nodes []string
	if w.Conn != nil {
		nodes = nodesOf(w.Conn.Cache, vm)
		twins = twinsOf(w.Listers, servicesOn(w.Listers, nodes...))
	} else {
		twins = clusterTwinsWithoutEndpoints(w)
	}
	for _, slice := range w.Listers.Infra.SlicesNaming(store.Key{Namespace: namespace, Name: vm.name}) {
		if twin := infra.TwinOf(slice); tr.fleet.TenantOfTwinNamed(namespace, twin) == w.Tenant {
			twins.Insert(twin)
		}
	}
	for twin := range twins {
		tr.endpointsChanged(w.Tenant, twin, w.Changed)
	}
	for _, node := range nodes {
		tr.nodeChanged(w.Tenant, node)
	}
	return 0, nil
}

// clusterTwinsWithoutEndpoints returns the twins that take any running worker while their tenant is down.
func clusterTwinsWithoutEndpoints(w *controller.Work) sets.Set[string] {
	cache, found := w.Listers.Infra, sets.New[string]()
	hasEndpoints := func(slice *discoveryv1.EndpointSlice) bool { return len(slice.Endpoints) > 0 }
	for _, twin := range cache.Twins(w.Tenant.InfraID) {
		isCluster := twin.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal
		if isCluster && !slices.ContainsFunc(cache.SlicesOf(client.ObjectKeyFromObject(twin)), hasEndpoints) {
			found.Insert(twin.Name)
		}
	}
	return found
}

// nodesOf returns the names of the Nodes that may run in a VM. A pod can name a Node that does not exist,
// so the VM's own names are always among them.
func nodesOf(cache remote.Cache, vm vmKey) []string {
	nodes := sets.New(vm.name, vm.hostname).Delete("")
	found := cache.NodesNaming(vm.name)
	if vm.firmwareUUID != "" {
		found = append(found, cache.NodesNaming(vm.firmwareUUID)...)
	}
	for _, node := range found {
		nodes.Insert(node.Name)
	}
	return nodes.UnsortedList()
}

// onlyUnusedLabelsDiffer reports whether a tenant's VMI has changed in nothing but labels that no policy
// reads. Such a change decides nothing, and would otherwise wake every Service with a pod on the VM.
func (tr *Triggers) onlyUnusedLabelsDiffer(before, after *model.VMI) bool {
	withNewLabels := *before
	withNewLabels.Labels = after.Labels
	if !reflect.DeepEqual(&withNewLabels, after) {
		return false
	}
	namespace, owned := after.Key.Namespace, false
	owners := slices.Concat(tr.fleet.Owners(namespace, before.Labels), tr.fleet.Owners(namespace, after.Labels))
	for _, t := range owners {
		l := t.ListersWith(nil)
		used := slices.AppendSeq(slices.Clone(l.Policy.Nodes.VMILabels), maps.Keys(l.WorkerSelector()))
		if !maps.Equal(model.Pick(before.Labels, used), model.Pick(after.Labels, used)) {
			return false
		}
		owned = owned || l.Owns(after.Key, after.Labels)
	}
	return owned // a VM that is kept under earlier settings may depend on any label
}
