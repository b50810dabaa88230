//go:build cluster

// Package cluster tests kvfleet on a real cluster that has KubeVirt. See docs/contributing.md.
package cluster

import (
	"context"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	migrationsv1 "kubevirt.io/api/migrations/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// hack/make/cluster.mk passes these, and has their defaults.
var (
	kubeconfig     = flag.String("cluster-kubeconfig", "", "the file whose current context is the cluster to test")
	kvfleetImage   = flag.String("image", "", "kvfleet's image")
	guestImage     = flag.String("guest-image", "", "a containerDisk with cloud-init and python3")
	guestMemory    = flag.String("guest-memory", "", "the memory of each VM")
	apiServerImage = flag.String("apiserver-image", "", "an image with kube-apiserver on its PATH")
	etcdImage      = flag.String("etcd-image", "", "an image with etcd on its PATH")
	shellImage     = flag.String("shell-image", "", "an image with sh, head, chmod, nc and sleep")
	migrations     = flag.Int("migrations", 0, "how many migrations each measurement takes")
	bridge         = flag.Bool("bridge", false,
		"also test bridge binding, for a pod network that keeps a migrating VM's address")
	recordDir = flag.String("record", "", "the directory that TestRecord writes to")
)

const (
	// patience bounds each wait. An image may have to be pulled, or a guest booted under emulation.
	patience = 10 * time.Minute
	// repository is the way from this package to the top of the repository.
	repository   = "../.."
	subresources = "/apis/subresources.kubevirt.io/v1"
)

// interrupted ends on a signal. The tests then fail, and so remove what they made.
var interrupted context.Context

func TestMain(m *testing.M) {
	ctrllog.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	var stop context.CancelFunc
	interrupted, stop = signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	signal.Ignore(syscall.SIGPIPE) // A pager that was closed must not prevent the removal.
	m.Run()
}

// site is a new namespace of the cluster, with a journal of what happens there and a client Pod.
type site struct {
	client.WithWatch
	clientset *kubernetes.Clientset
	config    *rest.Config
	// name is that of the namespace, of kvfleet's instance and of the tenant.
	name     string
	kubeVirt string
	journal  *journal
	prober   *prober
}

func newSite(t *testing.T) *site {
	if *kubeconfig == "" {
		t.Fatal("set KUBECONFIG to the file for the cluster to test")
	}
	must(t, interrupted.Err())
	must(t, migrationsv1.AddToScheme(lab.Scheme))
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	must(t, err)
	config.QPS, config.Burst = 50, 100
	s := &site{config: config}
	s.clientset, err = kubernetes.NewForConfig(config)
	must(t, err)
	s.WithWatch, err = client.NewWithWatch(config, client.Options{Scheme: lab.Scheme})
	must(t, err)

	answer, err := s.clientset.RESTClient().Get().AbsPath(subresources, "version").DoRaw(interrupted)
	if err != nil {
		t.Fatalf("asking %s for KubeVirt's version: %v", config.Host, err)
	}
	var info version.Info
	must(t, json.Unmarshal(answer, &info))
	s.kubeVirt = info.GitVersion

	// An interrupt must not lose the answer, which has the name to remove.
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "kvfleet-e2e-"}}
	must(t, s.Create(context.WithoutCancel(interrupted), namespace))
	s.name = namespace.Name
	t.Cleanup(func() { s.remove(t, namespace) })
	t.Logf("KubeVirt %s at %s, namespace %s", s.kubeVirt, config.Host, s.name)

	await(t, "the namespace's ServiceAccount", func() error { return s.get("default", &corev1.ServiceAccount{}) })
	s.journal = s.startJournal(t)
	s.prober = s.startProber(t)
	return s
}

// remove deletes the namespace, which holds or owns all that the suite makes besides the chart.
func (s *site) remove(t *testing.T, namespace *corev1.Namespace) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if t.Failed() && interrupted.Err() == nil {
		s.logWarnings(ctx, t)
	}
	t.Logf("Removing namespace %s", s.name)
	err := lab.Poll(ctx, patience, func() error { return client.IgnoreNotFound(s.Delete(ctx, namespace)) })
	if err == nil {
		err = lab.Poll(ctx, patience, func() error {
			return lab.Absent("it still", s.Get(ctx, client.ObjectKeyFromObject(namespace), namespace))
		})
	}
	if err != nil {
		t.Errorf("namespace %s is left for you to delete: %v", s.name, err)
	}
}

func (s *site) logWarnings(ctx context.Context, t *testing.T) {
	var events corev1.EventList
	warnings := client.MatchingFields{"type": corev1.EventTypeWarning}
	if err := s.List(ctx, &events, client.InNamespace(s.name), warnings); err != nil {
		t.Logf("listing Events: %v", err)
	}
	for _, event := range events.Items {
		t.Logf("%s %s: %s: %s", event.InvolvedObject.Kind, event.InvolvedObject.Name, event.Reason, event.Message)
	}
}

func (s *site) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: s.name, Name: name}
}

func (s *site) get(name string, object client.Object) error {
	return s.Get(interrupted, client.ObjectKey{Namespace: s.name, Name: name}, object)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, check lab.Check) {
	t.Helper()
	if err := lab.Poll(interrupted, patience, check); err != nil {
		t.Fatalf("waiting for %s: %v", what, err)
	}
}

// run returns what a program prints. It starts at the top of the repository.
func run(ctx context.Context, t *testing.T, env []string, program string, args ...string) []byte {
	t.Helper()
	command := exec.CommandContext(ctx, program, args...)
	command.Dir, command.Env, command.Stderr = repository, append(os.Environ(), env...), t.Output()
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v", command, err)
	}
	return output
}
