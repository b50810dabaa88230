package cli

import (
	"io"
	"strings"
	"testing"
)

func TestAMissingArgumentShowsTheWholeCommand(t *testing.T) {
	for _, command := range []string{"explain", "plan", "config check", "config show", "config diff",
		"addresses reserve", "addresses release"} {
		var stderr strings.Builder
		code := Execute(t.Context(), "test", strings.Fields(command), io.Discard, &stderr)
		if code != exitFailure || !strings.Contains(stderr.String(), "usage: kvfleet "+command+" ") {
			t.Errorf("%s: exit code %d, %q", command, code, stderr.String())
		}
	}
}
