package provider

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	"github.com/kvfleet/kvfleet/internal/apitest"
)

// slowServer takes a minute over each list, and has no streaming ones.
func slowServer(o *cluster.Options) {
	server := &apitest.Server{}
	server.Inject(func(r apitest.Request) *http.Response {
		if r.URL.Query().Has("sendInitialEvents") {
			return apitest.Status(http.StatusBadRequest, 0)(r)
		}
		if r.Verb == "list" {
			select {
			case <-time.After(time.Minute):
			case <-r.Context().Done():
			}
		}
		return nil
	})
	mapper := meta.NewDefaultRESTMapper([]schema.GroupVersion{corev1.SchemeGroupVersion})
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Namespace"), meta.RESTScopeRoot)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Pod"), meta.RESTScopeNamespace)
	o.HTTPClient = &http.Client{Transport: server}
	o.MapperProvider = func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return mapper, nil }
}

// Each watch of an engagement calls WaitForCacheSync, under a lock that all tenants share.
func TestAKindThatIsOnlyIndexedIsSyncedBeforeTheEngagement(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		p := New(Source{}, Options{ClusterOptions: []cluster.Option{slowServer}})
		if err := p.IndexField(ctx, &corev1.Pod{}, "node", func(client.Object) []string { return nil }); err != nil {
			t.Fatal(err)
		}
		conn, err := (&ordinaryConnector{provider: p}).Connect(ctx, &rest.Config{Host: "https://server.invalid"})
		if err == nil {
			err = p.index(ctx, &connection{Connection: conn})
		}
		if err != nil {
			t.Fatal(err)
		}
		start := time.Now()
		synced := conn.GetCache().WaitForCacheSync(ctx)
		if !synced || time.Since(start) > 0 {
			t.Errorf("synced: %v, after %v under the lock", synced, time.Since(start))
		}
		if err := conn.GetCache().List(ctx, &corev1.PodList{}, client.MatchingFields{"node": "a"}); err != nil {
			t.Error(err)
		}
	})
}
