package status

import (
	"crypto/rand"
	"fmt"
	"reflect"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/internal/leases"
)

func lease(encoded string) *coordinationv1.Lease {
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"kvfleet.io/tenants": encoded}}}
}

func TestAStoredReportIsRead(t *testing.T) {
	got, err := Decode(lease("H4sIAAAAAAAAA4uuVspMUbJSStRPUtJRKi5JLEkF8krzilITkzMSk3JSgaJAdnF+HlDYOT8vLzW5JDM/zy0xMyc1BSiXk1hcElyZlwyUNTIwMtM1MNQ1MAoxMLYyMLEyMI0CmZlaVAZUamVUGwsAWGLSMW0AAAA="))
	want := []Tenant{{ID: "a/b", State: Unreachable, Reason: "ConnectionFailed", LastSync: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Served: 2}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := Decode(lease("damaged")); err == nil {
		t.Error("a damaged report was read")
	}
}

func TestMessagesGiveWayToRows(t *testing.T) {
	for tenants, keepsMessages := range map[int]bool{100: true, 10_000: false} {
		rows := make([]Tenant, tenants)
		for i := range rows {
			rows[i] = Tenant{ID: fmt.Sprint("namespace-", i, "/cluster"), State: Unreachable, Message: rand.Text() + rand.Text()}
		}
		encoded, err := Encode(rows)
		if err != nil || len(encoded) > leases.MaxPacked {
			t.Fatalf("%d tenants: %d bytes, %v", tenants, len(encoded), err)
		}
		got, err := Decode(lease(encoded))
		if err != nil || len(got) != tenants || (got[0].Message != "") != keepsMessages {
			t.Errorf("%d tenants: read back %d, %v", tenants, len(got), err)
		}
	}
}
