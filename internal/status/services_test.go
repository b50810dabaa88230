package status

import (
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/sliceplan"
	"github.com/kvfleet/kvfleet/internal/names"
)

func TestServicesGiveWayFairlyAndAreCounted(t *testing.T) {
	refused := func(n int) *Services {
		var items []Service
		for i := range n {
			noise := ""
			for range 10 {
				noise += rand.Text()
			}
			items = append(items, Service{Name: fmt.Sprint("default/web-", i), Problems: []desired.Cause{{Reason: names.NoNodePorts, Message: noise}}})
		}
		return NewServices(append(items, Service{Name: "a/only-left-out", LeftOut: []sliceplan.Skip{{VM: "vm"}}}))
	}
	rows := []Tenant{{ID: "small/a", Services: refused(1)}}
	for i := range 50 {
		rows = append(rows, Tenant{ID: fmt.Sprint("large/", i), Message: "kept", Services: refused(300)})
	}
	if first := rows[1].Services; len(first.Items) != maxServices || first.Find("a/only-left-out", "") != nil {
		t.Errorf("%d Services are kept, and problems must come first", len(first.Items))
	}
	encoded, err := Encode(rows)
	if err != nil || len(encoded) > maxWithServices {
		t.Fatalf("%d bytes, %v", len(encoded), err)
	}
	got, err := Decode(lease(encoded))
	if err != nil {
		t.Fatal(err)
	}
	if small := got[0].Services; len(small.Items) != 2 || small.Omitted != 0 {
		t.Errorf("the small tenant has %+v", small)
	}
	if large := got[1].Services; len(large.Items) == 0 || len(large.Items)+large.Omitted != 301 || got[1].Message != "kept" {
		t.Errorf("a large tenant has %d Services, %d omitted, and the message %q", len(large.Items), large.Omitted, got[1].Message)
	}
	if len(rows[1].Services.Items) != maxServices {
		t.Error("Encode changed its argument")
	}
}
