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
	_, err := path.Match(glob.pattern, "")
	if err != nil || pattern == "" || len(pattern) > maxGlobBytes {
		return Glob{}, fmt.Errorf("%.400q is not a valid glob", pattern)
	}
	return glob, nil
}

// Match reports whether the whole of key matches.
func (g Glob) Match(key string) bool {
	if !strings.ContainsAny(g.pattern, `*?[\`) { // much faster, and most patterns are plain names
		return g.pattern == withoutSlashes(key)
	}
	matched, _ := path.Match(g.pattern, withoutSlashes(key)) // ParseGlob has checked the pattern
	return matched
}

// withoutSlashes replaces "/", which path.Match treats specially, with a character that is in no key.
func withoutSlashes(text string) string { return strings.ReplaceAll(text, "/", "\x00") }
