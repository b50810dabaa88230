package text_test

import (
	"testing"

	"github.com/kvfleet/kvfleet/internal/text"
)

func TestPlain(t *testing.T) {
	for given, want := range map[string]string{
		`it's "größer"`:          `it's "größer"`,
		"a\nb\x1b[0m":            `a\nb\x1b[0m`,
		"\u009b\u202e":           `\u009b\u202e`,
		"\xff":                   "\ufffd",
		"0123456789abcdefghijkl": "0123456789abcdefghij…",
	} {
		if got := text.Plain(given, 20); got != want {
			t.Errorf("%q: got %q, want %q", given, got, want)
		}
	}
}

func TestList(t *testing.T) {
	got := text.List([]string{"a", "b"}, 2) + "; " + text.List([]string{"a", "b", "c", "d"}, 2)
	if got != "a, b; a, b and 2 more" {
		t.Errorf("got %q", got)
	}
}
