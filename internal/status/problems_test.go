package status

import (
	"errors"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/cache/reflector"
)

func TestAReportCarriesTheHealthOfTheWatches(t *testing.T) {
	recently := time.Now().UTC().Truncate(time.Second)
	for name, test := range map[string]struct {
		health []reflector.Health
		want   Shard
	}{
		"all is well":        {[]reflector.Health{{Resource: "pods"}}, Shard{}},
		"a restore":          {[]reflector.Health{{Resource: "pods", Restored: recently}}, Shard{Restored: recently}},
		"a restore long ago": {[]reflector.Health{{Resource: "pods", Restored: recently.Add(-time.Hour)}}, Shard{}},
		"two stale resources": {
			[]reflector.Health{{Resource: "pods", Stale: errors.New("no\nmore")}, {Resource: "secrets"}, {Resource: "services", Stale: errors.New("never")}},
			Shard{Problem: `an owner that cannot watch pods, services (no\nmore)`},
		},
	} {
		var got Shard
		got.readWatches(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Annotations: watchesOf(test.health).annotate(map[string]string{})}})
		if got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}
