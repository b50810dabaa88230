//go:build kubevip

package kubevip

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const (
	// poolsName is that of the ConfigMap in kube-system that has the pools.
	poolsName = "kubevip"
	// addressKey is where the cloud provider writes the addresses that it has chosen.
	addressKey = "kube-vip.io/loadbalancerIPs"
)

// installation is kube-vip in the lab's infra cluster.
type installation struct {
	lab           *lab.Lab
	cloudProvider *lab.Process
	// pools counts the pools that the tests have made.
	pools atomic.Int64
}

func install(ctx context.Context, l *lab.Lab, binary string) (*installation, error) {
	// Outside a cluster, the cloud provider reads the kubeconfig in its home besides the one that the flag names.
	home := filepath.Join(l.Dir, "kube-vip")
	pools := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: poolsName}}
	err := errors.Join(os.MkdirAll(filepath.Join(home, ".kube"), 0o700),
		os.Symlink(l.Infra.Kubeconfig, filepath.Join(home, ".kube", "config")), l.Infra.Create(ctx, pools))
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(binary,
		"--OutSideCluster", "--kubeconfig="+l.Infra.Kubeconfig, "--leader-elect=false", "--secure-port=0")
	cmd.Env = []string{"HOME=" + home}
	in := &installation{lab: l}
	if in.cloudProvider, err = l.SpawnCommand("kube-vip-cloud-provider", cmd); err != nil {
		return nil, err
	}
	go wait.UntilWithContext(ctx, in.publishAddresses, 200*time.Millisecond)
	return in, nil
}

// publishAddresses stands in for kube-vip's DaemonSet, which copies the annotation to the status once it
// announces the addresses. The cloud provider leaves the status empty. A write that fails is made on the next call.
func (in *installation) publishAddresses(ctx context.Context) {
	var services corev1.ServiceList
	if in.lab.Infra.List(ctx, &services) != nil {
		return
	}
	for _, service := range services.Items {
		addresses := strings.Split(service.Annotations[addressKey], ",")
		if addresses[0] == "" || slices.Equal(addresses, lab.Addresses(&service)) {
			continue
		}
		service.Status.LoadBalancer.Ingress = nil
		for _, address := range addresses {
			ingress := corev1.LoadBalancerIngress{IP: address}
			service.Status.LoadBalancer.Ingress = append(service.Status.LoadBalancer.Ingress, ingress)
		}
		_ = in.lab.Infra.Status().Update(ctx, &service)
	}
}
