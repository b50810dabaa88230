//go:build linux && traffic && conformance

package traffic

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// upstreamCase is one of Kubernetes' tests, as Ginkgo's JSON report has it.
type upstreamCase struct {
	Text     string `json:"LeafNodeText"`
	Location struct {
		FileName   string
		LineNumber int
	} `json:"LeafNodeLocation"`
	State   string
	Failure struct{ Message string }
}

// name is the case's text without its tags, such as [Slow].
func (c upstreamCase) name() string {
	name, _, _ := strings.Cut(c.Text, " [")
	return name
}

// focusFlag selects this case alone.
func (c upstreamCase) focusFlag() string {
	return fmt.Sprintf("--ginkgo.focus-file=%s:%d", filepath.Base(c.Location.FileName), c.Location.LineNumber)
}

// runUpstream runs Kubernetes' LoadBalancer tests in the site's client. It returns the cases that the flags
// selected, and the log.
func runUpstream(t *testing.T, cluster *tenant, flags ...string) ([]upstreamCase, string) {
	t.Helper()
	dir := t.TempDir()
	reportPath := filepath.Join(dir, "report.json")
	cmd := cluster.site.client.Command(conformanceFile("bin/conformance"), slices.Concat([]string{
		"--kubeconfig=" + cluster.Server.Kubeconfig, "--kubectl-path=" + conformanceFile("bin/kubectl"),
		fmt.Sprint("--num-nodes=", len(cluster.vms)), `--ginkgo.focus=\[Feature:LoadBalancer\]`,
		"--ginkgo.json-report=" + reportPath, "--ginkgo.v", "--ginkgo.no-color", "--ginkgo.silence-skips",
	}, flags)...)
	cmd.Env = append(os.Environ(), "KUBE_TEST_REPO_LIST="+conformanceFile("registries.yaml"), "KUBECACHEDIR="+dir)
	log, exit := cmd.CombinedOutput()

	// The report tells a failed case from a skipped one, and the exit status does not.
	var suites []struct{ SpecReports []upstreamCase }
	report, err := os.ReadFile(reportPath)
	if err == nil {
		err = json.Unmarshal(report, &suites)
	}
	if err != nil || len(suites) != 1 {
		t.Fatalf("the tests ended with %v, and left no report: %v\n%s", exit, err, log)
	}
	// A case that skips itself gives a reason. One that was not selected gives none.
	return slices.DeleteFunc(suites[0].SpecReports, func(c upstreamCase) bool {
		isSuiteHook := !strings.Contains(c.Location.FileName, "/e2e/network/")
		return isSuiteHook || c.State == "skipped" && c.Failure.Message == ""
	}), string(log)
}
