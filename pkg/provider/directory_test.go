package provider_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/pkg/provider"
	"github.com/kvfleet/kvfleet/pkg/tenant"
	"github.com/kvfleet/kvfleet/providers/kubeconfig"
)

func tenantSecret(namespace, secret, name string, created int64) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: secret, CreationTimestamp: metav1.Unix(created, 0),
		Labels:      map[string]string{kubeconfig.Label: "true", "cluster.x-k8s.io/cluster-name": name},
		Annotations: map[string]string{corev1.LastAppliedConfigAnnotation: "a copy of the credential"},
	}}
}

func TestDirectory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, moved := &apitest.Server{}, map[tenant.ID]string{}
		older := tenantSecret("a", "older", "shop", 1)
		for _, secret := range []*corev1.Secret{
			tenantSecret("a", "newer", "shop", 2), older,
			tenantSecret("b", "namesake", "shop", 3), tenantSecret("a", "blog", "blog", 4),
		} {
			server.Put(secret)
		}
		directory := kubeconfig.New(provider.Options{
			Client:   server.Client(),
			Selector: labels.SelectorFromSet(labels.Set{"cluster.x-k8s.io/cluster-name": "shop"}),
			Locate: func(id tenant.ID, at *provider.Location) {
				if namespace, isMoved := moved[id]; isMoved {
					at.Name.Namespace = namespace
				}
			},
		}).Directory()
		go func() { _ = directory.Start(t.Context()) }()
		if err := directory.Synced(t.Context(), time.Time{}); err != nil {
			t.Fatal(err)
		}
		var changed []string
		directory.Subscribe(t.Context(), func(name tenant.ID) { changed = append(changed, name.String()) })
		expect := func(want string) {
			t.Helper()
			synctest.Wait()
			var got []string
			for _, e := range directory.All() {
				got = append(got, fmt.Sprintf("%s by %s excluded=%v namesakes=%d%s",
					e.Name, e.Secret.Name, e.Excluded, len(directory.Namesakes(e)),
					e.Annotations[corev1.LastAppliedConfigAnnotation]))
			}
			if fmt.Sprint(got) != want {
				t.Fatalf("got  %v\nwant %s", got, want)
			}
		}
		const blog = "a/blog by blog excluded=true namesakes=0"
		expect("[" + blog + " a/shop by older excluded=false namesakes=0" +
			" b/shop by namesake excluded=false namesakes=0]")

		moved[tenant.ID{Namespace: "b", Name: "shop"}] = "a"
		directory.Relocate()
		expect("[" + blog + " a/shop by older excluded=false namesakes=1]")
		if fmt.Sprint(changed) != "[a/shop b/shop]" {
			t.Errorf("the move woke %v", changed)
		}

		older.DeletionTimestamp = new(metav1.Now())
		server.Put(older)
		synctest.Wait()
		if !directory.Lookup(tenant.ID{Namespace: "a", Name: "shop"}).Deleting {
			t.Error("the deletion timestamp does not show")
		}

		server.Delete(older)
		expect("[" + blog + " a/shop by newer excluded=false namesakes=1]")
	})
}
