package policy_test

import (
	"testing"

	"github.com/kvfleet/kvfleet/internal/policy"
)

func TestGlob(t *testing.T) {
	for pattern, want := range map[string]bool{
		"*": true, "example.com/*": true, "*.com/n?te": true, "example.com/[mn]ote": true, "example.com/note": true,
		"example.com": false, "example.org/*": false, "note": false,
	} {
		if glob, err := policy.ParseGlob(pattern); err != nil || glob.Match("example.com/note") != want {
			t.Errorf("%q: want a match to be %v, and no error (%v)", pattern, want, err)
		}
	}
	for _, pattern := range []string{"", "[", "example.com/*[", `a\`} {
		if _, err := policy.ParseGlob(pattern); err == nil {
			t.Errorf("%q was accepted", pattern)
		}
	}
}
