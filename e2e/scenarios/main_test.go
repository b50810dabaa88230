// Package scenarios tests the real binary from outside, against the lab's API servers.
package scenarios

import (
	"context"
	"flag"
	"log"
	"os"
	"sync"
	"testing"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

var (
	// sharedLab serves most tests. Its second tenant server is for those that need names to collide.
	sharedLab = lazyLab(lab.Options{TenantServers: 2, Progress: os.Stderr})
	// plainLab has an infra cluster with neither IPv6 nor Cluster API.
	plainLab = lazyLab(lab.Options{SingleStack: true, NoClusterAPI: true, InfraControllers: []string{}})

	running sync.Map // of *lab.Lab
)

func lazyLab(options lab.Options) func(*testing.T) *lab.Lab {
	start := sync.OnceValues(func() (*lab.Lab, error) { return lab.Start(context.Background(), options) })
	return func(t *testing.T) *lab.Lab {
		t.Helper()
		l, err := start()
		if err != nil {
			t.Fatal(err)
		}
		running.Store(l, nil)
		return l
	}
}

func TestMain(m *testing.M) {
	_ = lab.Isolate() // the tests that need guests report the error
	// The tests mostly wait, so more of them than there are cores can run at once.
	if err := flag.Set("test.parallel", "8"); err != nil {
		log.Fatal(err)
	}
	m.Run()
	for l := range running.Range {
		if err := l.(*lab.Lab).Stop(); err != nil {
			log.Print(err)
		}
	}
}
