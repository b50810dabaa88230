package lab

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Binary returns the path of one of the Kubernetes programs, such as kube-proxy.
func (l *Lab) Binary(name string) string { return filepath.Join(l.assets, name) }

// KvfleetBinary returns the program under test: KVFLEET_BIN, else a build of this repository.
func (l *Lab) KvfleetBinary() (string, error) { return l.kvfleet() }

func (l *Lab) buildKvfleet() (string, error) {
	if path := os.Getenv("KVFLEET_BIN"); path != "" {
		return filepath.Abs(path)
	}
	l.progress.Print("Building kvfleet")
	path := filepath.Join(l.Dir, "kvfleet")
	_, err := l.output("go", "build", "-o", path, "./cmd/kvfleet")
	return path, err
}

func (l *Lab) findRoot() (err error) {
	l.Root, err = l.output("go", "list", "-m", "-f", "{{.Dir}}")
	return err
}

func (l *Lab) findAssets() (err error) {
	l.assets, err = l.output(filepath.Join(l.Root, "hack", "assets.sh"))
	return err
}

// clusterAPICRDPath finds a resource's CRD in the release of Cluster API whose types go.mod names.
func (l *Lab) clusterAPICRDPath(resource string) (string, error) {
	version, err := l.output("go", "list", "-m", "-f", "{{.Version}}", "sigs.k8s.io/cluster-api/api")
	if err != nil {
		return "", err
	}
	module := "sigs.k8s.io/cluster-api@" + version
	if _, err := l.output("go", "mod", "download", module); err != nil {
		return "", err
	}
	dir, err := l.output("go", "list", "-m", "-f", "{{.Dir}}", module)
	return filepath.Join(dir, "core/config/crd/bases/cluster.x-k8s.io_"+resource+".yaml"), err
}

// output runs a command at the top of the repository and returns what it prints.
func (l *Lab) output(program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(l.ctx, program, args...)
	cmd.Dir, cmd.Stderr = l.Root, &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(stdout)), nil
}
