//go:build cluster

package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	migrationsv1 "kubevirt.io/api/migrations/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/kvfleet/kvfleet/e2e/cluster/internal/probe"
	"github.com/kvfleet/kvfleet/e2e/internal/record"
)

// TestRecord takes VMs through their lives, with no kvfleet, and saves what KubeVirt writes.
func TestRecord(t *testing.T) {
	if *recordDir == "" {
		t.Skip("RECORD is not set")
	}
	must(t, os.MkdirAll(*recordDir, 0o755))
	s := newSite(t)
	boot := func(name string, nic *kubevirtv1.Interface) *vm {
		v := s.createVM(t, name, nic)
		s.prober.aim(v)
		v.settle(t)
		return v
	}
	start := time.Now()
	v := boot("masquerade", kubevirtv1.DefaultMasqueradeNetworkInterface())
	v.save(t, "boot", start)
	capture := func(name string, action func()) {
		start := time.Now()
		time.Sleep(4 * probe.Interval) // The record begins with the guest answering.
		action()
		v.save(t, name, start)
	}
	migrate := func() { v.awaitEnd(t, v.beginMigration(t), kubevirtv1.MigrationSucceeded) }

	capture("pause", func() {
		v.call(t, "virtualmachineinstances", "pause")
		time.Sleep(5 * time.Second)
		v.call(t, "virtualmachineinstances", "unpause")
		v.settle(t)
	})
	capture("masquerade", func() { migrate(); v.awaitReported(t) })
	capture("back-to-back", func() { migrate(); migrate(); v.awaitReported(t) })

	slow := s.slowMigrations(t)
	type chooser = func(*migration, *kubevirtv1.VirtualMachineInstanceMigrationState) client.Object
	interrupt := func(victim chooser) *migration {
		m := v.beginMigration(t)
		state := v.awaitCopying(t, m).object.Status.MigrationState
		time.Sleep(3 * time.Second)
		must(t, s.Delete(interrupted, victim(m, state), client.GracePeriodSeconds(0)))
		v.awaitFailure(t)
		v.settle(t)
		return m
	}
	capture("failed", func() {
		m := interrupt(func(_ *migration, state *kubevirtv1.VirtualMachineInstanceMigrationState) client.Object {
			return &corev1.Pod{ObjectMeta: s.meta(state.TargetPod)}
		})
		v.awaitEnd(t, m, kubevirtv1.MigrationFailed)
	})
	capture("aborted", func() {
		interrupt(func(m *migration, _ *kubevirtv1.VirtualMachineInstanceMigrationState) client.Object { return m })
	})
	must(t, s.Delete(interrupted, slow))

	capture("stop", func() { v.call(t, "virtualmachines", "stop"); v.awaitGone(t) })
	v = boot("deleted", kubevirtv1.DefaultMasqueradeNetworkInterface())
	capture("deletion", func() { v.delete(t) })
	if *bridge {
		v = boot("bridge", kubevirtv1.DefaultBridgeNetworkInterface())
		capture("bridge", func() { migrate(); v.awaitReported(t) })
	}
}

// call does what virtctl's command of that name does.
func (v *vm) call(t *testing.T, resource, command string) {
	must(t, v.site.clientset.RESTClient().Put().
		AbsPath(subresources, "namespaces", v.site.name, resource, v.name, command).
		SetHeader("Content-Type", "application/json").Body([]byte("{}")).Do(interrupted).Error())
}

// awaitReported waits until the VMI's status, too, has the place at which the guest answers.
func (v *vm) awaitReported(t *testing.T) {
	want := v.settle(t)
	await(t, "the VMI's status to follow", func() error {
		for _, vmi := range latest(v.versions()) {
			nics := vmi.Status.Interfaces
			if vmi.Status.NodeName == want.host && len(nics) > 0 && slices.Contains(nics[0].IPs, want.address) {
				return nil
			}
		}
		return fmt.Errorf("it does not have %s", want)
	})
}

func (v *vm) awaitFailure(t *testing.T) {
	await(t, "the migration to fail", func() error {
		vmis := latest(v.versions())
		if len(vmis) == 0 || vmis[0].Status.MigrationState == nil || !vmis[0].Status.MigrationState.Failed {
			return errors.New("the VMI does not show it")
		}
		return nil
	})
}

// slowMigrations leaves time to interrupt a migration. The policy selects only the namespace, and goes with it.
func (s *site) slowMigrations(t *testing.T) *migrationsv1.MigrationPolicy {
	meta := metav1.ObjectMeta{Name: s.name}
	policy := &migrationsv1.MigrationPolicy{ObjectMeta: meta, Spec: migrationsv1.MigrationPolicySpec{
		BandwidthPerMigration: new(resource.MustParse("2Mi")),
		Selectors: &migrationsv1.Selectors{
			NamespaceSelector: migrationsv1.LabelSelector{corev1.LabelMetadataName: s.name},
		},
	}}
	var namespace corev1.Namespace
	must(t, s.get(s.name, &namespace))
	must(t, controllerutil.SetOwnerReference(&namespace, policy, s.Scheme()))
	must(t, s.Create(interrupted, policy))
	return policy
}

// save writes the record of the VM since start, after the VMI and the Pods as they were then.
func (v *vm) save(t *testing.T, name string, start time.Time) {
	writes := writesOf[client.Object](v.site.journal, podLabel, v.name)
	earlier := 0
	for earlier < len(writes) && writes[earlier].at.Before(start) {
		earlier++
	}
	var kept []write[client.Object]
	for _, object := range latest(writes[:earlier]) {
		position := len(kept)
		if object.GetName() == v.name {
			position = 0 // The VMI comes before the Pods that refer to it.
		}
		kept = slices.Insert(kept, position, write[client.Object]{at: start, object: object})
	}

	steps, versions := []record.Step{{KubeVirt: v.site.kubeVirt}}, record.Versions{}
	addresses := map[string]bool{}
	for _, w := range append(kept, writes[earlier:]...) {
		switch object := w.object.(type) {
		case *corev1.Pod:
			addresses[placeOf(object).address] = true
		case *kubevirtv1.VirtualMachineInstance:
		default:
			continue
		}
		step, err := versions.Diff(w.object)
		must(t, err)
		if step.Milliseconds, step.Gone = w.at.Sub(start).Milliseconds(), w.gone; step.Gone {
			step.Patch = nil
		}
		if step.Gone || step.Patch != nil {
			steps = append(steps, step)
		}
	}
	for address := range addresses {
		steps = append(steps, guestSteps(v.site.prober.sent(start, address), address, start)...)
	}
	slices.SortStableFunc(steps, func(a, b record.Step) int { return cmp.Compare(a.Milliseconds, b.Milliseconds) })
	path := filepath.Join(*recordDir, name+".jsonl")
	must(t, record.Save(path, steps))
	t.Logf("%s has %d steps", path, len(steps))
}

// guestSteps returns the first and the last answer of each unbroken run at one address.
func guestSteps(sent requests, address string, start time.Time) (steps []record.Step) {
	for i, request := range sent {
		if request.Answer == "" {
			continue
		}
		at := request.End.Sub(start).Milliseconds()
		if i == 0 || sent[i-1].Answer == "" {
			steps = append(steps, record.Step{Milliseconds: at, Answers: address})
		}
		if i+1 < len(sent) && sent[i+1].Answer == "" {
			steps = append(steps, record.Step{Milliseconds: at, Silent: address})
		}
	}
	return steps
}
