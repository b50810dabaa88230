//go:build cluster

package cluster

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const (
	// nodePort is where a guest answers, in place of a tenant's kube-proxy and pod.
	nodePort = 30080
	// healthCheckNodePort is where it reports that pod.
	healthCheckNodePort = 30081
	// crashPort is where a connection makes the guest's kernel crash, and stay so.
	crashPort = 30082
)

// userData takes the VM's name, nodePort, kube-proxy's two health ports and crashPort. Every image that
// has cloud-init has Python.
const userData = `#!/bin/sh
cat >/tmp/answer.py <<EOF
import contextlib, http.server, pathlib, socket, threading, time
name, server = b"%s", socket.create_server(("", %d), backlog=1024)

class Healthy(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()
for port in (%d, %d):
    threading.Thread(target=http.server.ThreadingHTTPServer(("", port), Healthy).serve_forever).start()

def crash():
    socket.create_server(("", %d)).accept()[0].close()
    time.sleep(1)
    pathlib.Path("/proc/sys/kernel/panic").write_text("0")
    pathlib.Path("/proc/sysrq-trigger").write_text("c")
threading.Thread(target=crash).start()

while True:
    with contextlib.suppress(OSError), server.accept()[0] as connection:
        connection.sendall(name)
EOF
setsid python3 /tmp/answer.py </dev/null >/dev/null 2>&1 &
`

// place is a host, and an address at which a guest answers there.
type place struct{ host, address string }

func (p place) String() string { return p.address + " on " + p.host }

func placeOf(launcher *corev1.Pod) place {
	found := place{host: launcher.Spec.NodeName}
	for _, podIP := range launcher.Status.PodIPs {
		if address, err := netip.ParseAddr(podIP.IP); err == nil && address.Is4() {
			found.address = podIP.IP
		}
	}
	return found
}

// vm is a VirtualMachine whose guest answers each connection with its name.
type vm struct {
	site *site
	name string
}

// createVM starts a VM on the pod network, with the labels of the tenant's workers.
func (s *site) createVM(t *testing.T, name string, nic *kubevirtv1.Interface) *vm {
	memory, err := resource.ParseQuantity(*guestMemory)
	if err != nil {
		t.Fatalf("GUEST_MEMORY=%q: %v", *guestMemory, err)
	}
	script := fmt.Sprintf(userData, name, nodePort, healthCheckNodePort, lab.ProxyHealthPort, crashPort)
	template := &kubevirtv1.VirtualMachineInstanceTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{
			Labels: map[string]string{podLabel: name, lab.ClusterNameLabel: s.name, "cluster.x-k8s.io/role": "worker"},
		},
		Spec: kubevirtv1.VirtualMachineInstanceSpec{
			Networks: []kubevirtv1.Network{*kubevirtv1.DefaultPodNetwork()},
			Domain: kubevirtv1.DomainSpec{
				Memory: &kubevirtv1.Memory{Guest: &memory},
				Devices: kubevirtv1.Devices{
					Interfaces: []kubevirtv1.Interface{*nic}, AutoattachGraphicsDevice: new(false),
				},
			},
			Volumes: []kubevirtv1.Volume{
				{
					Name: "root",
					VolumeSource: kubevirtv1.VolumeSource{
						ContainerDisk: &kubevirtv1.ContainerDiskSource{Image: *guestImage},
					},
				},
				{Name: "cloud-init", VolumeSource: kubevirtv1.VolumeSource{
					CloudInitNoCloud: &kubevirtv1.CloudInitNoCloudSource{UserData: script},
				}},
			},
		},
	}
	for _, volume := range template.Spec.Volumes {
		template.Spec.Domain.Devices.Disks = append(template.Spec.Domain.Devices.Disks,
			kubevirtv1.Disk{
				Name:       volume.Name,
				DiskDevice: kubevirtv1.DiskDevice{Disk: &kubevirtv1.DiskTarget{Bus: kubevirtv1.DiskBusVirtio}},
			})
	}
	if nic.Bridge != nil {
		metav1.SetMetaDataAnnotation(&template.ObjectMeta, kubevirtv1.AllowPodBridgeNetworkLiveMigrationAnnotation, "")
	}
	must(t, s.Create(interrupted, &kubevirtv1.VirtualMachine{
		ObjectMeta: s.meta(name),
		Spec:       kubevirtv1.VirtualMachineSpec{RunStrategy: new(kubevirtv1.RunStrategyAlways), Template: template},
	}))
	return &vm{site: s, name: name}
}

// launchers returns the VM's Pods that have not ended.
func (v *vm) launchers() []*corev1.Pod {
	pods := latest(writesOf[*corev1.Pod](v.site.journal, podLabel, v.name))
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	})
}

func (v *vm) versions() []write[*lab.VMI] {
	return writesOf[*lab.VMI](v.site.journal, podLabel, v.name)
}

// settle waits until the VM has one launcher and the guest answers there, and returns that place.
// The VMI's status has no say in it. The prober must be aimed at the VM.
func (v *vm) settle(t *testing.T) (found place) {
	t.Helper()
	await(t, v.name+" to answer at its one launcher", func() error {
		launchers := v.launchers()
		if len(launchers) != 1 {
			return fmt.Errorf("it has %d launchers", len(launchers))
		}
		found = placeOf(launchers[0])
		return v.site.prober.steady(found.address)()
	})
	return found
}

type migration = kubevirtv1.VirtualMachineInstanceMigration

func (v *vm) beginMigration(t *testing.T) *migration {
	m := &migration{
		ObjectMeta: metav1.ObjectMeta{Namespace: v.site.name, GenerateName: v.name + "-"},
		Spec:       kubevirtv1.VirtualMachineInstanceMigrationSpec{VMIName: v.name},
	}
	must(t, v.site.Create(interrupted, m))
	return m
}

// awaitCopying returns the first version of the VMI in which the migration has started.
func (v *vm) awaitCopying(t *testing.T, m *migration) (found write[*lab.VMI]) {
	t.Helper()
	await(t, "migration "+m.Name+" to start", func() error {
		for _, found = range v.versions() {
			state := found.object.Status.MigrationState
			if state != nil && state.MigrationUID == m.UID && state.StartTimestamp != nil {
				return nil
			}
		}
		return errors.New("the VMI does not show it")
	})
	return found
}

func (v *vm) awaitEnd(t *testing.T, m *migration, want kubevirtv1.VirtualMachineInstanceMigrationPhase) {
	t.Helper()
	await(t, "migration "+m.Name+" to end", func() error {
		if err := v.site.get(m.Name, m); err != nil || m.IsFinal() {
			return err
		}
		return fmt.Errorf("it is in phase %q", m.Status.Phase)
	})
	must(t, lab.Equal("phase of migration "+m.Name, m.Status.Phase, want))
}

func (v *vm) delete(t *testing.T) {
	must(t, v.site.Delete(interrupted, &kubevirtv1.VirtualMachine{ObjectMeta: v.site.meta(v.name)}))
	v.awaitGone(t)
}

func (v *vm) awaitGone(t *testing.T) {
	t.Helper()
	await(t, v.name+" to go", func() error {
		return lab.Equal("VMIs and Pods",
			len(latest(v.versions()))+len(latest(writesOf[*corev1.Pod](v.site.journal, podLabel, v.name))), 0)
	})
}
