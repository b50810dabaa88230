//go:build cilium

package cilium

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// nobody is the user that runs Cilium if the tests run as root.
const nobody = 65534

// installation is Cilium in the lab's infra cluster.
type installation struct {
	lab *lab.Lab
	// dir holds copies of the program and the kubeconfig, since nobody cannot read root's files.
	dir       string
	processes []*lab.Process
	agents    []*agent
	// pools counts the pools that the tests have made.
	pools atomic.Int64
}

// install starts the operator, and two agents for each host. An agent applies changes in batches. One with
// Cilium's default of 500ms merges writes as a real node does, and one with 10ms shows the states between them.
func install(l *lab.Lab, dir string) (*installation, error) {
	in := &installation{lab: l, dir: dir}
	crds, err := filepath.Glob(filepath.Join(*ciliumDir, "crds", "*.yaml"))
	if err != nil {
		return nil, err
	}
	err = errors.Join(l.Infra.ApplyFiles(crds...), handOver(dir),
		in.copyFile(filepath.Join(*ciliumDir, "cilium"), "cilium"), in.copyFile(l.Infra.Kubeconfig, "kubeconfig"))
	if err != nil {
		return nil, err
	}
	if err := in.spawn("cilium-operator", in.command("--operator")); err != nil {
		return nil, err
	}
	for i := range lab.Hosts {
		host := lab.Host(i)
		node := fmt.Sprintf("{apiVersion: cilium.io/v2, kind: CiliumNode, metadata: {name: %s}, spec: {}}", host)
		err := errors.Join(in.create(node),
			in.startAgent(host, "500ms", "--announce"), in.startAgent(host, "10ms", "--short-batches"))
		if err != nil {
			return nil, err
		}
	}
	return in, nil
}

func (in *installation) copyFile(from, name string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	path := filepath.Join(in.dir, name)
	return errors.Join(os.WriteFile(path, data, 0o700), handOver(path))
}

// handOver gives a file to the user that runs Cilium.
func handOver(path string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(path, nobody, nobody)
}

func (in *installation) command(flags ...string) *exec.Cmd {
	var asUser []string
	if os.Geteuid() == 0 {
		asUser = []string{
			"setpriv", fmt.Sprint("--reuid=", nobody), fmt.Sprint("--regid=", nobody),
			"--clear-groups", "--no-new-privs",
		}
	}
	program := []string{filepath.Join(in.dir, "cilium"), "--kubeconfig=" + filepath.Join(in.dir, "kubeconfig")}
	args := slices.Concat(asUser, program, flags)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = in.dir, []string{"HOME=" + in.dir}
	return cmd
}

func (in *installation) spawn(name string, cmd *exec.Cmd) error {
	process, err := in.lab.SpawnCommand(name, cmd)
	if err == nil {
		in.processes = append(in.processes, process)
	}
	return err
}

func (in *installation) startAgent(host, batches, flag string) error {
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer writer.Close()
	a := &agent{host: host, batches: batches, changes: map[string][]change{}}
	in.agents = append(in.agents, a)
	go a.read(reader)

	cmd := in.command("--changes-fd=3", flag)
	cmd.Env, cmd.ExtraFiles = append(cmd.Env, "K8S_NODE_NAME="+host), []*os.File{writer}
	return in.spawn("cilium-"+host, cmd)
}

// running holds while no part of Cilium has ended.
func (in *installation) running() error {
	for _, process := range in.processes {
		if state := process.Exited(); state != nil {
			log := process.Log()
			return fmt.Errorf("%s: %v\n%s", filepath.Base(process.LogPath), state, log[max(0, len(log)-3000):])
		}
	}
	return nil
}

// create creates one of Cilium's objects, and waits for its CRD to be served if need be.
func (in *installation) create(manifest string) error {
	var object unstructured.Unstructured
	if err := yaml.Unmarshal([]byte(manifest), &object); err != nil {
		return err
	}
	ctx := context.Background()
	return lab.Poll(ctx, lab.Patience, func() error { return in.lab.Infra.Create(ctx, &object) })
}
