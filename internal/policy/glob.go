package policy

import (
	"fmt"
	"path"
	"strings"
)

// Glob matches annotation keys in the syntax of path.Match, except that a wildcard also matches "/".
type Glob struct{ pattern string }

// ParseGlob checks the syntax of pattern.
func ParseGlob(pattern string) (Glob, error) {
	glob := Glob{pattern: withoutSlashes(pattern)}
	if _, err := path.Match(glob.pattern, ""); err != nil || pattern == "" {
		return Glob{}, fmt.Errorf("%q is not a valid glob", pattern)
	}
	return glob, nil
}

// Match reports whether the whole of key matches.
func (g Glob) Match(key string) bool {
	matched, _ := path.Match(g.pattern, withoutSlashes(key)) // ParseGlob has checked the pattern
	return matched
}

// withoutSlashes swaps the one character that path.Match treats apart for one that no key holds.
func withoutSlashes(text string) string { return strings.ReplaceAll(text, "/", "\x00") }
