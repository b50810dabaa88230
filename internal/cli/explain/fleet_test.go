package explain_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/cli/explain"
	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/testworld"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

func TestList(t *testing.T) {
	type list = []string
	web := "default/web 1 [host-a]"
	publish := func(in *explain.Inventory, name, twin string, reason names.Reason) {
		in.Fleet.Tenants[0].Services.Items = []status.Service{{Name: name, Twin: twin, Problems: []desired.Cause{{Reason: reason}}}}
	}
	addSlice := func(in *explain.Inventory, family discoveryv1.AddressType, address, host string, ready bool) {
		in.Slices = append(in.Slices, discoveryv1.EndpointSlice{ObjectMeta: in.Slices[0].ObjectMeta, AddressType: family, Endpoints: []discoveryv1.Endpoint{
			{Addresses: list{address}, NodeName: &host, Conditions: discoveryv1.EndpointConditions{Ready: &ready}},
		}})
	}
	for _, test := range []struct {
		name   string
		edit   func(*explain.Inventory)
		filter explain.Filter
		want   list
		unseen int
	}{
		{name: "all", want: list{web}},
		{name: "no problem", filter: explain.Filter{Problems: true}},
		{name: "another namespace", filter: explain.Filter{Namespace: "inf"}},
		{name: "another host", filter: explain.Filter{Host: "host-b"}},
		{name: "its only host", filter: explain.Filter{Host: "host-a"}, want: list{web + " only"}},
		{name: "one of two hosts", edit: func(in *explain.Inventory) { addSlice(in, "IPv4", "10.0.0.2", "host-b", true) }, filter: explain.Filter{Host: "host-a"}, want: list{"default/web 2 [host-a host-b]"}},
		{name: "an unready endpoint is no way out", edit: func(in *explain.Inventory) { addSlice(in, "IPv4", "10.0.0.2", "host-b", false) }, filter: explain.Filter{Host: "host-a"}, want: list{web + " only"}},
		{name: "a VM counts once in two families", edit: func(in *explain.Inventory) { addSlice(in, "IPv6", "fd00::1", "host-a", true) }, want: list{web}},
		{name: "and in two slices", edit: func(in *explain.Inventory) { addSlice(in, "IPv4", "10.0.0.1", "host-a", true) }, want: list{web}},
		{name: "no endpoint", edit: func(in *explain.Inventory) { in.Slices = nil }, filter: explain.Filter{Problems: true}, want: list{"default/web 0 [] NoEndpoints"}},
		{name: "no address", edit: func(in *explain.Inventory) { in.Twins[0].Status = corev1.ServiceStatus{} }, want: list{web + " AddressPending"}},
		{
			name: "the controller knows why",
			edit: func(in *explain.Inventory) {
				in.Twins[0].Status = corev1.ServiceStatus{}
				publish(in, "default/web", in.Twins[0].Name, names.AllocationFailed)
			},
			want: list{web + " AllocationFailed"},
		},
		{name: "a refused Service is no twin", edit: func(in *explain.Inventory) { publish(in, "default/api", "", names.NoNodePorts) }, want: list{web}},
		{name: "but a problem", edit: func(in *explain.Inventory) { publish(in, "default/api", "", names.NoNodePorts) }, filter: explain.Filter{Problems: true}, want: list{"default/api 0 [] NoNodePorts"}},
		{name: "another installation's", edit: func(in *explain.Inventory) { in.Twins[0].Labels[names.InstanceLabel] = "other" }},
		{name: "not yet taken over", edit: func(in *explain.Inventory) { delete(in.Twins[0].Labels, names.InstanceLabel) }, want: list{web}},
		{name: "nor ever to be", edit: func(in *explain.Inventory) {
			delete(in.Twins[0].Labels, names.InstanceLabel)
			in.Twins[0].Namespace = "elsewhere"
		}},
		{name: "a report that is cut short", edit: func(in *explain.Inventory) { in.Fleet.Tenants[0].Services.Omitted = 3 }, want: list{web}, unseen: 1},
		{name: "a controller that does not report Services", edit: func(in *explain.Inventory) { in.Fleet.Tenants[0].Services = nil }, want: list{web}, unseen: 1},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := testworld.New()
			in := explain.Inventory{
				Instance: w.Instance, InfraIDOf: func(id tenant.ID) tenant.ID { return id }, Twins: []*corev1.Service{w.Twin}, Slices: []discoveryv1.EndpointSlice{*w.Written[0]},
				Fleet: &fleetstatus.Fleet{Shards: []fleetstatus.Shard{{}}, Tenants: []fleetstatus.Tenant{{ID: w.ID.String(), Services: &status.Services{}}}},
			}
			if test.edit != nil {
				test.edit(&in)
			}
			listing := in.List(test.filter)
			var got list
			for _, s := range listing.Services {
				words := append(list{s.Service, fmt.Sprint(s.ReadyVMs), fmt.Sprint(s.Hosts)}, testworld.Reasons(s.Problems)...)
				if s.OnlyHost {
					words = append(words, "only")
				}
				got = append(got, strings.Join(words, " "))
			}
			testworld.Check(t, "Services", got, test.want)
			if len(listing.Unseen) != test.unseen {
				t.Errorf("unseen is %q", listing.Unseen)
			}
		})
	}
}

func TestHasTwins(t *testing.T) {
	for marks, want := range map[string]bool{"": false, "other": false, "other kccm": false, "kccm": true, "other kvfleet": true} {
		in := explain.Inventory{Instance: "kvfleet"}
		for mark := range strings.FieldsSeq(marks) {
			var twin corev1.Service
			if mark != "kccm" {
				twin.Labels = map[string]string{names.InstanceLabel: mark}
			}
			in.Twins = append(in.Twins, &twin)
		}
		if got := in.HasTwins(); got != want {
			t.Errorf("with the twins of %q: got %v", marks, got)
		}
	}
}
