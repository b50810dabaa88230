package main

import (
	"encoding/xml"
	"io"
	"slices"
	"strings"
	"testing"
)

// The figures are made up.
const (
	ofKvfleet = `BenchmarkFleet/controller=kvfleet/tenants=1000/start-2  1  400 PSS-MiB  0.3 PSS-MiB/further-tenant
BenchmarkFleet/controller=kvfleet/tenants=1000/restart-2  1  9 PSS-MiB
BenchmarkFleet/controller=kvfleet/tenants=100/start-2  1  100.0 PSS-MiB
BenchmarkFleet/controller=kvfleet/tenants=100/start-2  1  700 PSS-MiB
BenchmarkFleet/controller=kvfleet/tenants=100/start-2  1  90.5 PSS-MiB
`
	ofKCCM = "BenchmarkFleet/controller=kccm/tenants=100/start-2  1  1400 PSS-MiB  5 start-s\n"
)

func TestDrawPlacesTheMedianOfEachSize(t *testing.T) {
	var svg strings.Builder
	if err := draw(strings.NewReader(ofKvfleet+ofKCCM), &svg); err != nil {
		t.Fatal(err)
	}
	type circle struct {
		X int `xml:"cx,attr"`
		Y int `xml:"cy,attr"`
	}
	var got struct {
		Circles []circle `xml:"g>circle"`
	}
	if err := xml.Unmarshal([]byte(svg.String()), &got); err != nil {
		t.Fatal(err)
	}
	if want := []circle{{132, top}, {132, 320}, {right, 260}}; !slices.Equal(got.Circles, want) {
		t.Errorf("points: got %v, want %v", got.Circles, want)
	}
}

func TestDrawNeedsBothControllers(t *testing.T) {
	for missing, results := range map[string]string{"cloud-provider-kubevirt": ofKvfleet, "kvfleet": ofKCCM} {
		err := draw(strings.NewReader(results), io.Discard)
		if err == nil || !strings.Contains(err.Error(), "for "+missing) {
			t.Errorf("without %s: got the error %v", missing, err)
		}
	}
}
