package install

import (
	"regexp"
	"slices"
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
