package cli

import (
	"strings"
	"testing"
	"unicode"

	"sigs.k8s.io/yaml"
)

func TestNoFormatLetsControlCharactersThrough(t *testing.T) {
	const hostile = "a\x1b[2J\t\r\n\x7f\u009b\u202e\U000e0001\xff\\é"
	for _, f := range []format{"", "json", "yaml"} {
		var out strings.Builder
		err := f.show(&out, []string{hostile}, false, func(p printer) { p.list(hostile, bad, []string{hostile}) })
		isControl := func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }
		if err != nil || !strings.Contains(out.String(), "é") || strings.ContainsFunc(out.String(), isControl) {
			t.Errorf("format %q: %v, %q", f, err, out.String())
		}
		err = yaml.Unmarshal([]byte(out.String()), new([]string))
		if f != "" && err != nil {
			t.Errorf("format %q does not parse: %v", f, err)
		}
	}
}

func TestColourKeepsColumnsAligned(t *testing.T) {
	var out strings.Builder
	printer{out: &out, colour: true}.table("", []row{{bad, []string{"a", "b"}}, {normal, []string{"ccc", "d"}}})
	if want := "\x1b[31ma     b\x1b[0m\nccc   d\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
