//go:build cluster

package cluster

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
)

const (
	// podLabel has the name of a helper Pod or a VM, for Services to select it by.
	podLabel = "e2e.kvfleet.io/name"
	// scratch is a directory that the containers of helper Pods may write to.
	scratch = "/scratch"
)

// runPod starts a Pod that meets the restricted Pod Security Standard, and waits until it is ready.
func (s *site) runPod(t *testing.T, name string, spec corev1.PodSpec) *corev1.Pod {
	spec.AutomountServiceAccountToken, spec.EnableServiceLinks = new(false), new(false)
	spec.TerminationGracePeriodSeconds = new(int64(1))
	spec.SecurityContext = &corev1.PodSecurityContext{
		RunAsNonRoot: new(true), RunAsUser: new(int64(65532)),
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	spec.Volumes = append(spec.Volumes, corev1.Volume{
		Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}},
	})
	for i := range spec.Containers {
		container := &spec.Containers[i]
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: "scratch", MountPath: scratch})
		container.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m")}
		// A kube-apiserver whose file has the capability cannot be started without it.
		container.SecurityContext = &corev1.SecurityContext{AllowPrivilegeEscalation: new(false)}
		container.SecurityContext.Capabilities = &corev1.Capabilities{
			Drop: []corev1.Capability{"ALL"}, Add: []corev1.Capability{"NET_BIND_SERVICE"},
		}
	}
	pod := &corev1.Pod{ObjectMeta: s.meta(name), Spec: spec}
	pod.Labels = map[string]string{podLabel: name}
	must(t, s.Create(interrupted, pod))
	await(t, "Pod "+name, func() error {
		if err := s.get(name, pod); err != nil {
			return err
		}
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue {
				return nil
			}
		}
		return fmt.Errorf("it is %s and not ready", pod.Status.Phase)
	})
	return pod
}

// expose creates a ClusterIP Service that selects a helper Pod, or the launchers of a VM.
func (s *site) expose(t *testing.T, name string, port int32) *corev1.Service {
	service := &corev1.Service{ObjectMeta: s.meta(name), Spec: corev1.ServiceSpec{
		Selector: map[string]string{podLabel: name}, Ports: []corev1.ServicePort{{Port: port}},
		IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol},
	}}
	must(t, s.Create(interrupted, service))
	return service
}

func (s *site) podRequest(pod, subresource string) *rest.Request {
	return s.clientset.CoreV1().RESTClient().Post().
		Namespace(s.name).Resource("pods").Name(pod).SubResource(subresource)
}

// exec runs a command in a Pod that has one container.
func (s *site) exec(ctx context.Context, pod string, streams remotecommand.StreamOptions, command ...string) error {
	options := &corev1.PodExecOptions{
		Command: command, Stdin: true, Stdout: streams.Stdout != nil, Stderr: streams.Stderr != nil,
	}
	executor, err := remotecommand.NewSPDYExecutor(s.config, http.MethodPost,
		s.podRequest(pod, "exec").VersionedParams(options, scheme.ParameterCodec).URL())
	if err != nil {
		return err
	}
	return executor.StreamWithContext(ctx, streams)
}

// forward returns a loopback address that leads to a Pod's port until the test ends.
func (s *site) forward(t *testing.T, pod string, port int32) string {
	transport, upgrader, err := spdy.RoundTripperFor(s.config)
	must(t, err)
	dialer := spdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost,
		s.podRequest(pod, "portforward").URL())
	ready, failed := make(chan struct{}), make(chan error, 1)
	forwarder, err := portforward.NewOnAddresses(dialer, []string{"127.0.0.1"}, []string{fmt.Sprintf(":%d", port)},
		t.Context().Done(), ready, io.Discard, io.Discard)
	must(t, err)
	go func() { failed <- forwarder.ForwardPorts() }()
	select {
	case err := <-failed:
		t.Fatalf("forwarding a port of Pod %s: %v", pod, err)
	case <-interrupted.Done():
		t.Fatal(interrupted.Err())
	case <-ready:
	}
	ports, err := forwarder.GetPorts()
	must(t, err)
	return fmt.Sprintf("127.0.0.1:%d", ports[0].Local)
}
