//go:build cluster

package cluster

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/kvfleet/kvfleet/e2e/cluster/internal/probe"
	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// steadyPeriod is how long a target must answer every request to count as settled. It is longer
// than the second that kube-proxy leaves between two syncs.
const steadyPeriod = 2 * time.Second

// prober collects the requests that a Pod of the cluster sends.
type prober struct {
	mu       sync.Mutex
	requests []probe.Request
	// skew turns the Pod's clock into the suite's. It is the least delay with which a result arrived.
	skew time.Duration
	// targets is called for what to probe now.
	targets func() probe.Targets
}

// startProber builds the prober, copies it into a Pod and runs it, so that it needs no image of its own.
func (s *site) startProber(t *testing.T) *prober {
	pod := s.runPod(t, "prober", corev1.PodSpec{
		Containers: []corev1.Container{{Name: "prober", Image: *shellImage, Command: []string{"sleep", "86400"}}},
	})
	var node corev1.Node
	must(t, s.get(pod.Spec.NodeName, &node))
	path := filepath.Join(t.TempDir(), "prober")
	run(interrupted, t, []string{"CGO_ENABLED=0", "GOOS=linux", "GOARCH=" + node.Status.NodeInfo.Architecture},
		"go", "build", "-o", path, "./e2e/cluster/prober")
	program, err := os.ReadFile(path)
	must(t, err)
	upload := remotecommand.StreamOptions{Stdin: bytes.NewReader(program), Stderr: t.Output()}
	must(t, s.exec(interrupted, pod.Name, upload,
		"sh", "-c", fmt.Sprintf("head -c %d >%s/prober && chmod +x %[2]s/prober", len(program), scratch)))

	p := &prober{skew: math.MaxInt64, targets: func() probe.Targets { return probe.Targets{} }}
	stdin, lists := io.Pipe()
	results, stdout := io.Pipe()
	var group sync.WaitGroup
	t.Cleanup(group.Wait)
	group.Go(func() { p.send(lists) })
	group.Go(func() { p.receive(results) })
	group.Go(func() {
		defer stdin.Close()
		defer stdout.Close()
		err := s.exec(t.Context(), pod.Name, remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout},
			scratch+"/prober")
		if t.Context().Err() == nil {
			t.Errorf("the prober ended: %v", err)
		}
	})
	return p
}

func (p *prober) send(lists io.Writer) {
	for range time.Tick(200 * time.Millisecond) {
		p.mu.Lock()
		targets := p.targets
		p.mu.Unlock()
		if json.NewEncoder(lists).Encode(targets()) != nil {
			return
		}
	}
}

func (p *prober) receive(results io.ReadCloser) {
	defer results.Close()
	for decoder := json.NewDecoder(results); ; {
		var request probe.Request
		if decoder.Decode(&request) != nil {
			return
		}
		p.mu.Lock()
		p.requests, p.skew = append(p.requests, request), min(p.skew, time.Since(request.End))
		p.mu.Unlock()
	}
}

// aim probes, from now on, the addresses and each address that the VM's launchers have.
func (p *prober) aim(vm *vm, addresses ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.targets = func() (targets probe.Targets) {
		for _, address := range addresses {
			targets.Fixed = append(targets.Fixed, target(address))
		}
		for _, launcher := range vm.launchers() {
			address := placeOf(launcher).address
			if address != "" && !slices.Contains(targets.Launchers, target(address)) {
				targets.Launchers = append(targets.Launchers, target(address))
			}
		}
		return targets
	}
}

// target returns where to send requests for an address. Services and guests use the same port.
func target(address string) string { return fmt.Sprintf("%s:%d", address, nodePort) }

// requests are in the order in which they were sent.
type requests []probe.Request

// sent returns the finished requests to the addresses that began after a time.
func (p *prober) sent(after time.Time, addresses ...string) (found requests) {
	var targets []string
	for _, address := range addresses {
		targets = append(targets, target(address))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// Results arrive about in order, so the search can stop well before the first of a long run.
	for _, request := range slices.Backward(p.requests) {
		request.Start, request.End = request.Start.Add(p.skew), request.End.Add(p.skew)
		if request.End.Before(after.Add(-time.Minute)) {
			break
		}
		if request.Start.After(after) && slices.Contains(targets, request.Target) {
			found = append(found, request)
		}
	}
	slices.SortFunc(found, func(a, b probe.Request) int { return a.Start.Compare(b.Start) })
	return found
}

// steady holds when the address has been answering every request for steadyPeriod.
func (p *prober) steady(address string) lab.Check {
	return func() error {
		// The fate of the newest requests is not known yet.
		recent := p.sent(time.Now().Add(-steadyPeriod-probe.Timeout), address)
		failed := len(recent) - len(recent.answered())
		if failed > 0 || len(recent) == 0 || time.Since(recent[0].Start) < steadyPeriod {
			return fmt.Errorf("%d of the last %d requests to %s failed", failed, len(recent), address)
		}
		return nil
	}
}

func (r requests) answered() requests {
	return slices.DeleteFunc(slices.Clone(r), func(request probe.Request) bool { return request.Answer == "" })
}

// failedAround reports whether a request failed that began within two intervals of the moment.
func (r requests) failedAround(moment time.Time) bool {
	return slices.ContainsFunc(r, func(request probe.Request) bool {
		return request.Answer == "" && request.Start.Sub(moment).Abs() <= 2*probe.Interval
	})
}

// outage returns the longest time with no answer while the requests were sent, and when it ended.
func (r requests) outage() (longest time.Duration, end time.Time) {
	if len(r) == 0 {
		return 0, time.Time{}
	}
	times := []time.Time{r[0].Start, r[len(r)-1].Start}
	for _, request := range r.answered() {
		times = append(times, request.End)
	}
	slices.SortFunc(times, time.Time.Compare)
	for i := 1; i < len(times); i++ {
		if gap := times[i].Sub(times[i-1]); gap > longest {
			longest, end = gap, times[i]
		}
	}
	return longest, end
}
