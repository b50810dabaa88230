package install

import (
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const releaseImage = "example.com:5000/kvfleet:v1"

func wantReleaseImage(t *testing.T, m manifests) {
	t.Helper()
	deployment := find[appsv1.Deployment](t, m, "Deployment")
	must(t, lab.Equal("the image", deployment.Spec.Template.Spec.Containers[0].Image, releaseImage))
}

func TestInstallYAMLNamesTheImage(t *testing.T) {
	t.Parallel()
	wantReleaseImage(t, manifests(run(t, "hack/manifests.sh", releaseImage)))
}

func TestPackagedChartNamesTheVersionAndTheImage(t *testing.T) {
	t.Parallel()
	for version, chartVersion := range map[string]string{"v1.2.3-rc.1": "1.2.3-rc.1", "0123abc": "0.0.0-git-0123abc"} {
		dir := t.TempDir()
		run(t, "hack/chart.sh", version, releaseImage, dir)
		chart := filepath.Join(dir, "kvfleet-"+chartVersion+".tgz")
		metadata := run(t, tool(t, "helm"), "show", "chart", chart)
		if !strings.Contains(metadata, "appVersion: "+version+"\n") {
			t.Errorf("the chart of %s says:\n%s", version, metadata)
		}
		wantReleaseImage(t, manifests(run(t, tool(t, "helm"), "template", chart)))
	}
}

func TestReleaseWorkflowPassesActionlint(t *testing.T) {
	t.Parallel()
	run(t, tool(t, "actionlint"), ".github/workflows/release.yaml")
}

// No test runs the Dockerfile, so this one catches the ways in which its build goes stale.
func TestDockerfileBuildsTheBinaryOfARelease(t *testing.T) {
	t.Parallel()
	dockerfile, ignored := string(readFile(t, "Dockerfile")), string(readFile(t, ".dockerignore"))
	goVersion := captures(`(?m)^go (\d+\.\d+)`, string(readFile(t, "go.mod")))[0]
	if !strings.Contains(dockerfile, "/golang:"+goVersion+" ") {
		t.Errorf("the Dockerfile does not build with Go %s", goVersion)
	}
	build := captures(`(go build .*) -o `, string(readFile(t, "hack/binary.sh")))[0]
	if !strings.Contains(dockerfile, strings.ReplaceAll(build, "$version", "$VERSION")+" -o ") {
		t.Errorf("the Dockerfile does not run %s", build)
	}
	packages := run(t, "go", "list", "-deps", "./cmd/kvfleet")
	for _, dir := range captures(`(?m)^github.com/kvfleet/kvfleet/([^/\n]+)`, packages) {
		if !strings.Contains(dockerfile, "\nCOPY "+dir+" ") || !strings.Contains(ignored, "\n!"+dir+"\n") {
			t.Errorf("the image's build lacks %s/", dir)
		}
	}
}
