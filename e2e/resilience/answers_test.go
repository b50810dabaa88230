package resilience

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// badAnswer is what a tenant's server sends for its Services, and the state and message that kvfleet must report.
type badAnswer struct {
	name, verb     string
	fault          lab.Fault
	state, message string
}

const notKubernetes = "not what a Kubernetes API server sends"

func cheapBadAnswers() []badAnswer {
	noise := make([]byte, 4096)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	whole := serviceList(*mockService(0, 1000))
	return []badAnswer{
		{"random bytes", "list", answers(noise), "unreachable", notKubernetes},
		{"a web page", "list", answers([]byte("<html>Sign in</html>")), "unreachable", notKubernetes},
		{
			"an empty list of another kind",
			"list",
			answers(encode(&corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}})),
			"unreachable",
			notKubernetes,
		},
		{"silence", "list", lab.Hang, "unreachable", "timeout"},
		{"nothing", "list", answers(nil), "unreachable", "EOF"},
		{"half a list", "list", answers(whole[:len(whole)/2]), "unreachable", "EOF"},
		{"an object of 4 MiB", "list", answers(serviceList(*mockService(0, 4<<20))), "refused", "larger than 3 MiB"},
		{
			"an error without end",
			"list",
			streams(http.StatusInternalServerError, func(int) []byte { return noise }),
			"unreachable",
			"500",
		},
	}
}

// endure has one served tenant turn to each bad answer, and then recover. The replica that start
// returns meets them all at once, with their twins in place and nothing in its caches.
func endure(f *lab.Fleet, start func() *lab.Replica, bad []badAnswer) {
	neighbour := newSite(f)
	sites := make([]*site, len(bad))
	for i := range sites {
		sites[i] = newSite(f)
	}
	first := f.Run()
	f.Eventually(neighbour.served)
	var unchanged []lab.Check
	for i, s := range sites {
		f.Eventually(s.served)
		unchanged = append(unchanged, named(bad[i].name, lab.All(s.web.Uninterrupted(), s.served)))
	}
	first.Stop()
	for i, s := range sites {
		s.Proxy.Inject(bad[i].fault.On(bad[i].verb, "services"))
	}
	replica := start()
	neighbour.movePod()
	f.Eventually(neighbour.served)
	if measuring {
		neighbour.requireUnhurt(fmt.Sprintf("%d tenants with bad answers", len(bad)))
	}
	for i, s := range sites {
		f.Eventually(
			named(bad[i].name, replica.Logged(strconv.Quote(s.ID()), strconv.Quote(bad[i].state), bad[i].message)),
		)
	}
	time.Sleep(2 * grace) // a release that was wrongly begun has happened by then
	f.Must(lab.All(unchanged...)())

	for _, s := range sites {
		s.Proxy.Up()
		s.Proxy.Cut()
		s.movePod()
	}
	f.Eventually(replica.HasTenants(1+len(sites), "engaged"))
	f.Eventually(lab.All(unchanged...), replica.Reports(0, "kvfleet_panics_total"))
}

func TestBadAnswersAreReportedAndLeaveTrafficAlone(t *testing.T) {
	if measuring {
		t.Skip("TestBadAnswersUnderAMemoryCap includes these")
	}
	f := newFleet(t)
	endure(f, func() *lab.Replica { return f.Run() }, cheapBadAnswers())
}
