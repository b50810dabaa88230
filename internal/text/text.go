// Package text makes text from outside safe to show.
package text

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// Plain escapes the characters that a terminal would act on or hide, and cuts the result after
// limit bytes.
func Plain(s string, limit int) string {
	var out strings.Builder
	for _, r := range s {
		switch {
		case out.Len() >= limit:
			return out.String() + "…"
		case unicode.IsPrint(r):
			out.WriteRune(r)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// List joins the first limit items and counts the rest.
func List(items []string, limit int) string {
	if len(items) <= limit {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:limit], ", "), len(items)-limit)
}
