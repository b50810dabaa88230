//go:build cluster

package cluster

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// chartValues takes the image and the site's name. No allocator knows
// the class, so the twin takes no address from the cluster's pools, and is not announced.
const chartValues = `
image: %q
instance: %[2]s
namespaces: [%[2]s]
replicas: 1
config:
  discovery: {secretName: %[2]s, tenantName: %[2]s}
  defaults:
    services: {infraClass: e2e.kvfleet.io/none, allocateLoadBalancerNodePorts: false}
`

// release is the suite's own installation of the chart.
type release struct {
	*site
	helmPath string
}

// newRelease arranges for the removal of what install makes.
func (s *site) newRelease(t *testing.T) *release {
	r := &release{site: s, helmPath: string(bytes.TrimSpace(run(interrupted, t, nil, "hack/tool.sh", "helm")))}
	t.Cleanup(func() {
		if t.Failed() {
			r.logEnd(t)
		}
		r.helm(context.Background(), t, "uninstall", s.name, "--ignore-not-found")
	})
	return r
}

func (r *release) helm(ctx context.Context, t *testing.T, args ...string) {
	// Helm's own variables could choose another cluster than the suite's.
	run(ctx, t, []string{"HELM_KUBECONTEXT=", "HELM_KUBEAPISERVER="}, r.helmPath,
		append(args, "--kubeconfig", *kubeconfig, "--namespace", r.name, "--timeout", patience.String())...)
}

// install installs the chart, and waits until its Pod is ready.
func (r *release) install(t *testing.T) {
	values := filepath.Join(t.TempDir(), "values.yaml")
	must(t, os.WriteFile(values, fmt.Appendf(nil, chartValues, *kvfleetImage, r.name), 0o600))
	r.helm(interrupted, t, "upgrade", "--install", r.name, "config/chart", "--values", values,
		"--set=crds.install=false", "--wait")
}

func (r *release) pods() []*corev1.Pod {
	return latest(writesOf[*corev1.Pod](r.journal, "app.kubernetes.io/instance", r.name))
}

func (r *release) logEnd(t *testing.T) {
	for _, pod := range r.pods() {
		lines, err := r.clientset.CoreV1().Pods(r.name).GetLogs(pod.Name,
			&corev1.PodLogOptions{TailLines: new(int64(30))}).DoRaw(interrupted)
		if err == nil {
			t.Logf("The log of %s ends:\n%s", pod.Name, lines)
		}
	}
}
