//go:build linux && traffic && conformance

package traffic

import (
	"os"
	"strings"
	"testing"
)

const (
	// upstreamCases is the number of LoadBalancer tests in the release of Kubernetes that tools/conformance names.
	upstreamCases = 17
	// withoutNodePort is the case that must fail. kvfleet reaches a tenant's pods only through node ports.
	withoutNodePort = "should be able to create LoadBalancer Service without NodePort and change it"
)

// TestConformance runs each of Kubernetes' own LoadBalancer tests in a process of its own.
func TestConformance(t *testing.T) {
	if os.Getenv("CONFORMANCE_DIR") == "" {
		t.Fatal("CONFORMANCE_DIR is not set: use `make e2e-conformance`")
	}
	cluster := startRealCluster(t)
	cluster.site.client.Expose(t, strings.TrimPrefix(cluster.Server.Config.Host, "https://"))

	cases, log := runUpstream(t, cluster, "--ginkgo.dry-run")
	if len(cases) != upstreamCases {
		t.Fatalf("found %d cases, want %d:\n%s", len(cases), upstreamCases, log)
	}
	for _, c := range cases {
		name, check := c.name(), passes
		if name == withoutNodePort {
			name, check = "expected failure: "+name, failsWithoutNodePorts
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t, cluster, c)
		})
	}
}

// passes requires the case to pass. One that skips itself has not passed.
func passes(t *testing.T, cluster *tenant, c upstreamCase) {
	result, log := runCase(t, cluster, c, "25m")
	if result.State != "passed" {
		t.Fatalf("%s: %s\n%s", result.State, result.Failure.Message, log)
	}
	for line := range strings.Lines(log) {
		if _, rate, found := strings.Cut(line, "Success rate: "); found {
			t.Logf("figure: %s of the requests during a rolling update succeeded", strings.TrimSpace(rate))
		}
	}
}

// failsWithoutNodePorts requires that the case gets no further, and that kvfleet has told the tenant why.
// The timeout cuts short the case's long wait for an address.
func failsWithoutNodePorts(t *testing.T, cluster *tenant, c upstreamCase) {
	result, log := runCase(t, cluster, c, "3m")
	if result.State != "timedout" || !strings.Contains(log, "NoNodePorts") {
		t.Fatalf("got %s, want a timeout and the reason NoNodePorts: %s\n%s", result.State, result.Failure.Message, log)
	}
	t.Log("Kubernetes' test failed, as expected: kvfleet does not serve a Service that has no node ports")
}

func runCase(t *testing.T, cluster *tenant, c upstreamCase, timeout string) (upstreamCase, string) {
	t.Helper()
	results, log := runUpstream(t, cluster, c.focusFlag(), "--ginkgo.timeout="+timeout)
	if len(results) != 1 {
		t.Fatalf("%d cases ran, want one:\n%s", len(results), log)
	}
	return results[0], log
}
