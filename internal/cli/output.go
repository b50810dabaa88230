package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"sigs.k8s.io/yaml"

	"github.com/kvfleet/kvfleet/internal/text"
)

// tone is an ANSI colour code.
type tone string

const (
	normal  tone = ""
	bold    tone = "1"
	bad     tone = "31"
	good    tone = "32"
	warning tone = "33"
)

const maxLine = 2000

// printer prints all text for people. It spells out control characters, which a tenant could have chosen.
type printer struct {
	out    io.Writer
	colour bool
}

func newPrinter(out io.Writer) printer {
	file, isFile := out.(*os.File)
	isTerminal := isFile && term.IsTerminal(int(file.Fd()))
	return printer{out: out, colour: isTerminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

func (p printer) linef(t tone, format string, args ...any) {
	line := text.Plain(fmt.Sprintf(format, args...), maxLine)
	if p.colour && t != normal {
		line = "\x1b[" + string(t) + "m" + line + "\x1b[0m"
	}
	fmt.Fprintln(p.out, line)
}

type row struct {
	tone  tone
	cells []string
}

// table colours whole lines once they are aligned, since a colour code has no width.
func (p printer) table(indent string, rows []row) {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 3, ' ', 0)
	for _, r := range rows {
		for _, cell := range r.cells {
			fmt.Fprint(w, text.Plain(cell, maxLine), "\t")
		}
		fmt.Fprintln(w)
	}
	w.Flush()
	lines := strings.Split(aligned.String(), "\n")
	for i, r := range rows {
		p.linef(r.tone, "%s%s", indent, strings.TrimRight(lines[i], " "))
	}
}

// section prints a titled table, or nothing if it has no rows.
func (p printer) section(title string, rows []row) {
	if len(rows) > 0 {
		p.blank()
		p.linef(bold, "%s", title)
		p.table("  ", rows)
	}
}

// list is a section with one item in each row.
func (p printer) list(title string, t tone, items []string) {
	p.section(title, rowsOf(items, t, oneCell))
}

func (p printer) blank() { fmt.Fprintln(p.out) }

func rowsOf[T any](items []T, t tone, cells func(T) []string) []row {
	rows := make([]row, len(items))
	for i, item := range items {
		rows[i] = row{t, cells(item)}
	}
	return rows
}

func oneCell(s string) []string { return []string{s} }

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// format is the flag -o. It is empty for text.
type format string

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if value != "json" && value != "yaml" {
		return errors.New("want json or yaml")
	}
	*f = format(value)
	return nil
}

func (f *format) register(cmd *cobra.Command) {
	cmd.Flags().VarP(f, "output", "o", "json or yaml (default: text)")
	completeFlag(cmd, "output", "json", "yaml")
}

// completeFlag has the shell offer a flag's few values.
func completeFlag(cmd *cobra.Command, flag string, values ...string) {
	offer := cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, offer))
}

// show prints value, or has asText print it, and returns errFinding if troubled.
func (f *format) show(out io.Writer, value any, troubled bool, asText func(printer)) error {
	if *f == "" {
		asText(newPrinter(out))
	} else if err := f.write(out, value); err != nil {
		return err
	}
	if troubled {
		return errFinding
	}
	return nil
}

func (f *format) write(out io.Writer, value any) error {
	data, err := f.encode(value)
	if err != nil {
		return err
	}
	_, err = out.Write(data)
	return err
}

func (f *format) encode(value any) ([]byte, error) {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return nil, err
	}
	// JSON and YAML escape the ASCII controls, but let through others that a terminal acts on.
	var safe bytes.Buffer
	for _, r := range string(data) + "\n" {
		if unicode.IsPrint(r) || r == '\n' {
			safe.WriteRune(r)
		} else {
			safe.WriteString(`\` + text.Plain(string(r), maxLine))
		}
	}
	if *f == "yaml" {
		return yaml.JSONToYAML(safe.Bytes())
	}
	return safe.Bytes(), nil
}
