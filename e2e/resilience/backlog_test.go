//go:build soak

package resilience

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// passingNode is the watch's word that a Node came and went.
func passingNode(i int) []byte {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("passing-", i), ResourceVersion: "1"}}
	return append(frame(watch.Added, node), frame(watch.Deleted, node)...)
}

// The tenant's caches stay small, but work piles up behind writes that it does not answer.
func TestTenantThatPilesUpWorkIsRefused(t *testing.T) {
	f := sharedLab.NewFleet(t)
	s := newSite(f)
	for range 20 {
		s.NewVM().Join(lab.Uninitialized)
	}
	flood, stall := streams(http.StatusOK, passingNode).On("watch", "nodes"), lab.Fault(lab.Hang).On("patch", "nodes")
	s.Proxy.Inject(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		flood(w, r, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { stall(w, r, server) }))
	})
	f.Run(f.Config("defaults: {limits: {nodes: 30}}"))
	f.Within(90*time.Second, s.HasEvent("TenantRefused", "is waiting"))
}
