//go:build linux

package network

import (
	"net"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"
)

// Sandbox prepares the network, mount and PID namespaces that the test was started in, and fails
// anywhere else. The test is their first process, so when it ends, however it ends, the kernel
// removes every process, namespace and temporary file that it made.
func Sandbox(t testing.TB) {
	t.Helper()
	interfaces, err := net.Interfaces()
	if err != nil {
		t.Fatal(err)
	}
	for _, device := range interfaces {
		if device.Flags&net.FlagUp != 0 {
			t.Fatalf("%s is up, so this is no fresh network namespace: use `make e2e-traffic`", device.Name)
		}
	}
	if os.Getpid() != 1 {
		t.Fatal("this is no fresh PID namespace: use `make e2e-traffic`")
	}
	if err := unix.Mount("tmpfs", "/run", "tmpfs", 0, ""); err != nil {
		t.Fatalf("mounting /run: %v", err)
	}
	t.Setenv("TMPDIR", "/run")
	run(t, exec.Command("ip", "link", "set", "lo", "up"))
}

// HasIPv6 reports whether the kernel can translate IPv6 addresses, as kube-proxy needs.
func HasIPv6() bool {
	return exec.Command("ip6tables", "--wait", "--table=nat", "--list-rules").Run() == nil
}
