//go:build linux && traffic

package traffic

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// policyChanges rewrites the config file under steady requests to a Local Service of a class and to
// a Cluster Service. No version of it may cost a request, however wrong it is.
func policyChanges(s *site) {
	const (
		versionKey = "example.com/policy-version"
		class      = "classes: {example.com/public: {}}"
	)
	config, version := s.MountConfig(""), 0
	// Each version forces its number on the twins, which shows when it is in force.
	writePolicy := func(vms, services string) {
		version++
		config.Set(fmt.Sprintf("defaults: {vms: {%s}, services: {annotations: {%s: v%d}, %s}}",
			vms, versionKey, version, services))
	}

	writePolicy("", class)
	replica := s.Run(config.Flag())
	tenant := s.newTenant(lab.TenantOptions{}, 0)
	pod := tenant.vms[0].startPod()
	classless := tenant.newService("plain", lab.ClusterPolicy)
	withClass := func(service *corev1.Service) { service.Spec.LoadBalancerClass = new("example.com/public") }
	local := s.serve(tenant.newService("web", withClass), pod)
	cluster := s.serve(classless, pod)
	change := func(vms, services string) {
		s.t.Helper()
		writePolicy(vms, services)
		s.Eventually(classless.TwinHas(func(twin *corev1.Service) error {
			return lab.Equal("the policy on the twin", twin.Annotations[versionKey], fmt.Sprint("v", version))
		}))
		time.Sleep(settle)
	}

	toLocal, toCluster := local.stream(), cluster.stream()
	change("", class)
	config.Set("defaults: {servces: {}}")
	s.Eventually(replica.Logged("servces"))
	change("labels: {cluster.x-k8s.io/cluster-name: mistyped}", class)
	change("cidrs: [192.0.2.0/24]", class)
	change("", "")
	local.failsNone(toLocal, pod)
	cluster.failsNone(toCluster, pod)

	// What a mistake would have left out is still followed.
	change("labels: {cluster.x-k8s.io/cluster-name: mistyped}, cidrs: [192.0.2.0/24]", "")
	local.followsMigration(pod)
}
