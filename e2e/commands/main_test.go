// Package commands tests the commands for people as they are used: the binary, against the lab.
package commands

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode"

	"sigs.k8s.io/yaml"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

var shared *lab.Lab

func TestMain(m *testing.M) {
	_ = lab.Isolate() // the tests that need guests report the error
	// The tests mostly wait, so more of them than there are cores can run at once.
	err := flag.Set("test.parallel", "8")
	if err == nil {
		shared, err = lab.Start(context.Background(), lab.Options{Progress: os.Stderr})
	}
	if err != nil {
		log.Fatal(err)
	}
	m.Run()
	if err := shared.Stop(); err != nil {
		log.Print(err)
	}
}

type fleet struct{ *lab.Fleet }

func newFleet(t *testing.T) fleet {
	t.Parallel()
	return fleet{shared.NewFleet(t)}
}

// kvfleet runs a command as the infra cluster's administrator. Flags in args override that.
func (f fleet) kvfleet(args ...string) lab.Result {
	f.T.Helper()
	afterName := 1
	if args[0] == "__complete" { // as a shell calls it
		afterName++
	}
	result := f.Exec(slices.Insert(args, afterName, "--kubeconfig="+f.Lab.Infra.Kubeconfig,
		"--instance="+f.Instance)...)
	isControl := func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }
	if strings.ContainsFunc(result.Stdout+result.Stderr, isControl) {
		f.T.Errorf("kvfleet %q printed a control character: %q", args, result.Stdout+result.Stderr)
	}
	return result
}

// says holds when the command exits with code and prints each fragment, whatever its runs of blanks.
func (f fleet) says(command string, code int, fragments ...string) lab.Check {
	return func() error {
		result := f.kvfleet(strings.Fields(command)...)
		output := result.Stdout + result.Stderr
		err := lab.Equal("exit code", result.ExitCode, code)
		for _, fragment := range fragments {
			if !strings.Contains(strings.Join(strings.Fields(output), " "), fragment) {
				err = errors.Join(err, fmt.Errorf("missing: %s", fragment))
			}
		}
		if err != nil {
			return fmt.Errorf("kvfleet %s: %w\n%s", command, err, output)
		}
		f.T.Logf("$ kvfleet %s\n%s", command, output)
		return nil
	}
}

// expect is says, at the first try.
func (f fleet) expect(command string, code int, fragments ...string) {
	f.T.Helper()
	f.Must(f.says(command, code, fragments...)())
}

// decode reads a command's JSON or YAML as a script would, with no type of the product's.
func decode[T any](f fleet, command string) (value T) {
	f.T.Helper()
	f.Must(yaml.Unmarshal([]byte(f.kvfleet(strings.Fields(command)...).Stdout), &value))
	return value
}

func nameOf(service *lab.Service) string {
	return service.Tenant.ID() + " " + service.Namespace + "/" + service.Name
}
