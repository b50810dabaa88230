package infra

import (
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// deleteForMove is on a Machine that `clusterctl move` deletes after copying it. Its VM stays.
const deleteForMove = "clusterctl.cluster.x-k8s.io/delete-for-move"

// DeletingMachine is a Cluster API Machine that is being deleted. Its Node is being drained.
type DeletingMachine struct {
	Tenant tenant.ID
	VM     string
}

// Machines watches Cluster API's Machines, and keeps only those that are being deleted.
type Machines struct {
	reflector.Group
	Deleting *store.Store[DeletingMachine]
	listed   atomic.Bool
}

var machinesByVM = store.NewIndex(func(m *DeletingMachine) []string { return []string{m.term()} })

func (m DeletingMachine) term() string { return m.Tenant.String() + "/" + m.VM }

// machineBody is the part of a Machine's spec that is read. It is the same in both API versions.
type machineBody struct {
	Spec struct {
		ClusterName       string `json:"clusterName"`
		ProviderID        string `json:"providerID"`
		InfrastructureRef struct {
			Kind string `json:"kind"`
			Name string `json:"name"`
		} `json:"infrastructureRef"`
	} `json:"spec"`
}

func init() {
	for _, kind := range kube.MachineKinds {
		register[machineBody](kind)
		metav1.AddToGroupVersion(kube.Scheme, kind.GroupVersion())
	}
}

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machines,verbs=list;watch

// NewMachines watches the cluster that has the Clusters, once it is started. Cluster API need not be installed.
func NewMachines(management client.WithWatch, namespaces []string) *Machines {
	resource := reflector.Resource{Name: "machines", Client: management, Optional: apierrors.IsNotFound}
	for _, kind := range kube.MachineKinds {
		list := &partialList[machineBody]{}
		list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		resource.Lists = append(resource.Lists, list)
	}
	deleting := store.New(machinesByVM)
	return &Machines{Group: reflector.NewGroup(resource, namespaces, deleting, readMachine), Deleting: deleting}
}

func readMachine(machine *partial[machineBody]) *DeletingMachine {
	_, moving := machine.Annotations[deleteForMove]
	if machine.DeletionTimestamp == nil || moving || machine.body == nil {
		return nil
	}
	spec := machine.body.Spec
	vm, hasProviderID := strings.CutPrefix(spec.ProviderID, names.ProviderIDPrefix)
	if !hasProviderID {
		if spec.InfrastructureRef.Kind != "KubevirtMachine" {
			return nil
		}
		vm = spec.InfrastructureRef.Name // the provider names a VM after its KubevirtMachine
	}
	return &DeletingMachine{Tenant: tenant.ID{Namespace: machine.Namespace, Name: spec.ClusterName}, VM: vm}
}

// Of returns one tenant's Machines.
func (m *Machines) Of(id tenant.ID) TenantMachines { return TenantMachines{all: m, id: id} }

// TenantMachines implements desired.Machines.
type TenantMachines struct {
	all *Machines
	id  tenant.ID
}

// Deleting implements desired.Machines.
func (t TenantMachines) Deleting(vm string) (deleting, known bool) {
	if t.all.Deleting.Len() > 0 && t.all.Deleting.Count(machinesByVM, DeletingMachine{t.id, vm}.term()) > 0 {
		return true, true
	}
	if !t.all.listed.Load() && t.all.Check(time.Time{}) == nil {
		t.all.listed.Store(true)
	}
	return false, t.all.listed.Load()
}
