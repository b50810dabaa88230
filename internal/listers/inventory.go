package listers

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/cache/store"
	"github.com/kvfleet/kvfleet/internal/infra"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// inventory implements desired.Inventory.
type inventory struct {
	*infra.Cache
	id     tenant.ID
	remote *remote.Cache
}

func (i inventory) VMI(name string) *model.VMI {
	return i.VMIs.Get(store.Key{Namespace: i.id.Namespace, Name: name})
}

func (i inventory) VM(name string) *model.VM {
	return i.VMs.Get(store.Key{Namespace: i.id.Namespace, Name: name})
}

func (i inventory) VMIsByHostname(hostname string) []*model.VMI {
	return i.Cache.VMIsByHostname(i.id.Namespace, hostname)
}

func (i inventory) VMIsLabelled(labels map[string]string) []*model.VMI {
	return i.VMIsLabelledIn(i.id.Namespace, labels)
}

func (i inventory) AnyMachine(match func(map[string]string) bool) bool {
	return i.AnyMachineIn(i.id.Namespace, match)
}

func (i inventory) Twin(name string) *corev1.Service {
	return i.Services.Get(store.Key{Namespace: i.id.Namespace, Name: name})
}

func (i inventory) AnyTwin(match func(*corev1.Service) bool) bool { return i.AnyTwinOf(i.id, match) }

func (i inventory) Node(name string) *model.Node {
	if i.remote == nil {
		return nil
	}
	return i.remote.Nodes.Get(store.Key{Name: name})
}

func (i inventory) Nodes() []*model.Node {
	if i.remote == nil {
		return nil
	}
	return i.remote.Nodes.All()
}

func (i inventory) TwinsWith(claim model.Claim) []*corev1.Service { return i.HeldWith(i.id, claim) }

func (i inventory) ParkedTwins() []*corev1.Service { return i.Parked(i.id) }

func (i inventory) ServicesWith(claim model.Claim) []*model.Service {
	if i.remote == nil {
		return nil
	}
	return i.remote.ServicesWith(claim)
}

func (i inventory) CountServicesWith(claim model.Claim) int {
	if i.remote == nil {
		return 0
	}
	return i.remote.CountServicesWith(claim)
}
