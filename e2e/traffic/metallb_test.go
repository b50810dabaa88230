//go:build linux && traffic

package traffic

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/e2e/traffic/internal/network"
)

const metalLBNamespace = "metallb-system"

// startMetalLB runs the controller, with a pool for the Services that name none. All pools are
// advertised on the LAN.
func (i *infra) startMetalLB(t *testing.T, f *lab.Fleet) {
	dir := os.Getenv("METALLB_DIR")
	if dir == "" {
		t.Fatal("METALLB_DIR is not set: use `make e2e-traffic`")
	}
	_, err := envtest.InstallCRDs(i.Infra.Config, envtest.CRDInstallOptions{
		Paths: []string{filepath.Join(dir, "crds")}, ErrorIfPathMissing: true, MaxTime: lab.Patience,
	})
	f.Must(err)
	f.Create(i.Infra, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metalLBNamespace}})
	f.Create(i.Infra, podObject(metalLBNamespace, "controller")) // it reads its own Pod when it starts
	f.Create(i.Infra, poolObject("general", true, "203.0.113.128/25", serviceRanges[1].String()))
	f.Create(i.Infra, metalLBObject("L2Advertisement", "all", map[string]any{"interfaces": []any{network.LANDevice}}))
	i.spawn(t, "metallb", exec.Command(filepath.Join(dir, "controller"), "--kubeconfig="+i.Infra.Kubeconfig,
		"--namespace="+metalLBNamespace, "--pod-name=controller", "--webhook-mode=disabled", "--port=0"))
}

// startSpeaker runs a host's speaker, which reaches the API server as the host's kube-proxy does.
// It has no memberlist, so the speakers take each Node for alive.
func (i *infra) startSpeaker(t *testing.T, f *lab.Fleet, host *network.Node) {
	name := "speaker-" + host.Name
	f.Create(i.Infra, podObject(metalLBNamespace, name))
	i.spawn(t, name, host.Command(filepath.Join(os.Getenv("METALLB_DIR"), "speaker"),
		"--kubeconfig="+i.Infra.Kubeconfig,
		"--namespace="+metalLBNamespace, "--pod-name="+name, "--node-name="+host.Name, "--port=0"))
}

// metalLBObject is unstructured because MetalLB's types would bring its module into go.mod.
func metalLBObject(kind, name string, spec map[string]any) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "metallb.io/v1beta1", "kind": kind,
		"metadata": map[string]any{"namespace": metalLBNamespace, "name": name}, "spec": spec,
	}}
}

func poolObject(name string, autoAssign bool, ranges ...any) *unstructured.Unstructured {
	return metalLBObject("IPAddressPool", name, map[string]any{"autoAssign": autoAssign, "addresses": ranges})
}

// pool is a MetalLB pool of IPv4 addresses that a Service gets only by asking.
type pool struct {
	site      *site
	name      string
	addresses []netip.Addr
}

func (s *site) newPool(size int) *pool {
	const maxSize = 8
	p := &pool{site: s, name: s.Lab.Unique("pool")}
	first := maxSize * int(s.infra.poolsMade.Add(1))
	for offset := range size {
		p.addresses = append(p.addresses, netip.MustParseAddr(fmt.Sprint("203.0.113.", first+offset)))
	}
	s.Create(s.Lab.Infra, p.object())
	s.Eventually(p.hasFree(size))
	return p
}

func (p *pool) object() *unstructured.Unstructured {
	return poolObject(p.name, false, fmt.Sprint(p.addresses[0], "-", p.addresses[len(p.addresses)-1]))
}

// hasFree holds when MetalLB counts so many addresses as available.
func (p *pool) hasFree(want int) lab.Check {
	return func() error {
		object := p.object()
		if err := p.site.Lab.Infra.Get(p.site.Context(), client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		free, _, err := unstructured.NestedInt64(object.Object, "status", "availableIPv4")
		return errors.Join(err, lab.Equal("free addresses of "+p.name, int(free), want))
	}
}

// isWholeAfterDeleting deletes the Services, which must leave nothing behind.
func (p *pool) isWholeAfterDeleting(services ...*lab.Service) {
	p.site.t.Helper()
	p.site.remove(services...)
	p.site.Eventually(p.hasFree(len(p.addresses)))
}
