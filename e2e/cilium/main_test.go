//go:build cilium

// Package cilium runs kvfleet beside Cilium's own LB IPAM, load balancer and L2 announcer, as tools/cilium
// puts them together. It checks the backends that each infra node has in its maps, and sends no packets.
package cilium

import (
	"context"
	"flag"
	"log"
	"os"
	"path/filepath"
	"testing"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

var (
	ciliumDir     = flag.String("cilium", "", "the directory that hack/cilium.sh prints")
	releaseBinary = flag.String("release", "", "the binary of the release of kvfleet to upgrade from")

	shared *installation
)

// TestMain does not call lab.Isolate. Its user namespace has no user but root, and Cilium must not run as root.
func TestMain(m *testing.M) {
	flag.Parse()
	if *ciliumDir == "" || *releaseBinary == "" {
		log.Fatal("-cilium and -release are required: use `make e2e-cilium`")
	}
	if err := run(m); err != nil {
		log.Fatal(err)
	}
}

func run(m *testing.M) error {
	dir, err := os.MkdirTemp("", "kvfleet-cilium-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	l, err := lab.Start(context.Background(), lab.Options{NoAllocator: true, Progress: os.Stderr})
	if err != nil {
		return err
	}
	defer func() {
		if err := l.Stop(); err != nil {
			log.Print(err)
		}
	}()
	log.Print("Starting ", filepath.Base(*ciliumDir))
	if shared, err = install(l, dir); err != nil {
		return err
	}
	m.Run()
	return nil
}
