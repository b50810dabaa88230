//go:build image

package install

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

var imageArchive = flag.String("archive", "", "the OCI archive that `make image` wrote")

// These types are the parts of the OCI image format that the tests read. The tests do not use the
// library that wrote the image.
type (
	descriptor struct {
		Digest   string
		Platform struct{ Architecture string }
	}
	imageIndex    struct{ Manifests []descriptor }
	imageManifest struct {
		Config descriptor
		Layers []descriptor
	}
	containerConfig struct {
		User            string
		Entrypoint, Env []string
		Labels          map[string]string
	}
)

// untar unpacks the files of an archive into dir, with their modes and owners.
func untar(t *testing.T, from io.Reader, dir string) {
	t.Helper()
	archive := tar.NewReader(from)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		must(t, err)
		content, err := io.ReadAll(archive)
		must(t, err)
		path := filepath.Join(dir, header.Name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, content, 0o600))
		must(t, os.Chmod(path, header.FileInfo().Mode()))
		must(t, os.Chown(path, header.Uid, header.Gid))
	}
}

// readBlob returns a blob of the image layout, and checks its digest.
func readBlob(t *testing.T, layout string, blob descriptor) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(layout, "blobs", strings.Replace(blob.Digest, ":", "/", 1)))
	must(t, err)
	must(t, lab.Equal("the digest", fmt.Sprintf("sha256:%x", sha256.Sum256(content)), blob.Digest))
	return content
}

func decode[T any](t *testing.T, data []byte) (value T) {
	t.Helper()
	must(t, json.Unmarshal(data, &value))
	return value
}

// unpackImage returns the root file system and the settings of the image for this machine.
func unpackImage(t *testing.T) (rootDir string, config containerConfig) {
	t.Helper()
	archive, err := os.Open(*imageArchive)
	must(t, err)
	defer archive.Close()
	layout := t.TempDir()
	untar(t, archive, layout)

	top, err := os.ReadFile(filepath.Join(layout, "index.json"))
	must(t, err)
	images := decode[imageIndex](t, readBlob(t, layout, decode[imageIndex](t, top).Manifests[0])).Manifests
	native := slices.IndexFunc(images, func(d descriptor) bool { return d.Platform.Architecture == runtime.GOARCH })
	if native < 0 {
		t.Fatalf("the archive has no image for %s", runtime.GOARCH)
	}
	manifest := decode[imageManifest](t, readBlob(t, layout, images[native]))

	rootDir = t.TempDir()
	must(t, os.Chmod(rootDir, 0o755))
	for _, layer := range manifest.Layers {
		files, err := gzip.NewReader(bytes.NewReader(readBlob(t, layout, layer)))
		must(t, err)
		untar(t, files, rootDir)
	}
	return rootDir, decode[struct{ Config containerConfig }](t, readBlob(t, layout, manifest.Config)).Config
}

// container returns the image's entry point as a command that sees only the image's files, and runs as the
// image's user in namespaces of its own. It shares the network with the test, as a Pod's containers do.
func container(t *testing.T, rootDir string, config containerConfig, args ...string) *exec.Cmd {
	t.Helper()
	var user syscall.Credential
	_, err := fmt.Sscanf(config.User, "%d:%d", &user.Uid, &user.Gid)
	must(t, err)
	if user.Uid == 0 {
		t.Fatal("the image runs as root")
	}
	cmd := exec.CommandContext(t.Context(), config.Entrypoint[0], args...)
	cmd.Dir, cmd.Env = "/", config.Env
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Chroot:     rootDir,
		Credential: &user,
		Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS,
	}
	return cmd
}

func TestImageServesATenant(t *testing.T) {
	rootDir, config := unpackImage(t)
	version, err := container(t, rootDir, config, "version").CombinedOutput()
	must(t, err)
	if label := config.Labels["org.opencontainers.image.version"]; !strings.Contains(string(version), label) {
		t.Errorf("the image is labelled %q, and its program says %q", label, version)
	}

	f := newFleet(t)
	tenant := f.NewTenant(2)
	web := tenant.NewService("web").RunOn(tenant.VMs[0])
	must(t, os.Chmod(writeFile(t, rootDir, "kubeconfig", f.Infra.Kubeconfig()), 0o644))
	cmd := container(t, rootDir, config, "run", "--kubeconfig=/kubeconfig", "--namespaces="+f.Namespace,
		"--lease-namespace="+lab.SystemNamespace, "--shards=1", "--metrics-secure",
		"--metrics-bind-address="+lab.FreeAddress(), "--health-probe-bind-address=0")
	cmd.Stderr = t.Output()
	must(t, cmd.Start())
	f.Eventually(web.HasAddress, web.RoutesTo(tenant.VMs[0]))

	must(t, cmd.Process.Signal(syscall.SIGTERM))
	must(t, cmd.Wait())
}

func TestImageHasWhatTheDockerfileSays(t *testing.T) {
	rootDir, config := unpackImage(t)
	_, lastStage, _ := strings.Cut(string(readFile(t, "Dockerfile")), "\nFROM scratch\n")
	lastStage = strings.ReplaceAll(lastStage, "$VERSION", config.Labels["org.opencontainers.image.version"])
	want := captures(`(?m)^((?:[^#A\n]|ADD).*)$`, lastStage) // This leaves out comments and ARG.

	entrypoint, err := json.Marshal(config.Entrypoint)
	must(t, err)
	got := []string{"USER " + config.User, "ENTRYPOINT " + string(entrypoint)}
	for _, variable := range config.Env {
		got = append(got, "ENV "+variable)
	}
	for key, value := range config.Labels {
		got = append(got, "LABEL "+key+"="+value)
	}
	files, err := os.ReadDir(rootDir)
	must(t, err)
	for _, file := range files {
		got = append(got, fmt.Sprintf("COPY --from=build /%[1]s /%[1]s", file.Name()))
	}
	slices.Sort(got)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-Dockerfile +image:\n%s", diff)
	}
}
