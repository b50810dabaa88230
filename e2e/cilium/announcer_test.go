//go:build cilium

package cilium

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// announce has Cilium announce the scene's twins from the hosts.
func (s *scene) announce() {
	s.Must(shared.create(fmt.Sprintf(`
apiVersion: cilium.io/v2alpha1
kind: CiliumL2AnnouncementPolicy
metadata: {name: %[1]s}
spec:
  loadBalancerIPs: true
  serviceSelector: {matchLabels: {io.kubernetes.service.namespace: %[1]s}}`, s.Namespace)))
}

// announcer returns the host that holds the twin's Lease.
func (s *scene) announcer(service *lab.Service) (string, error) {
	var leases coordinationv1.LeaseList
	if err := s.Lab.Infra.List(s.Context(), &leases, client.InNamespace(metav1.NamespaceSystem)); err != nil {
		return "", err
	}
	for _, lease := range leases.Items {
		host := ptr.Deref(lease.Spec.HolderIdentity, "")
		if strings.HasSuffix(lease.Name, service.TwinName()) && host != "" {
			return host, nil
		}
	}
	return "", fmt.Errorf("no host announces %s", service.Name)
}

// The pod leaves the host that announces. Cilium 1.20.2 and later follow it, and earlier releases do not.
func TestServedOnlyWhileTheAnnouncingHostHasABackend(t *testing.T) {
	s := newScene(t)
	vms := append(slices.Clone(s.vms), s.tenant.NewVM().Join())
	vms[lab.Hosts-1].CreateLauncherPod()
	web := s.tenant.NewService("web").RunOn(vms...)
	s.announce()
	s.run()
	front := s.frontend(web)
	var first string
	s.Eventually(front.local(vms...), web.HasCondition(ready, "Served"), func() (err error) {
		first, err = s.announcer(web)
		return err
	})
	announcedFrom := func(want string) lab.Check {
		return func() error {
			host, err := s.announcer(web)
			if err != nil {
				return err
			}
			return lab.Equal("the announcing host", host, want)
		}
	}

	elsewhere := vms[0]
	if elsewhere.Host == first {
		elsewhere = vms[1]
	}
	web.RunOn(elsewhere)
	s.Eventually(front.local(elsewhere))
	if !strings.Contains(*ciliumDir, "cilium-v1.19.") {
		s.settles(announcedFrom(elsewhere.Host), web.HasCondition(ready, "Served"))
		return
	}
	s.Within(2*lab.Patience, announcedFrom(first), web.HasCondition(ready, "HostWithoutEndpoint"))
	web.RunOn(vms...)
	s.Eventually(front.local(vms...), web.HasCondition(ready, "Served"))
}
