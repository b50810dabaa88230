package cli

import (
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/providers/kubeconfig"
)

// serve makes the server reachable on loopback, and returns the flag that leads to it.
func serve(t *testing.T, server *apitest.Server) string {
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		response, err := server.RoundTrip(request)
		if err != nil {
			return
		}
		defer response.Body.Close()
		maps.Copy(w.Header(), response.Header)
		w.WriteHeader(response.StatusCode)
		w.(http.Flusher).Flush()
		_, _ = io.Copy(w, response.Body) // it fails when the command ends
	}))
	t.Cleanup(listener.Close)
	return "--kubeconfig=" + tempFile(t, `{current-context: x, contexts: [{name: x, context: {cluster: c}}], `+
		`clusters: [{name: c, cluster: {server: "`+listener.URL+`"}}]}`)
}

func tempFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestIfSafeDoesNotJudgeByAssumedSettings(t *testing.T) {
	server := &apitest.Server{}
	server.Put(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: "infra", Name: "shop", Labels: map[string]string{kubeconfig.Label: "true"},
	}})
	server.Inject(apitest.Status(http.StatusNotFound, 0).When(func(r apitest.Request) bool {
		return r.Resource != "secrets" && r.Resource != "leases"
	}))
	command := []string{"takeover", "infra/shop", "--if-safe", serve(t, server)}
	for _, test := range []struct {
		name  string
		flags []string
		code  int
		says  string
	}{
		{"no controller has published any", nil, exitFailure, "--if-safe cannot judge by assumed settings"},
		{
			"--config gives them",
			[]string{"--config=" + tempFile(t, "{apiVersion: kvfleet.io/v1alpha1, kind: Config}")}, exitFinding,
			"Skipped",
		},
	} {
		var output strings.Builder
		code := Execute(t.Context(), "test", append(command, test.flags...), &output, &output)
		if code != test.code || !strings.Contains(output.String(), test.says) {
			t.Errorf("%s: it exits with %d, and says:\n%s", test.name, code, &output)
		}
		if patches := server.Requests(http.MethodPatch); len(patches) > 0 {
			t.Errorf("%s: it has patched %s", test.name, patches[0].URL)
		}
	}
}
