//go:build kubevip

// Package kubevip runs kvfleet with kube-vip's real cloud provider as the allocator. It sends no packets.
package kubevip

import (
	"context"
	"log"
	"os"
	"testing"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

var shared *installation

func TestMain(m *testing.M) {
	binary := os.Getenv("KUBE_VIP")
	if binary == "" {
		log.Fatal("name the binary of kube-vip-cloud-provider: make e2e-kube-vip KUBE_VIP=/path")
	}
	_ = lab.Isolate() // where that fails, the lab turns the health checks off
	if err := run(m, binary); err != nil {
		log.Fatal(err)
	}
}

func run(m *testing.M, binary string) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	l, err := lab.Start(ctx, lab.Options{NoAllocator: true, Progress: os.Stderr})
	if err != nil {
		return err
	}
	defer func() {
		if err := l.Stop(); err != nil {
			log.Print(err)
		}
	}()
	if shared, err = install(ctx, l, binary); err != nil {
		return err
	}
	m.Run()
	return nil
}
