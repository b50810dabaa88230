package writer_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/internal/testworld"
	"github.com/kvfleet/kvfleet/internal/writer"
)

func service() *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", ResourceVersion: "7"}}
}

func TestWritesAreCountedAndADryRunSendsNone(t *testing.T) {
	sent := []string{"PUT web", "DELETE web at any version", "DELETE web at 7"}
	for dryRun, want := range map[bool][]string{false: sent, true: nil} {
		synctest.Test(t, func(t *testing.T) {
			var server apitest.Server
			var writes testworld.Writes
			server.Inject(writes.Accept)
			w, ctx := writer.Writer{Client: server.Client(), DryRun: dryRun}, t.Context()
			err := errors.Join(w.Update(ctx, service()), w.Delete(ctx, service()), w.DeleteUnchanged(ctx, service()))
			if err != nil || w.Made != 3 || w.Failed != 0 {
				t.Errorf("%d writes were made and %d failed, with the error %v", w.Made, w.Failed, err)
			}
			testworld.Check(t, "writes", writes.Take(), want)
		})
	}
}

func TestAnObjectThatIsGoneFailsAnUpdateAndNoDeletion(t *testing.T) {
	var server apitest.Server
	server.Inject(apitest.Status(http.StatusNotFound, 0))
	w := writer.Writer{Client: server.Client()}
	if err := w.Delete(t.Context(), service()); err != nil {
		t.Error(err)
	}
	if err := w.Update(t.Context(), service()); err == nil || w.Failed != 1 {
		t.Errorf("%d writes failed, with the error %v", w.Failed, err)
	}
}

func TestAWriteThatHangsOutlastsAWebhooksTimeoutAndThenFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var server apitest.Server
		server.Inject(apitest.Hang)
		w, start := writer.Writer{Client: server.Client()}, time.Now()
		err := w.Update(t.Context(), service())
		if !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != 35*time.Second {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}
