package soak

import (
	"slices"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// addVM adds a VM with its launcher and its Node. Half are behind masquerade.
func (w *world) addVM(t *lab.Tenant) {
	binding := pick(w, [][]func(*lab.VMI){nil, nil, {lab.Bridge}, {lab.Multus}})
	t.NewVM(binding...).Join().CreateLauncherPod()
}

// play does the steps to a VM of the tenant: the first at once, and each other within a second of
// the last, for as long as the VM exists. If the VM is already busy, the card is lost.
func (s *storm) play(t *tenant, script func(*lab.VM) []func()) {
	vm := pick(s.world, t.VMs)
	if s.busy.Has(vm) {
		return
	}
	s.busy.Insert(vm)
	var next func(steps []func())
	next = func(steps []func()) {
		if !slices.Contains(t.VMs, vm) {
			return
		}
		if steps[0](); len(steps) == 1 {
			s.busy.Delete(vm)
			return
		}
		s.within(1, func() { next(steps[1:]) })
	}
	next(script(vm))
}

// migrateVM plays KubeVirt's writes one by one. One migration in five fails or is aborted.
func (s *storm) migrateVM(t *tenant) {
	s.play(t, func(vm *lab.VM) []func() {
		m := vm.PrepareMigration(vm.NextPlace(""))
		start := func() { m.Start() }
		if s.oneIn(5) {
			return []func(){start, pick(s.world, []func(){m.Fail, m.Abort})}
		}
		resume := pick(s.world, []func(){func() { m.Resume() }, func() { m.Resume().DropAddress() }})
		return []func(){start, resume, func() { m.MoveHost() }, func() { m.MoveAddress() }, m.Complete}
	})
}

func (s *storm) pauseVM(t *tenant) {
	s.play(t, func(vm *lab.VM) []func() { return []func(){vm.Pause, vm.Unpause} })
}

// silenceVM lasts long enough for a hold in about half the cases.
func (s *storm) silenceVM(t *tenant) {
	vm := pick(s.world, t.VMs)
	if s.busy.Has(vm) {
		return
	}
	s.busy.Insert(vm)
	end := vm.Silence()
	s.within(8, func() {
		end()
		s.busy.Delete(vm)
	})
}

func (s *storm) restartVM(t *tenant) {
	s.play(t, func(vm *lab.VM) []func() { return []func(){vm.Restart, vm.ReportBoot} })
}

// replaceVM begins with the deletion of the VM's Machine, as Cluster API does.
func (s *storm) replaceVM(t *tenant) {
	s.play(t, func(vm *lab.VM) []func() {
		deleteMachine := func() { s.Delete(s.Management, vm.CreateMachine()) }
		return []func(){deleteMachine, vm.BeginDeletion, func() {
			vm.Delete()
			t.VMs = without(t.VMs, vm)
			s.addVM(t.Tenant)
		}}
	})
}
