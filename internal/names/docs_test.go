package names_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

const repository = "../.."

// declaredReasons finds each constant of the type Reason, or named Reason…, in any package.
func declaredReasons(t *testing.T) (reasons []string) {
	t.Helper()
	collect := func(node ast.Node) bool {
		spec, isValue := node.(*ast.ValueSpec)
		if isValue && (isReason(spec.Type) || strings.HasPrefix(spec.Names[0].Name, "Reason")) {
			for _, value := range spec.Values {
				if literal, isLiteral := value.(*ast.BasicLit); isLiteral {
					reason, _ := strconv.Unquote(literal.Value)
					reasons = append(reasons, reason)
				}
			}
		}
		return true
	}
	visit := func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err == nil {
			ast.Inspect(file, collect)
		}
		return err
	}
	for _, root := range []string{"internal", "pkg"} {
		before := len(reasons)
		if err := filepath.WalkDir(filepath.Join(repository, root), visit); err != nil || len(reasons) == before {
			t.Fatalf("found %d reasons in %s: %v", len(reasons)-before, root, err)
		}
	}
	return reasons
}

func isReason(kind ast.Expr) bool {
	if qualified, is := kind.(*ast.SelectorExpr); is {
		kind = qualified.Sel
	}
	name, is := kind.(*ast.Ident)
	return is && name.Name == "Reason"
}

func TestEveryReasonIsDocumented(t *testing.T) {
	pages, err := filepath.Glob(filepath.Join(repository, "docs", "*.md"))
	if err != nil {
		t.Fatal(err)
	}
	var tables string
	tableRow := regexp.MustCompile(`(?m)^\|.*$`)
	for _, page := range pages {
		content, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		tables += strings.Join(tableRow.FindAllString(string(content), -1), "\n")
	}
	for _, reason := range declaredReasons(t) {
		if !strings.Contains(tables, "`"+reason+"`") && !strings.Contains(tables, "| "+reason+" |") {
			t.Errorf("no table in docs/ has the reason `%s`", reason)
		}
	}
}
