package lab

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

// Place is where a guest answers.
type Place struct{ Host, IPv4, IPv6 string }

// Addresses returns those of IPv4 and IPv6 that are set.
func (p Place) Addresses() []string { return Interface("", p.IPv4, p.IPv6).IPs }

// Place returns where checks expect the VM to be.
func (vm *VM) Place() Place { return Place{Host: vm.Host, IPv4: vm.IPv4, IPv6: vm.IPv6} }

// NextPlace returns where a migration to host would take the VM. Behind masquerade that is a new
// Pod's addresses; a bridged guest keeps its own. An empty host stands for the next one.
func (vm *VM) NextPlace(host string) Place {
	place := vm.Place()
	place.Host = host
	if host == "" {
		place.Host = Host(0)
		for i := range Hosts {
			if Host(i) == vm.Host {
				place.Host = Host(i + 1)
			}
		}
	}
	if vm.wiring == masqueraded {
		place.IPv4, place.IPv6 = vm.Tenant.Fleet.Lab.podAddresses()
	}
	return place
}

// Migration plays a live migration in the separate writes that KubeVirt makes. After
// PrepareMigration they come in this order: Start, Resume, MoveHost, MoveAddress, Complete. Each
// method first plays the earlier ones that the test left out. Fail and Abort end it sooner.
type Migration struct {
	VM       *VM
	From, To Place
	// SourcePod and TargetPod name the launchers. SourcePod is empty if the VM had none.
	SourcePod, TargetPod string

	played int // how many of migrationSteps
}

type migrationState = kubevirtv1.VirtualMachineInstanceMigrationState

// Migrate plays a whole migration to the next host, with no pause between the writes.
func (vm *VM) Migrate() {
	vm.Tenant.Fleet.T.Helper()
	vm.BeginMigration().Complete()
}

// BeginMigration plays a migration to the next host up to Start.
func (vm *VM) BeginMigration() *Migration {
	vm.Tenant.Fleet.T.Helper()
	return vm.PrepareMigration(vm.NextPlace("")).Start()
}

// PrepareMigration starts a launcher that is not ready at to, and names it in a new migrationState.
func (vm *VM) PrepareMigration(to Place) *Migration {
	vm.Tenant.Fleet.T.Helper()
	uid := uuid.NewUUID()
	target := vm.createLauncher(to, false, map[string]string{kubevirtv1.MigrationJobLabel: string(uid)})
	m := &Migration{VM: vm, From: vm.Place(), To: to, SourcePod: vm.Launcher, TargetPod: target.Name}
	vm.Edit(func(vmi *VMI) {
		noteActive(vmi, target)
		vmi.Status.MigrationState = &migrationState{
			MigrationUID: uid, SourceNode: m.From.Host, SourcePod: m.SourcePod, TargetNode: to.Host,
			TargetPod: m.TargetPod,
		}
	})
	return m
}

// Start begins to copy memory. The guest still runs on the source.
func (m *Migration) Start() *Migration { return m.playUpTo(1) }

// Resume reports that the guest runs on the target. From now on checks expect the VM there.
func (m *Migration) Resume() *Migration { return m.playUpTo(2) }

// DropAddress empties the status of the interface, as KubeVirt sometimes does after Resume.
func (m *Migration) DropAddress() *Migration {
	m.VM.Edit(func(vmi *VMI) {
		vmi.Status.Interfaces = []kubevirtv1.VirtualMachineInstanceNetworkInterface{{Name: vmi.Spec.Networks[0].Name}}
	})
	return m
}

// MoveHost changes nodeName, and leaves the source's addresses in the status.
func (m *Migration) MoveHost() *Migration { return m.playUpTo(3) }

// MoveAddress marks the migration completed, makes the target the ready launcher, and then puts its
// addresses in the status.
func (m *Migration) MoveAddress() *Migration { return m.playUpTo(4) }

// Complete ends the source's launcher.
func (m *Migration) Complete() { m.playUpTo(5) }

var migrationSteps = []func(*Migration){
	func(m *Migration) {
		m.editState(func(state *migrationState) {
			state.StartTimestamp, state.Mode = new(metav1.Now()), kubevirtv1.MigrationPreCopy
			state.TargetNodeDomainDetected = true
		})
	},
	func(m *Migration) {
		m.expectAt(m.To, m.TargetPod)
		m.editState(func(state *migrationState) { state.TargetNodeDomainReadyTimestamp = new(metav1.Now()) })
	},
	func(m *Migration) {
		m.VM.Edit(func(vmi *VMI) {
			vmi.Status.NodeName, vmi.Status.MigrationState.EndTimestamp = m.To.Host, new(metav1.Now())
		})
	},
	func(m *Migration) {
		m.editState(func(state *migrationState) { state.Completed = true })
		m.VM.editLauncher(m.TargetPod, podReady(true))
		m.VM.editLauncher(m.SourcePod, podReady(false))
		m.VM.Edit(func(vmi *VMI) {
			vmi.Status.Interfaces = []kubevirtv1.VirtualMachineInstanceNetworkInterface{
				Interface(vmi.Spec.Networks[0].Name, m.To.IPv4, m.To.IPv6),
			}
		})
	},
	func(m *Migration) { m.VM.editLauncher(m.SourcePod, podEnded(corev1.PodSucceeded)) },
}

func (m *Migration) playUpTo(step int) *Migration {
	for ; m.played < step; m.played++ {
		migrationSteps[m.played](m)
	}
	return m
}

// Fail ends the migration with the guest on the source, and ends the target's launcher.
func (m *Migration) Fail() {
	m.VM.Tenant.Fleet.T.Helper()
	m.fail(corev1.PodFailed, func(state *migrationState) { state.Completed = true })
}

// Abort is Fail at someone's request, which the status shows first. KubeVirt does not mark it completed.
func (m *Migration) Abort() {
	m.VM.Tenant.Fleet.T.Helper()
	m.editState(func(state *migrationState) { state.AbortRequested = true })
	m.fail(corev1.PodSucceeded, func(state *migrationState) { state.AbortStatus = kubevirtv1.MigrationAbortSucceeded })
}

func (m *Migration) fail(target corev1.PodPhase, edit func(*migrationState)) {
	m.VM.Tenant.Fleet.T.Helper()
	if m.played > 2 {
		m.VM.Tenant.Fleet.T.Fatalf("the migration of %s cannot fail after its host has moved", m.VM.Name)
	}
	m.played = len(migrationSteps)
	m.expectAt(m.From, m.SourcePod)
	m.editState(func(state *migrationState) {
		state.Failed, state.EndTimestamp = true, new(metav1.Now())
		edit(state)
	})
	m.VM.editLauncher(m.TargetPod, podEnded(target))
}

func (m *Migration) expectAt(place Place, launcher string) {
	m.VM.Host, m.VM.IPv4, m.VM.IPv6, m.VM.Launcher = place.Host, place.IPv4, place.IPv6, launcher
}

func (m *Migration) editState(edit func(*migrationState)) {
	m.VM.Tenant.Fleet.T.Helper()
	m.VM.Edit(func(vmi *VMI) { edit(vmi.Status.MigrationState) })
}
