package servicelist_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/cli/fleetstatus"
	"github.com/kvfleet/kvfleet/internal/cli/servicelist"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/testworld"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

type (
	inventory = servicelist.Inventory
	filter    = servicelist.Filter
	edits     = []func(*inventory)
	list      = []string
)

// published reports a problem of a Service. Only default/web has a twin.
func published(name string, reason names.Reason) func(*inventory) {
	return func(in *inventory) {
		service := status.Service{Name: name, Problems: []desired.Cause{{Reason: reason}}}
		if name == "default/web" {
			service.Twin = in.Twins[0].Name
		}
		in.Fleet.Tenants[0].Services.Items = []status.Service{service}
	}
}

// endpoint adds a slice with an endpoint of VM b. It is ready unless a hold is given.
func endpoint(family discoveryv1.AddressType, address, host string, hold names.Reason) func(*inventory) {
	return func(in *inventory) {
		slice := in.Slices[0].DeepCopy()
		e := &slice.Endpoints[0]
		slice.AddressType, e.Addresses, e.NodeName, e.TargetRef.Name = family, list{address}, &host, "b"
		if hold != "" {
			e.Conditions = discoveryv1.EndpointConditions{Ready: new(false), Serving: new(false)}
			slice.Annotations = map[string]string{names.HeldAnnotation: "b=" + string(hold)}
		}
		in.Slices = append(in.Slices, *slice)
	}
}

func departed(reason names.Reason) func(*inventory) {
	return func(in *inventory) {
		in.Fleet.Tenants[0] = fleetstatus.Tenant{ID: "infra/shop", State: status.Departed, Reason: reason}
	}
}

func noSlices(in *inventory)  { in.Slices = nil }
func noAddress(in *inventory) { in.Twins[0].Status = corev1.ServiceStatus{} }
func unmarked(in *inventory)  { delete(in.Twins[0].Labels, names.InstanceLabel) }

func TestList(t *testing.T) {
	const web, dark = "default/web 1 [host-a]", "default/web 0 [] NoEndpoints"
	problems, onHostA := filter{Problems: true}, filter{Host: "host-a"}
	for _, test := range []struct {
		name   string
		edits  edits
		filter filter
		want   list
		unseen int
	}{
		{name: "all", want: list{web}},
		{name: "no problem", filter: problems},
		{name: "another namespace", filter: filter{Tenant: tenant.ID{Namespace: "inf"}}},
		{name: "its tenant", filter: filter{Tenant: tenant.ID{Namespace: "infra", Name: "shop"}}, want: list{web}},
		{name: "another tenant", filter: filter{Tenant: tenant.ID{Namespace: "infra", Name: "sho"}}},
		{name: "another host", filter: filter{Host: "host-b"}},
		{name: "its only host", filter: onHostA, want: list{web + " only"}},
		{
			name: "one of two hosts", edits: edits{endpoint("IPv4", "10.0.0.2", "host-b", "")},
			filter: onHostA, want: list{"default/web 2 [host-a host-b]"},
		},
		{
			name:   "a held VM is shown, and is no way out",
			edits:  edits{endpoint("IPv4", "10.0.0.2", "host-b", names.VMSilent)},
			filter: onHostA, want: list{web + " only b=VMSilent"},
		},
		{
			name: "a hold in two families is shown once", want: list{web + " b=VMMigrating"},
			edits: edits{
				endpoint("IPv4", "10.0.0.2", "host-b", names.VMMigrating),
				endpoint("IPv6", "fd00::2", "host-b", names.VMMigrating),
			},
		},
		{
			name: "a VM counts once in two families", edits: edits{endpoint("IPv6", "fd00::1", "host-a", "")},
			want: list{web},
		},
		{name: "and in two slices", edits: edits{endpoint("IPv4", "10.0.0.1", "host-a", "")}, want: list{web}},
		{name: "no endpoint", edits: edits{noSlices}, filter: problems, want: list{dark}},
		{name: "a deleted cluster's is no problem", edits: edits{noSlices, departed(names.InGrace)}, filter: problems},
		{
			name: "nor while it is being deleted", filter: problems,
			edits: edits{
				noSlices, published("default/api", names.NoNodePorts),
				func(in *inventory) { in.Fleet.Tenants[0].Deleting = true },
			},
		},
		{
			name:   "but it is if the cluster may still exist",
			edits:  edits{noSlices, departed(names.DepartureNotProven)},
			filter: problems, want: list{dark}, unseen: 1,
		},
		{name: "no address", edits: edits{noAddress}, want: list{web + " AddressPending"}},
		{
			name: "the controller knows why", edits: edits{noAddress, published("default/web", names.AllocationFailed)},
			want: list{web + " AllocationFailed"},
		},
		{
			name: "a refused Service is no twin", edits: edits{published("default/api", names.NoNodePorts)},
			want: list{web},
		},
		{
			name: "but a problem", edits: edits{published("default/api", names.NoNodePorts)},
			filter: problems, want: list{"default/api 0 [] NoNodePorts"},
		},
		{
			name:  "another installation's",
			edits: edits{func(in *inventory) { in.Twins[0].Labels[names.InstanceLabel] = "other" }},
		},
		{name: "not yet taken over", edits: edits{unmarked}, want: list{web}},
		{name: "nor ever to be", edits: edits{unmarked, func(in *inventory) { in.Twins[0].Namespace = "elsewhere" }}},
		{
			name: "a report that is cut short", want: list{web}, unseen: 1,
			edits: edits{func(in *inventory) { in.Fleet.Tenants[0].Services.Omitted = 3 }},
		},
		{
			name: "a report that has no Services", want: list{web}, unseen: 1,
			edits: edits{func(in *inventory) { in.Fleet.Tenants[0].Services = nil }},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := testworld.New()
			in := inventory{
				Instance:  w.Instance,
				InfraIDOf: func(id tenant.ID) tenant.ID { return id },
				Twins:     []*corev1.Service{w.Twin},
				Slices:    []discoveryv1.EndpointSlice{*w.Written[0]},
				Fleet: &fleetstatus.Fleet{
					Shards:  []fleetstatus.Shard{{}},
					Tenants: []fleetstatus.Tenant{{ID: w.ID.String(), Services: &status.Services{}}},
				},
			}
			for _, edit := range test.edits {
				edit(&in)
			}
			listed := in.List(test.filter)
			var got list
			for _, s := range listed.Services {
				got = append(got, inWords(s))
			}
			testworld.Check(t, "Services", got, test.want)
			if len(listed.Unseen) != test.unseen {
				t.Errorf("unseen is %q", listed.Unseen)
			}
		})
	}
}

func inWords(s servicelist.Summary) string {
	words := append(list{s.Service, fmt.Sprint(s.ReadyVMs), fmt.Sprint(s.Hosts)}, testworld.Reasons(s.Problems)...)
	if s.OnlyHost {
		words = append(words, "only")
	}
	for _, hold := range s.Held {
		words = append(words, hold.VM+"="+string(hold.Reason))
	}
	return strings.Join(words, " ")
}

func TestHasTwins(t *testing.T) {
	for marks, want := range map[string]bool{
		"": false, "other": false, "other kccm": false, "kccm": true, "other kvfleet": true,
	} {
		in := inventory{Instance: "kvfleet"}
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
