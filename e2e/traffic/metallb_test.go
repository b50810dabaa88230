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
)

const metalLBNamespace = "metallb-system"

// startMetalLB runs the controller, with a pool for the Services that name none.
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
	i.spawn(t, "metallb", exec.Command(filepath.Join(dir, "controller"), "--kubeconfig="+i.Infra.Kubeconfig,
		"--namespace="+metalLBNamespace, "--pod-name=controller", "--webhook-mode=disabled", "--port=0"))
}

// poolObject is unstructured because MetalLB's types would bring its module into go.mod.
func poolObject(name string, autoAssign bool, ranges ...any) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "metallb.io/v1beta1", "kind": "IPAddressPool",
		"metadata": map[string]any{"namespace": metalLBNamespace, "name": name},
		"spec":     map[string]any{"autoAssign": autoAssign, "addresses": ranges},
	}}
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
	s.Create(s.Lab.Infra, poolObject(p.name, false, fmt.Sprint(p.addresses[0], "-", p.addresses[size-1])))
	s.Eventually(p.hasFree(size))
	return p
}

// hasFree holds when MetalLB counts so many addresses as available.
func (p *pool) hasFree(want int) lab.Check {
	return func() error {
		object := poolObject(p.name, false)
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
