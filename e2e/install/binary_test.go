package install

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// captures returns what the pattern's group matches, sorted and without repeats.
func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func TestReferenceListsExactlyTheFlagsOfRun(t *testing.T) {
	help := newFleet(t).Exec("run", "--help").Stdout
	flags := captures(`(?m)^ +(?:-\w, )?--(zap-|[a-z-]+)`, help)
	documented := captures("(?m)^\\| `--([a-z-]+)", string(readFile(t, "docs/configuration.md")))
	if diff := cmp.Diff(flags, slices.Sorted(slices.Values(append(documented, "help")))); diff != "" {
		t.Errorf("-help +docs/configuration.md:\n%s", diff)
	}
}

// No test builds the image, so this catches the two ways in which the Dockerfile goes stale.
func TestDockerfileCanBuildTheModule(t *testing.T) {
	t.Parallel()
	dockerfile, ignored := string(readFile(t, "Dockerfile")), string(readFile(t, ".dockerignore"))
	goVersion := captures(`(?m)^go (\d+\.\d+)`, string(readFile(t, "go.mod")))[0]
	if !strings.Contains(dockerfile, "/golang:"+goVersion+" ") {
		t.Errorf("the Dockerfile does not build with Go %s", goVersion)
	}
	packages := run(t, "go", "list", "-deps", "./cmd/kvfleet")
	for _, dir := range captures(`(?m)^github.com/kvfleet/kvfleet/([^/\n]+)`, packages) {
		if !strings.Contains(dockerfile, "\nCOPY "+dir+" ") || !strings.Contains(ignored, "\n!"+dir+"\n") {
			t.Errorf("the image's build lacks %s/", dir)
		}
	}
}
