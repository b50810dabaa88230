package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
)

// isolatedVariable is set in the environment of a program that Isolate has started again.
const isolatedVariable = "KVFLEET_LAB_ISOLATED"

var (
	// noWayOut is read when the program starts, because the traffic tests later add links to
	// namespaces of their own.
	noWayOut = hasOnlyLoopback()
	// errNoGuests says why guests cannot be booted. It is nil once Isolate has succeeded.
	errNoGuests = errors.New("TestMain has not called lab.Isolate")
)

// hasOnlyLoopback reports whether no packet can leave this network namespace. It allows for the
// tunnel devices that some kernels put in every namespace, which are down and have no address.
func hasOnlyLoopback() bool {
	devices, err := net.Interfaces()
	return err == nil && !slices.ContainsFunc(devices, func(device net.Interface) bool {
		usable := device.Flags&net.FlagUp != 0 || len(device.HardwareAddr) > 0
		return usable && device.Flags&net.FlagLoopback == 0
	})
}

// healthCheckFlags turns kvfleet's health checks off wherever they could reach a real machine. The
// lab makes up its VMs' addresses, and someone on the developer's network may have the same.
func healthCheckFlags() []string {
	if noWayOut {
		return nil
	}
	return []string{"--health-checks=false"}
}

// Isolate starts the test binary again, in a user and a network namespace of its own. There kvfleet
// runs with its health checks, and every address but loopback is silent until a guest is booted at
// it. It needs no root. Call it first in TestMain.
//
// It returns an error if the system cannot do that. The tests can then go on with no guests.
func Isolate() error {
	if os.Getenv(isolatedVariable) == "" {
		errNoGuests = restartIsolated()
	} else {
		errNoGuests = routeToLoopback()
	}
	return errNoGuests
}

// restartIsolated returns only if it fails.
func restartIsolated() error {
	namespaces := []string{"--user", "--map-root-user", "--net"}
	probe := exec.Command("unshare", append(namespaces, "ip", "link", "set", "lo", "up")...)
	if output, err := probe.CombinedOutput(); err != nil {
		const needs = "guests need Linux, util-linux, iproute2 and unprivileged user namespaces"
		return fmt.Errorf("%s: %w: %s", needs, err, strings.TrimSpace(string(output)))
	}
	if !noWayOut {
		if err := download(); err != nil {
			return err
		}
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	args := slices.Concat([]string{"unshare"}, namespaces, []string{self}, os.Args[1:])
	return syscall.Exec(probe.Path, args, append(os.Environ(), isolatedVariable+"=true"))
}

// download fetches all that a lab would otherwise fetch on first use.
func download() error {
	l := &Lab{ctx: context.Background(), progress: log.New(io.Discard, "", 0)}
	if err := l.findRoot(); err != nil {
		return err
	}
	_, modulesErr := l.output("go", "mod", "download")
	_, crdsErr := l.clusterAPICRDPath("clusters")
	return errors.Join(modulesErr, crdsErr, l.findAssets())
}

// routeToLoopback makes the kernel drop packets for other addresses, where it would report at once
// that there is no route.
func routeToLoopback() error {
	if !noWayOut {
		return fmt.Errorf("%s is set, but this network namespace has a way out", isolatedVariable)
	}
	return runIP("link set lo up", "route replace default dev lo src 127.0.0.1")
}

// runIP runs commands of iproute2 in one process.
func runIP(commands ...string) error {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n"))
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %q: %w: %s", commands, err, output)
	}
	return nil
}

// SkipWithoutGuests skips a test that boots guests if Isolate has failed. In CI it fails the test.
func SkipWithoutGuests(t interface {
	T
	Skipf(format string, args ...any)
}) {
	t.Helper()
	switch {
	case errNoGuests == nil:
	case os.Getenv("CI") == "true":
		t.Fatalf("%v", errNoGuests)
	default:
		t.Skipf("Skipped, because %v", errNoGuests)
	}
}
