package settings

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	dto "github.com/prometheus/client_model/go"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/leases"
	"github.com/kvfleet/kvfleet/internal/metrics"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

const (
	header = "apiVersion: kvfleet.io/v1alpha1\nkind: Config\n"
	// promised is the time within which a change takes effect.
	promised = 5 * time.Second
)

var blue = tenant.ID{Namespace: "team", Name: "blue"}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func quota(n int) string { return fmt.Sprintf("{services: {maxLoadBalancers: %d}}", n) }

// rig runs a Source on files and a server in memory, in synctest's time.
type rig struct {
	*testing.T
	*Source
	server  apitest.Server
	sources policy.Sources
	changes atomic.Int64
	stop    context.CancelFunc
}

func inRig(t *testing.T, body string, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, sources: policy.Sources{File: filepath.Join(t.TempDir(), "config.yaml")}, stop: func() {}}
		r.write(r.sources.File, header+body)
		test(r)
	})
}

func (r *rig) write(path, content string) {
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		r.Fatal(err)
	}
}

// load reads the files as `kvfleet run` does.
func (r *rig) load() (*policy.Settings, error) {
	loaded, bad, err := policy.LoadGoodFiles(r.sources)
	if err != nil || bad.First() == nil {
		return loaded, err
	}
	return ReplaceBadFiles(r.Context(), r.server.Client(), "system", "kvfleet", *loaded, bad)
}

// start replaces the Source, which keeps only what it would have published.
func (r *rig) start() {
	r.stop()
	if r.Source != nil && r.Ready() == nil {
		r.publish(must(Published{Settings: r.state.Load().settings}.encode()))
	}
	var ctx context.Context
	ctx, r.stop = context.WithCancel(r.Context())
	source := New(Options{
		Sources: r.sources, Loaded: must(r.load()), Client: r.server.Client(),
		Instance: "kvfleet", LeaseNamespace: "system",
	})
	r.Source = source
	go source.Run(ctx, func() {
		r.changes.Add(1)
		_, _ = source.Policy(blue)
	})
	time.Sleep(promised)
}

func (r *rig) publish(encoded string) { r.server.Put(leaseWith(encoded)) }

func leaseWith(encoded string) *coordinationv1.Lease {
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Namespace: "system", Name: "kvfleet-settings", Annotations: map[string]string{LeaseKey: encoded},
	}}
}

// put stores a generation of the one TenantPolicy, which is for blue.
func (r *rig) put(generation int, rules, status string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	const manifest = `{apiVersion: kvfleet.io/v1alpha1, kind: TenantPolicy,
		metadata: {namespace: system, name: grant, uid: one, generation: %d},
		spec: {tenant: team/blue, policy: %s}, status: {%s}}`
	if err := yaml.Unmarshal(fmt.Appendf(nil, manifest, generation, rules, status), object); err != nil {
		r.Fatal(err)
	}
	r.server.Put(object)
	return object
}

// want waits for the promised time, and then compares blue's quota and the problems.
func (r *rig) want(quota int, reasons ...Reason) *policy.Policy {
	r.Helper()
	time.Sleep(promised)
	p, err := r.Policy(blue)
	if err != nil {
		r.Fatal(err)
	}
	problems := r.state.Load().problems
	hasReason := func(p Problem, reason Reason) bool { return p.Reason == reason }
	if p.Services.MaxLoadBalancers != quota || !slices.EqualFunc(problems, reasons, hasReason) {
		r.Fatalf("got the quota %d and the problems %v, want %d and %v",
			p.Services.MaxLoadBalancers, problems, quota, reasons)
	}
	for _, reason := range allReasons {
		var series dto.Metric
		_ = metrics.ConfigProblems.WithLabelValues(string(reason)).Write(&series)
		if got := series.GetGauge().GetValue(); (got > 0) != slices.Contains(reasons, reason) {
			r.Fatalf("the metric counts %v of %s", got, reason)
		}
	}
	return p
}

func (r *rig) wantCondition(reason, fragment string) {
	r.Helper()
	if got := r.state.Load().reviews[0].accepted; got.Reason != reason || !strings.Contains(got.Message, fragment) {
		r.Fatalf("got the condition %+v, want %s with %q", got, reason, fragment)
	}
}

func TestAFileThatIsNotGoodLeavesTheLastGoodOne(t *testing.T) {
	inRig(t, "defaults: "+quota(1), func(r *rig) {
		r.start()
		for i, content := range []string{
			header + "defaults: {services: {maxLoadbalancers: 9}}", "", header + "defaults: {services: {", "missing",
		} {
			r.write(r.sources.File, content)
			if content == "missing" {
				_ = os.Remove(r.sources.File)
			}
			r.want(i+1, FileInvalid)
			good := header + "# note\ndefaults: " + quota(i+2) + "\n"
			r.write(r.sources.File, "\ufeff"+strings.ReplaceAll(good, "\n", "\r\n"))
			r.want(i + 2)
		}
	})
}

func TestAValidHalfOfAFileNeverCounts(t *testing.T) {
	const rest = "overrides: [{tenant: team/blue, policy: {services: {maxLoadBalancers: 1}}}]"
	half := "defaults: " + quota(9) + "\n"
	inRig(t, half+rest, func(r *rig) {
		r.start()
		for _, content := range []string{"", header, header + half, header + half + rest} {
			r.write(r.sources.File, content)
			time.Sleep(1500 * time.Millisecond)
		}
		r.want(1)
		if r.changes.Load() != 1 {
			r.Errorf("the settings changed %d times after the start", r.changes.Load()-1)
		}
	})
}

func TestSettingsThatNeedARestartSaySo(t *testing.T) {
	inRig(t, "defaults: "+quota(1), func(r *rig) {
		r.sources.CloudConfig = r.sources.File + ".cloud"
		r.write(r.sources.CloudConfig, "infraLabels: {a: old}")
		r.start()
		r.write(r.sources.File, header+"discovery: {secretName: admin, tenantName: x}\ndefaults: "+quota(2))
		r.write(r.sources.CloudConfig, "infraLabels: {a: new}")
		p := r.want(2, RestartNeeded, RestartNeeded)
		_, found := r.state.Load().settings.DiscoveredTenant("team", "admin")
		if found || p.Services.Labels["a"] != "old" {
			r.Errorf("without a restart: discovered %v, labels %v", found, p.Services.Labels)
		}
		r.start()
		if _, found := r.DiscoveredTenant("team", "admin"); !found || r.want(2).Services.Labels["a"] != "new" {
			r.Error("the restart changed nothing")
		}
	})
}

func TestAnInvalidObjectKeepsItsLastValidSpec(t *testing.T) {
	const invalid = "{services: {maxLoadBalancers: 8, typo: 1}}"
	inRig(t, "defaults: "+quota(9), func(r *rig) {
		r.put(1, invalid, "")
		r.start()
		r.want(9, TenantPolicyInvalid)
		r.wantCondition(v1alpha1.ReasonInvalid, `policy.services: unknown key "typo"; nothing of it`)
		r.put(2, quota(2), "")
		r.want(2)
		r.wantCondition(v1alpha1.ReasonInForce, "")
		r.put(3, invalid, "acceptedGeneration: 1, acceptedSpec: {tenant: team/blue, policy: "+quota(7)+"}")
		r.want(2, TenantPolicyInvalid)
		r.start()
		r.want(2, TenantPolicyInvalid)
		r.wantCondition(v1alpha1.ReasonInvalid, "generation 2 stays")
		object := r.put(5, invalid, "acceptedGeneration: 4, acceptedSpec: {tenant: team/blue, policy: "+quota(1)+"}")
		r.want(1, TenantPolicyInvalid)
		r.server.Delete(object)
		r.want(9)
	})
}

func TestATenantKeepsItsPolicyWhenValidPartsAddUpToAnInvalidOne(t *testing.T) {
	inRig(t, "defaults: "+quota(1), func(r *rig) {
		r.put(1, "{vms: {workerLabels: {owner: blue}}}", "")
		r.start()
		for i := range 2 {
			const conflicting = "defaults: {vms: {labels: {owner: other%d}}, services: {maxLoadBalancers: 2}}"
			r.write(r.sources.File, header+fmt.Sprintf(conflicting, i))
			r.want(1, PolicyInvalid)
		}
		r.wantCondition(v1alpha1.ReasonInvalid, "different values")
		r.put(3, quota(3), "")
		r.want(3)
	})
}

func TestASpecThatIsInvalidOnceMergedIsNotAccepted(t *testing.T) {
	for key, value := range map[string]string{"tenant": "team/blue", "namespace": "[s-u]e*"} {
		inRig(t, "defaults: "+quota(9), func(r *rig) {
			r.put(1, quota(1), "")
			r.start()
			const conflicting = "{workerLabels: {cluster.x-k8s.io/cluster-name: x}}"
			object := r.put(2, "{vms: "+conflicting+", services: {maxLoadBalancers: 2}}", "").DeepCopy()
			unstructured.RemoveNestedField(object.Object, "spec", "tenant")
			_ = unstructured.SetNestedField(object.Object, value, "spec", key)
			r.server.Put(object)
			for range 2 {
				r.want(1, TenantPolicyInvalid)
				r.wantCondition(v1alpha1.ReasonInvalid, "different values")
				r.wantCondition(v1alpha1.ReasonInvalid, "generation 1 stays")
				r.start()
			}
			r.put(3, quota(3), "")
			r.want(3)
		})
	}
}

func TestARestoredObjectKeepsThePublishedSpecOfItsName(t *testing.T) {
	inRig(t, "defaults: "+quota(9), func(r *rig) {
		r.put(7, quota(1), "")
		r.start()
		r.stop()
		restored := r.put(1, "{typo: 1}", "").DeepCopy()
		restored.SetUID("two")
		r.server.Put(restored)
		r.start()
		r.want(1, TenantPolicyInvalid)
		r.wantCondition(v1alpha1.ReasonInvalid, "an earlier object of this name stays")
	})
}

func TestNoPolicyIsGivenBeforeTheObjectsAreRead(t *testing.T) {
	for name, test := range map[string]struct {
		code  int
		ready bool
	}{
		"no CRD":           {http.StatusNotFound, true},
		"forbidden":        {http.StatusForbidden, false},
		"a failing server": {http.StatusInternalServerError, false},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, "defaults: "+quota(9), func(r *rig) {
				r.put(1, quota(1), "")
				r.publish("damaged")
				r.server.Inject(apitest.Status(test.code, 0).On("list", "tenantpolicies"))
				r.start()
				if _, err := r.Policy(blue); (err == nil) != test.ready {
					r.Fatalf("got %v, want ready: %v", err, test.ready)
				}
				r.server.Inject(nil)
				time.Sleep(25 * time.Second)
				r.want(1)

				r.server.Inject(apitest.Status(http.StatusForbidden, 0))
				r.server.EndWatches()
				time.Sleep(time.Minute)
				r.want(1)
			})
		})
	}
}

func TestAReplicaThatStartsDuringABadFileRunsOnThePublishedOne(t *testing.T) {
	const discovery = "discovery: {secretName: admin, tenantName: found}\n"
	inRig(t, discovery+"defaults: "+quota(1), func(r *rig) {
		const goodCloud = "infraLabels: {a: good}"
		r.sources.CloudConfig = r.sources.File + ".cloud"
		r.write(r.sources.CloudConfig, goodCloud)
		r.start()

		r.write(r.sources.File, header+"defaults: {typo: 1}")
		r.write(r.sources.CloudConfig, "typo: 1")
		for range 2 { // the second replica starts on what the first published
			r.start()
			label := r.want(1, FileInvalid, FileInvalid).Services.Labels["a"]
			if name, _ := r.DiscoveredTenant("team", "admin"); name != "found" || label != "good" {
				r.Fatalf("discovered the tenant %q, with the label %q", name, label)
			}
		}

		r.write(r.sources.File, header+discovery+"defaults: "+quota(2))
		r.write(r.sources.CloudConfig, goodCloud)
		r.want(2)
	})
}

func TestNoReplicaStartsOnPublishedSettingsThatAreIncompleteOrInvalid(t *testing.T) {
	incomplete := Published{Settings: &policy.Settings{}, Missing: []Part{FileOverrides}}
	invalid := &policy.Settings{}
	invalid.File.Overrides = []v1alpha1.Override{{}}
	for want, published := range map[string]string{
		"no replica has published any": "",
		"are damaged":                  "damaged",
		"overrides did not fit":        must(incomplete.encode()),
		"is not valid either":          must(Published{Settings: invalid}.encode()),
	} {
		inRig(t, "defaults: {typo: 1}", func(r *rig) {
			if published != "" {
				r.publish(published)
			}
			if _, err := r.load(); err == nil || !strings.Contains(err.Error(), want) {
				r.Errorf("got %v, want %q", err, want)
			}
		})
	}
}

func TestAKeyBesideTheSpecMakesAnObjectInvalid(t *testing.T) {
	inRig(t, "defaults: "+quota(9), func(r *rig) {
		object := r.put(1, quota(1), "").DeepCopy()
		object.Object["policy"] = "wrongly indented"
		r.server.Put(object)
		r.start()
		r.want(9, TenantPolicyInvalid)
		r.wantCondition(v1alpha1.ReasonInvalid, `unknown key "policy" beside spec`)
	})
}

func TestMatchedFollowsTheTenantsAndIsWrittenOnlyOnAChange(t *testing.T) {
	neighbour, stranger := tenant.ID{Namespace: "team", Name: "red"}, tenant.ID{Namespace: "other", Name: "blue"}
	for _, spec := range []v1alpha1.Override{{Tenant: new("team/blue")}, {Namespace: new("te*")}} {
		object := &tenantPolicy{Object: policy.Object{Name: "grant", Generation: 1, Spec: spec}}
		for i, step := range []struct {
			tenants sets.Set[tenant.ID]
			want    metav1.ConditionStatus
			written bool
		}{
			{sets.New(stranger), metav1.ConditionFalse, true},
			{sets.New(stranger, blue), metav1.ConditionTrue, true},
			{sets.New(blue, neighbour), metav1.ConditionTrue, false},
			{nil, metav1.ConditionTrue, false},
			{sets.New[tenant.ID](), metav1.ConditionFalse, true},
		} {
			status, written := reviewEach([]*tenantPolicy{object}, nil)[0].wantedStatus(step.tenants)
			matched := meta.IsStatusConditionPresentAndEqual(status.Conditions, v1alpha1.ConditionMatched, step.want)
			accepted := meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionAccepted)
			if !matched || !accepted || written != step.written {
				t.Errorf("step %d: got %+v, written: %v", i, status.Conditions, written)
			}
			object.status = status
		}
	}
}

func TestANewVMNamespaceWaitsForTheTwinsToGo(t *testing.T) {
	twinIn := func(namespace string) *corev1.Service {
		return &corev1.Service{ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: "twin", Annotations: map[string]string{names.TenantAnnotation: blue.String()},
		}}
	}
	inRig(t, "defaults: "+quota(1), func(r *rig) {
		wantNamespace := func(p *policy.Policy, want string) {
			r.Helper()
			if p.VMs.Namespace != want {
				r.Fatalf("the VMs are in %s, want %s", p.VMs.Namespace, want)
			}
		}
		r.server.Put(twinIn("team"))
		r.server.Put(twinIn("unrelated"))
		r.start()
		r.server.Inject(apitest.Status(http.StatusInternalServerError, 0).On("list", "services"))
		r.put(1, "{vms: {namespace: other}, services: {maxLoadBalancers: 2}}", "")
		wantNamespace(r.want(1, ChangeDelayed), "team")
		r.server.Inject(nil)
		wantNamespace(r.want(2, VMNamespaceInUse), "team")
		r.wantCondition(v1alpha1.ReasonVMNamespaceInUse, "twins in team")
		r.start()
		wantNamespace(r.want(2, VMNamespaceInUse), "team")
		r.server.Delete(twinIn("team"))
		wantNamespace(r.want(2), "other")
	})
}

func TestPublishedSettingsSayWhatDidNotFit(t *testing.T) {
	settings := &policy.Settings{Objects: []policy.Object{{Name: "kept"}}}
	settings.Kubeconfig = "a credential"
	roundTrip := func() *Published {
		encoded := must(Published{Settings: settings}.encode())
		if len(encoded) > leases.MaxPacked {
			t.Fatalf("%d bytes do not fit", len(encoded))
		}
		return must(decode(leaseWith(encoded)))
	}
	if p := roundTrip(); p.Missing != nil || p.Settings.Kubeconfig != "" {
		t.Errorf("got %v missing, and the kubeconfig %q", p.Missing, p.Settings.Kubeconfig)
	}
	for range 15_000 {
		settings.File.Overrides = append(settings.File.Overrides, v1alpha1.Override{Tenant: new(rand.Text())})
	}
	p := roundTrip()
	if len(settings.File.Overrides) == 0 {
		t.Error("encode changed the settings in force")
	}
	if !slices.Equal(p.Missing, []Part{FileOverrides}) || len(p.Settings.Objects) != 1 {
		t.Errorf("got %v missing, and %d objects", p.Missing, len(p.Settings.Objects))
	}
	if _, err := decode(&coordinationv1.Lease{}); !errors.Is(err, ErrDamaged) {
		t.Errorf("an empty Lease gives %v", err)
	}
}
