// Package install tests what a release holds: the image, the manifests, the chart, the alerts and the dashboard.
package install

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const root = "../.."

var (
	runningLab *lab.Lab
	startLab   = sync.OnceValue(func() (err error) {
		runningLab, err = lab.Start(context.Background(), lab.Options{InfraControllers: []string{}})
		return err
	})
)

func TestMain(m *testing.M) {
	m.Run()
	if runningLab != nil {
		if err := runningLab.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
}

// newFleet starts the lab on first use. Its callers change cluster-wide roles, so they are not parallel.
func newFleet(t *testing.T) *lab.Fleet {
	t.Helper()
	must(t, startLab())
	return runningLab.NewFleet(t)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(root, path))
	must(t, err)
	return data
}

func writeFile(t *testing.T, dir, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, os.WriteFile(path, data, 0o600))
	return path
}

// output runs a program at the top of the repository.
func output(ctx context.Context, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stderr = root, &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, stdout, &stderr)
	}
	return string(stdout), nil
}

func tool(t *testing.T, name string) string {
	t.Helper()
	return strings.TrimSpace(run(t, "hack/tool.sh", name))
}

func promtool(t *testing.T) string {
	t.Helper()
	path, err := output(t.Context(), "hack/tool.sh", "promtool")
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	must(t, err)
	return strings.TrimSpace(path)
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	stdout, err := output(t.Context(), program, args...)
	must(t, err)
	return stdout
}
