package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Replica is one running `kvfleet run`. One that ends unasked, or reports a data race, fails T.
type Replica struct {
	*Process
	// ID is its --replica-id.
	ID string
	// MetricsURL and ProbeURL have no path.
	MetricsURL, ProbeURL string

	fleet   *Fleet
	stopped atomic.Bool
}

// Flags returns the flags that lead any kvfleet command to this fleet.
func (f *Fleet) Flags() []string {
	if f.Infra == nil {
		return []string{"--instance=" + f.Instance}
	}
	flags := []string{"--kubeconfig=" + f.Infra.KubeconfigFile(), "--instance=" + f.Instance}
	if f.managementProxy != nil {
		flags = append(flags, "--management-kubeconfig="+f.managementProxy.KubeconfigFile())
	}
	return flags
}

// Config writes a config file with body after its header, and returns the flag that names it.
func (f *Fleet) Config(body string) string {
	return "--config=" + f.File("config", "apiVersion: kvfleet.io/v1alpha1\nkind: Config\n"+body)
}

// Run starts a replica with one shard and a grace of 2 s, and does not wait for it. Flags come
// last, so they override those. Health checks are off unless no packet can leave; see Isolate.
func (f *Fleet) Run(flags ...string) *Replica {
	f.T.Helper()
	binary, err := f.Lab.KvfleetBinary()
	f.Must(err)
	// With this flag, tests can read the series of one tenant without a token.
	nameTenants := []string{"--metrics-name-tenants"}
	return f.RunRelease(binary, slices.Concat(nameTenants, flags, healthCheckFlags())...)
}

// RunRelease is Run with the binary of a release from before health checks, which has no flag for them.
func (f *Fleet) RunRelease(binary string, flags ...string) *Replica {
	f.T.Helper()
	metrics, probes := FreeAddress(), FreeAddress()
	r := &Replica{fleet: f, ID: f.Lab.Unique("replica"), MetricsURL: "http://" + metrics, ProbeURL: "http://" + probes}
	args := []string{
		"run", "--lease-namespace=" + SystemNamespace, "--replica-id=" + r.ID, "--shards=1", "--offboard-grace=2s",
		"--metrics-bind-address=" + metrics, "--health-probe-bind-address=" + probes,
	}
	hasNamespaces := slices.ContainsFunc(flags, func(flag string) bool {
		return strings.HasPrefix(flag, "--namespaces")
	})
	if !f.ClusterWide && !hasNamespaces {
		args = append(args, "--namespaces="+strings.Join(f.Namespaces(), ","))
	}
	cmd := exec.Command(binary, slices.Concat(args, f.Flags(), flags)...)
	cmd.Dir = f.Lab.Dir // it must need nothing of the checkout
	process, err := f.Lab.SpawnCommand("kvfleet", cmd)
	f.Must(err)
	r.Process = process
	f.mu.Lock()
	defer f.mu.Unlock()
	f.replicas = append(f.replicas, r)
	return r
}

// Result is the outcome of a command.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

// Exec runs kvfleet with exactly these arguments until it ends.
func (f *Fleet) Exec(args ...string) Result {
	f.T.Helper()
	return f.ExecWith(nil, args...)
}

// ExecWith is Exec with further environment variables, each as NAME=VALUE.
func (f *Fleet) ExecWith(env []string, args ...string) Result {
	f.T.Helper()
	binary, err := f.Lab.KvfleetBinary()
	f.Must(err)
	if len(args) > 0 && args[0] == "run" {
		args = slices.Concat(args, healthCheckFlags())
	}
	return f.execute(binary, env, args)
}

// ExecRelease is Exec with the binary of an earlier release.
func (f *Fleet) ExecRelease(binary string, args ...string) Result {
	f.T.Helper()
	return f.execute(binary, nil, args)
}

func (f *Fleet) execute(binary string, env, args []string) Result {
	f.T.Helper()
	ctx, cancel := context.WithTimeout(f.Context(), 2*Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = f.Lab.Dir, append(os.Environ(), env...), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil || ctx.Err() != nil {
		f.T.Fatalf("%s: %v\n%s", cmd, errors.Join(ctx.Err(), err), &stderr)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: cmd.ProcessState.ExitCode()}
}

// Stop shuts the replica down with SIGTERM and requires a clean exit.
func (r *Replica) Stop() {
	r.fleet.T.Helper()
	r.stopped.Store(true)
	r.Signal(syscall.SIGTERM)
	r.Signal(syscall.SIGCONT)
	select {
	case <-r.Done():
		if state := r.Exited(); !state.Success() {
			r.fleet.T.Errorf("%s after SIGTERM: %v", r.ID, state)
		}
	case <-time.After(Patience):
		r.fleet.T.Errorf("%s still runs %v after SIGTERM", r.ID, Patience)
		r.Kill()
	}
}

// Kill ends the replica as a crash would.
func (r *Replica) Kill() {
	r.stopped.Store(true)
	r.Process.Kill()
}

func (r *Replica) finish() {
	t := r.fleet.T
	if state := r.Exited(); state != nil && !r.stopped.Load() {
		t.Errorf("%s ended by itself: %v", r.ID, state)
	}
	r.Kill()
	if _, report, found := strings.Cut(r.Log(), "WARNING: DATA RACE"); found {
		t.Errorf("%s has a data race:%.6000s", r.ID, report)
	}
	if t.Failed() {
		t.Logf("the log of %s ends:\n%s", r.ID, r.logTail())
	}
}

// Ready holds when /readyz answers 200.
func (r *Replica) Ready() error {
	_, err := fetch(r.ProbeURL + "/readyz")
	return err
}

// Healthy holds when /healthz answers 200.
func (r *Replica) Healthy() error {
	_, err := fetch(r.ProbeURL + "/healthz")
	return err
}

// Metrics is one scrape, by family name.
type Metrics map[string]*dto.MetricFamily

// Metrics scrapes the replica.
func (r *Replica) Metrics() (Metrics, error) {
	body, err := fetch(r.MetricsURL + "/metrics")
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(bytes.NewReader(body))
}

// Sum adds up the series of a family that have all the labels, each written "key=value".
// A histogram counts its observations.
func (m Metrics) Sum(name string, labels ...string) (sum float64) {
	for _, series := range m[name].GetMetric() {
		matched := 0
		for _, label := range series.GetLabel() {
			if slices.Contains(labels, label.GetName()+"="+label.GetValue()) {
				matched++
			}
		}
		if matched == len(labels) {
			sum += series.GetGauge().GetValue() + series.GetCounter().GetValue()
			sum += float64(series.GetHistogram().GetSampleCount())
		}
	}
	return sum
}

// Reports holds when Sum gives want.
func (r *Replica) Reports(want float64, name string, labels ...string) Check {
	return func() error {
		metrics, err := r.Metrics()
		if err != nil {
			return err
		}
		return Equal(fmt.Sprint(name, labels), metrics.Sum(name, labels...), want)
	}
}

// HasTenants holds when the replica counts so many tenants in a state, such as "engaged".
func (r *Replica) HasTenants(count int, state string) Check {
	return r.Reports(float64(count), "kvfleet_tenants", "state="+state)
}

// Engaged holds when the replicas share so many shards evenly, and together serve so many tenants.
func Engaged(tenants, shards int, replicas ...*Replica) Check {
	return func() error {
		var owned, engaged int
		for _, r := range replicas {
			metrics, err := r.Metrics()
			if err != nil {
				return err
			}
			own := int(metrics.Sum("kvfleet_shards_owned"))
			if own < shards/len(replicas) {
				return fmt.Errorf("%s owns only %d of %d shards", r.ID, own, shards)
			}
			owned += own
			engaged += int(metrics.Sum("kvfleet_tenants", "state=engaged"))
		}
		return errors.Join(Equal("shards owned", owned, shards), Equal("tenants engaged", engaged, tenants))
	}
}

func fetch(url string) ([]byte, error) {
	response, err := (&http.Client{Timeout: 10 * time.Second}).Get(url)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}
