package resilience

import (
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// grace is what the lab passes as --offboard-grace.
const grace = 2 * time.Second

func (s *site) deleteVMs() {
	for _, vm := range s.VMs {
		vm.Delete()
	}
}

// stopVMs leaves one VirtualMachine and no VMI.
func (s *site) stopVMs() {
	s.VMs[0].CreateVirtualMachine()
	s.deleteVMs()
}

func selected(cluster *clusterv1.Cluster) { cluster.Labels = map[string]string{"served": "true"} }

func pause(cluster *clusterv1.Cluster) { cluster.Spec.Paused = new(true) }

// departure is a way for a tenant to go, in two steps between which kvfleet lets go of it.
type departure struct {
	name     string
	bySecret bool
	leave    func(*site)
	then     func(*site)
	released bool
}

var departures = []departure{
	{name: "the Cluster and the VMs are gone", leave: (*site).DeleteCluster, then: (*site).deleteVMs, released: true},
	{
		name: "the labelled Secret and the VMs are gone", bySecret: true,
		leave: func(s *site) { s.DeleteSecret(s.Name) }, then: (*site).deleteVMs, released: true,
	},
	{name: "one VM still runs", leave: (*site).DeleteCluster, then: func(s *site) { s.VMs[1].Delete() }},
	{name: "one VM is stopped", leave: (*site).DeleteCluster, then: (*site).stopVMs},
	{
		name:  "the Cluster remains",
		leave: func(s *site) { s.DeleteSecret(s.Name + "-kubeconfig") },
		then:  (*site).deleteVMs,
	},
	{
		name:  "the selector no longer matches",
		leave: func(s *site) { s.EditCluster(func(c *clusterv1.Cluster) { c.Labels = nil }) }, then: (*site).deleteVMs,
	},
	{name: "the twin has no mark", leave: (*site).DeleteCluster, then: func(s *site) {
		s.web.EditTwin(func(twin *corev1.Service) { delete(twin.Labels, "kvfleet.io/instance") })
		s.deleteVMs()
	}},
	{name: "the twin is another instance's", leave: (*site).DeleteCluster, then: func(s *site) {
		s.web.EditTwin(func(twin *corev1.Service) { twin.Labels["kvfleet.io/instance"] = "another" })
		s.deleteVMs()
	}},
}

func TestOffboardingNeedsAllThreeConditions(t *testing.T) {
	t.Parallel()
	const selector = "--cluster-selector=served=true"
	for name, down := range map[string]bool{"while kvfleet runs": false, "while kvfleet is down": true} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			sites := make([]*site, len(departures))
			for i, d := range departures {
				s := buildSite(f, lab.TenantOptions{})
				if sites[i] = s; d.bySecret {
					s.PutSecret(
						s.Name,
						"kubeconfig",
						s.Proxy.Kubeconfig(),
						map[string]string{lab.KubeconfigLabel: "true", "served": "true"},
					)
				} else {
					s.AnnounceByCluster(selected)
				}
			}
			replica := f.Run(selector)
			var kept, gone []lab.Check
			for i, s := range sites {
				if f.Eventually(s.served); departures[i].released {
					gone = append(gone, named(departures[i].name, released(s.web)))
				} else {
					kept = append(kept, named(departures[i].name, s.keepsTwin()))
				}
			}

			if down {
				replica.Stop()
			}
			for i, s := range sites {
				s.Proxy.Down() // a release must need no answer from the tenant
				departures[i].leave(s)
			}
			if !down {
				f.Eventually(replica.HasTenants(0, "engaged"), func() error {
					metrics, err := replica.Metrics()
					if err != nil {
						return err
					}
					return lab.Equal(
						"tenants that are announced",
						len(metrics["kvfleet_tenant_connected"].GetMetric()),
						1,
					)
				})
			}
			for i, s := range sites {
				departures[i].then(s)
			}
			if down {
				f.Run(selector)
			}
			f.Eventually(gone...)
			f.Consistently(2*grace, kept...)
		})
	}
}

func TestGraceCountsFromTheLastStoppedVM(t *testing.T) {
	f := newFleet(t)
	s := newSite(f)
	machine := s.VMs[0].CreateVirtualMachine()
	replica := f.Run()
	f.Eventually(s.served)
	s.DeleteCluster()
	s.deleteVMs()
	f.Eventually(replica.HasTenants(1, "departed"))
	f.Consistently(grace, s.keepsTwin())

	if took := timed(f, lab.Patience, func() { f.Delete(f.Lab.Infra, machine) }, released(s.web)); took < grace {
		t.Errorf("released after %v, within the grace of %v", took, grace)
	}
	f.Eventually(replica.Reports(0, "kvfleet_tenants"))
}

// clusterctl move pauses a Cluster, copies it and its Secret, and deletes the originals.
func TestMovedClusterKeepsItsTraffic(t *testing.T) {
	f := newFleet(t)
	s := newSite(f)
	replica := f.Run()
	f.Eventually(s.served)
	uninterrupted := s.web.Uninterrupted()

	s.EditCluster(pause)
	s.DeleteCluster()
	s.DeleteSecret(s.Name + "-kubeconfig")
	f.Eventually(replica.HasTenants(1, "departed"))
	f.Consistently(2*grace, s.served, uninterrupted)

	s.AnnounceByCluster(pause)
	s.EditCluster(func(c *clusterv1.Cluster) { c.Spec.Paused = nil })
	s.movePod()
	f.Eventually(s.served, uninterrupted)
}

func TestUnreadableClustersAreNotGone(t *testing.T) {
	f := newFleet(t)
	proxy := f.StartManagementCluster()
	s := newSite(f)
	replica := f.Run()
	f.Eventually(s.served)
	twinKept := s.keepsTwin()

	// The watch tells of the deletion, but no list confirms it.
	proxy.Inject(lab.Status(http.StatusInternalServerError).On("list", "clusters"))
	s.DeleteCluster()
	s.deleteVMs()
	f.Eventually(replica.HasTenants(1, "departed"))
	f.Consistently(2*grace, twinKept)

	replica.Stop()
	crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: "clusters.cluster.x-k8s.io"}}
	f.Delete(f.Management, crd)
	f.Eventually(func() error {
		_, err := lab.Get[apiextensionsv1.CustomResourceDefinition](f.Management, "", crd.Name)
		return lab.Absent("the CRD", err)
	})
	proxy.Up()
	f.Eventually(f.Run().HasTenants(1, "departed"))
	f.Consistently(2*grace, twinKept)

	f.Must(f.Management.InstallClusterAPI())
	f.Eventually(released(s.web))
}
