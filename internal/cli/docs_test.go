package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

const repository = "../.."

var (
	// A command stands at the start of a line in a code block, or in backticks.
	shownCommand = regexp.MustCompile("(?m)(?:^(?:\\$ )?|`)kvfleet ((?:[a-z]+)[^`#|>;&\n]*)")
	shownFlag    = regexp.MustCompile("`(--[a-z-]+[a-z])[`= ]")
	shownTarget  = regexp.MustCompile("(?m)(?:^|`|PATH\" )make ([a-z][a-z0-9-]*)")
	shownLink    = regexp.MustCompile(`\]\(([^):]+)\)`)
	codeBlock    = regexp.MustCompile("(?s)```(?:sh|console)\n.*?```")
	anyCodeBlock = regexp.MustCompile("(?s)```.*?```")
	inlineCode   = regexp.MustCompile("`[^`\n]+`")
	heading      = regexp.MustCompile(`(?m)^#+ (.*)$`)
)

// othersFlags are the flags of other programs that the docs speak of.
var othersFlags = []string{"--node-ip", "--cluster-name", "--leader-elect"}

func read(t *testing.T, patterns ...string) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, pattern := range patterns {
		paths, err := filepath.Glob(filepath.Join(repository, pattern))
		if err != nil || len(paths) == 0 {
			t.Fatalf("nothing matches %s: %v", pattern, err)
		}
		for _, path := range paths {
			content, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			files[path] = string(content)
		}
	}
	return files
}

// eachShown checks every match of pattern in the code that the docs show.
func eachShown(t *testing.T, pattern *regexp.Regexp, check func(page, shown string)) {
	t.Helper()
	found := 0
	for page, content := range read(t, "README.md", "CHANGELOG.md", "docs/*.md") {
		code := slices.Concat(codeBlock.FindAllString(content, -1), inlineCode.FindAllString(content, -1))
		unwrapped := strings.ReplaceAll(strings.Join(code, "\n"), "\\\n", "")
		for _, match := range pattern.FindAllStringSubmatch(unwrapped, -1) {
			check(filepath.Base(page), match[1])
			found++
		}
	}
	if found == 0 {
		t.Errorf("the docs show nothing like %s", pattern)
	}
}

func fullRoot() *cobra.Command {
	root := newRoot("test")
	root.InitDefaultCompletionCmd()
	return root
}

func TestDocumentedCommandsParse(t *testing.T) {
	eachShown(t, shownCommand, func(page, shown string) {
		cmd, args, err := fullRoot().Find(strings.Fields(shown))
		if err == nil {
			cmd.InitDefaultHelpFlag()
			err = cmd.ParseFlags(args)
		}
		// Prose names a command without its arguments.
		if err == nil && cmd.Flags().NArg() > 0 {
			err = cmd.ValidateArgs(cmd.Flags().Args())
		}
		if err != nil {
			t.Errorf("%s: kvfleet %s: %v", page, shown, err)
		}
	})
}

func TestDocumentedFlagsExist(t *testing.T) {
	commands := fullRoot().Commands()
	for _, cmd := range commands {
		commands = append(commands, cmd.Commands()...)
	}
	eachShown(t, shownFlag, func(page, flag string) {
		has := func(cmd *cobra.Command) bool { return cmd.Flag(strings.TrimPrefix(flag, "--")) != nil }
		if !slices.ContainsFunc(commands, has) && !slices.Contains(othersFlags, flag) {
			t.Errorf("%s: no command has %s", page, flag)
		}
	})
}

func TestDocumentedTargetsExist(t *testing.T) {
	var makefiles string
	for _, content := range read(t, "Makefile", "hack/make/*.mk") {
		makefiles += "\n" + content
	}
	eachShown(t, shownTarget, func(page, target string) {
		if !strings.Contains(makefiles, "\n"+target+":") {
			t.Errorf("%s: there is no target %s", page, target)
		}
	})
}

func TestDocumentedLinksLeadSomewhere(t *testing.T) {
	pages := read(t, "README.md", "CHANGELOG.md", "docs/*.md")
	anchor := strings.NewReplacer(" ", "-", "`", "", ",", "", "'", "", ":", "", ".", "")
	for page, content := range pages {
		for _, link := range shownLink.FindAllStringSubmatch(anyCodeBlock.ReplaceAllString(content, ""), -1) {
			file, fragment, _ := strings.Cut(link[1], "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			isHeading := func(h []string) bool { return anchor.Replace(strings.ToLower(h[1])) == fragment }
			_, err := os.Stat(target)
			headings := heading.FindAllStringSubmatch(pages[target], -1)
			hasAnchor := fragment == "" || slices.ContainsFunc(headings, isHeading)
			if err != nil || !hasAnchor {
				t.Errorf("%s: the link %s leads nowhere", filepath.Base(page), link[1])
			}
		}
	}
}
