//go:build soak

package resilience

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const mebibyte, memoryCap = 1 << 20, 512 << 20

// runCapped does what a container's limit would: it sets GOMEMLIMIT to nine tenths of the cap, and
// kills the replica once it has held more than the cap. The peak is the kernel's, so no spike slips
// between two looks. The race detector's own memory would count in that, so without -measure it is
// what Go has taken from the system, which never falls either.
func runCapped(t *testing.T, f *lab.Fleet) *lab.Replica {
	t.Setenv("GOMEMLIMIT", strconv.FormatUint(memoryCap/10*9, 10))
	replica := f.Run("--allow-annotation=example.com/*") // only then do large annotations take memory
	process, err := procfs.NewProc(replica.PID())
	f.Must(err)
	var peak atomic.Uint64
	go func() {
		for ; replica.Exited() == nil && peak.Load() <= memoryCap; time.Sleep(20 * time.Millisecond) {
			if status, err := process.NewStatus(); err == nil && measuring {
				peak.Store(max(peak.Load(), status.VmHWM))
			} else if metrics, err := replica.Metrics(); err == nil {
				peak.Store(max(peak.Load(), uint64(metrics.Sum("go_memstats_sys_bytes"))))
				time.Sleep(time.Second)
			}
		}
		replica.Kill()
	}()
	t.Cleanup(func() {
		t.Logf("figure: at most %d MiB, under a cap of %d MiB", peak.Load()/mebibyte, memoryCap/mebibyte)
		if peak.Load() == 0 || peak.Load() > memoryCap {
			t.Error("the replica did not stay under the cap")
		}
	})
	return replica
}

func TestBadAnswersUnderAMemoryCap(t *testing.T) {
	f := sharedLab.NewFleet(t)
	endure(f, func() *lab.Replica { return runCapped(t, f) }, append(cheapBadAnswers(), costlyBadAnswers()...))
}

// mockNode has the 50 images that a kubelet reports, which make most of a real Node's size.
func mockNode(i int) runtime.Object {
	name := fmt.Sprintf("cluster-md-0-7d9f8c6b5-%05d", i)
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name:            name,
			ResourceVersion: "1",
			Labels:          map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: "linux"},
		},
		Spec: corev1.NodeSpec{ProviderID: "kubevirt://" + name},
		Status: corev1.NodeStatus{
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeInternalIP, Address: fmt.Sprintf("10.1.%d.%d", i/250, 1+i%250)},
				{Type: corev1.NodeHostName, Address: name},
			},
		},
	}
	for range 50 {
		node.Status.Images = append(
			node.Status.Images,
			corev1.ContainerImage{Names: []string{strings.Repeat("d", 120), strings.Repeat("t", 60)}},
		)
	}
	return node
}

func TestLargestClusterFitsTheDefaultLimits(t *testing.T) {
	const nodes, services, podsEach = 5000, 10_000, 15
	f := sharedLab.NewFleet(t)
	neighbour := newSite(f)
	large := buildSite(f, lab.TenantOptions{})
	mockSlice := func(i int) runtime.Object {
		pods := make([]lab.Pod, podsEach)
		for j := range pods {
			pods[j].Node = fmt.Sprintf("cluster-md-0-7d9f8c6b5-%05d", (i*podsEach+j)%nodes)
		}
		return (&lab.Service{Service: mockService(i, 0)}).Slice("main", corev1.IPv4Protocol, pods...)
	}
	lists := map[string]lab.Fault{
		"nodes": padded(&corev1.NodeList{}, nodes, mockNode),
		"services": padded(
			&corev1.ServiceList{},
			services,
			func(i int) runtime.Object { return mockService(i, 1000) },
		),
		"endpointslices": padded(&discoveryv1.EndpointSliceList{}, services, mockSlice),
	}
	large.Proxy.Inject(lab.Fault(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		lists[lab.ParseRequest(r).Resource](w, r, server)
	}).When(func(r lab.Request) bool { return r.Verb == "list" && lists[r.Resource] != nil }))
	replica := runCapped(t, f)
	f.Eventually(neighbour.served)

	took := timed(f, 2*time.Minute, func() { large.AnnounceByCluster() }, large.served)
	t.Logf("figure: %d Nodes, %d Services and %d pods are synced and served in %v, by %d requests",
		nodes, services, services*podsEach, took, len(large.Proxy.Requests().Reads()))
	large.requireUnhurt("its own objects")
	large.Proxy.Cut()
	neighbour.requireUnhurt("the largest cluster as it syncs again")
	f.Eventually(replica.HasTenants(2, "engaged"))
}
