//go:build cilium

package cilium

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const (
	ready    = "kvfleet.io/Ready"
	degraded = "kvfleet.io/Degraded"

	// quiet outlasts the two seconds that kvfleet gives a new selector, and the batches that follow.
	quiet = 4 * time.Second

	poolLabel = "example.com/pool"
)

// scene is a tenant with a VM on each host but the last.
type scene struct {
	*lab.Fleet
	tenant *lab.Tenant
	vms    []*lab.VM
	config *lab.MountedConfig
}

// newScene returns a scene with an IPv4 pool for all its twins.
func newScene(t *testing.T) *scene {
	s := newSceneWithoutPool(t)
	s.addPool("")
	return s
}

func newSceneWithoutPool(t *testing.T) *scene {
	t.Parallel()
	f := shared.lab.NewFleet(t)
	t.Cleanup(func() {
		if err := shared.running(); err != nil {
			t.Error(err)
		}
	})
	tenant := f.BuildTenant(lab.TenantOptions{VMs: lab.Hosts - 1, Launchers: true}).AnnounceByCluster()
	return &scene{Fleet: f, tenant: tenant, vms: tenant.VMs, config: f.MountConfig("")}
}

// addPool adds an IPv4 pool for the scene's twins, or only for those with a value of poolLabel. It returns
// the beginning that the pool's addresses have in common.
func (s *scene) addPool(label string) (prefix string) {
	selector := "io.kubernetes.service.namespace: " + s.Namespace
	if label != "" {
		selector += fmt.Sprintf(", %s: %s", poolLabel, label)
	}
	number := shared.pools.Add(1)
	prefix = fmt.Sprintf("198.%d.%d.", 18+number/256, number%256)
	s.Must(shared.create(fmt.Sprintf(`
apiVersion: cilium.io/v2
kind: CiliumLoadBalancerIPPool
metadata: {name: pool-%d}
spec:
  blocks: [{start: %[2]s1, stop: %[2]s254}]
  serviceSelector: {matchLabels: {%s}}`, number, prefix, selector)))
	return prefix
}

// setPolicy replaces the default policy in the config file.
func (s *scene) setPolicy(policy string) { s.config.Set("defaults: {" + policy + "}\n") }

// run starts kvfleet with no health checks, since no guest answers them.
func (s *scene) run() *lab.Replica { return s.Run(s.config.Flag(), "--health-checks=false") }

func (s *scene) runRelease() *lab.Replica { return s.RunRelease(*releaseBinary, s.config.Flag()) }

// command runs a command of kvfleet as the operator, and requires an exit code.
func (s *scene) command(exitCode int, args ...string) {
	s.T.Helper()
	flags := []string{"--kubeconfig=" + s.Lab.Infra.Kubeconfig, "--instance=" + s.Instance, s.config.Flag()}
	result := s.Exec(append(args, flags...)...)
	s.Must(lab.Equal("exit code of "+args[0]+":\n"+result.Stdout+result.Stderr, result.ExitCode, exitCode))
}

// settles requires the checks to come to hold, and to go on holding.
func (s *scene) settles(checks ...lab.Check) {
	s.T.Helper()
	s.Eventually(func() error { return lab.Steady(quiet, checks...) })
}

// address waits until the Service's twin has one address, and returns it.
func (s *scene) address(service *lab.Service) (address string) {
	s.T.Helper()
	s.Eventually(shared.running, service.TwinHas(func(twin *corev1.Service) error {
		addresses := lab.Addresses(twin)
		if len(addresses) != 1 {
			return fmt.Errorf("addresses of the twin of %s: %v, %v", service.Name, addresses, twin.Status.Conditions)
		}
		address = addresses[0]
		return nil
	}))
	return address
}

// shows holds when the tenant's Service has exactly these addresses.
func shows(service *lab.Service, addresses ...string) lab.Check {
	return service.Has(func(stored *corev1.Service) error {
		return lab.Equal("addresses of "+service.Name, lab.Addresses(stored), addresses)
	})
}

func hasSelector(service *lab.Service, want bool) lab.Check {
	return service.TwinHas(func(twin *corev1.Service) error {
		return lab.Equal("the twin of "+service.Name+" has a selector", len(twin.Spec.Selector) > 0, want)
	})
}

// The managers of slices.
const (
	byKvfleet  = "kvfleet.io"
	bySelector = "endpointslice-controller.k8s.io"
)

// managed holds when all the twin's slices have this manager, and the twin has a selector only if it needs one.
func managed(service *lab.Service, manager string) lab.Check {
	return lab.All(hasSelector(service, manager == bySelector), func() error {
		found, err := service.TwinSlices()
		for _, slice := range found {
			got := slice.Labels[discoveryv1.LabelManagedBy]
			err = errors.Join(err, lab.Equal("manager of "+slice.Name, got, manager))
		}
		return err
	})
}

func localPolicy(service *corev1.Service) {
	service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
}

func annotated(key, value string) func(*corev1.Service) {
	return func(service *corev1.Service) { service.Annotations = map[string]string{key: value} }
}
