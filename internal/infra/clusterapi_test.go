package infra

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"

	"github.com/kvfleet/kvfleet/internal/apitest"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

func machineJSON(deleting bool, spec string) string {
	metadata := `"namespace": "team-a", "name": "machine"`
	if deleting {
		metadata += `, "deletionTimestamp": "2030-01-01T00:00:00Z"`
	}
	return fmt.Sprintf(`{"metadata": {%s}, "spec": {"clusterName": "shop", %s}}`, metadata, spec)
}

var shop = tenant.ID{Namespace: "team-a", Name: "shop"}

func TestADeletingMachineNamesItsVM(t *testing.T) {
	const (
		byProviderID = `"providerID": "kubevirt://vm"`
		byReference  = `"infrastructureRef": {"kind": "KubevirtMachine", "name": "referred"}`
		forMove      = `"metadata": {"annotations": {"clusterctl.cluster.x-k8s.io/delete-for-move": ""}, `
	)
	for _, test := range []struct{ name, machine, want string }{
		{"it stays", machineJSON(false, byProviderID), ""},
		{"by its providerID", machineJSON(true, byProviderID+", "+byReference), "vm"},
		{"by its KubevirtMachine, before it has one", machineJSON(true, byReference), "referred"},
		{"another provider's", machineJSON(true, `"infrastructureRef": {"kind": "AWSMachine", "name": "x"}`), ""},
		{"clusterctl moves it", strings.Replace(machineJSON(true, byProviderID), `"metadata": {`, forMove, 1), ""},
		{"a spec that does not decode", machineJSON(true, `"providerID": 7`), ""},
	} {
		var machine partial[machineBody]
		if err := json.Unmarshal([]byte(test.machine), &machine); err != nil {
			t.Fatal(err)
		}
		var want *DeletingMachine
		if test.want != "" {
			want = &DeletingMachine{Tenant: shop, VM: test.want}
		}
		if difference := cmp.Diff(want, readMachine(&machine)); difference != "" {
			t.Errorf("%s (-want +got):\n%s", test.name, difference)
		}
	}
}

func TestWhatIsKnownOfAMachine(t *testing.T) {
	notFound := apitest.Status(http.StatusNotFound, 0)
	serving := func(version string) apitest.Fault {
		return func(r apitest.Request) *http.Response {
			if !strings.Contains(r.URL.Path, version) {
				return notFound(r)
			}
			if r.Verb == "watch" {
				return apitest.Silence(r)
			}
			machine := machineJSON(true, `"providerID": "kubevirt://vm"`)
			return &http.Response{
				StatusCode: http.StatusOK,
				Header:     http.Header{"Content-Type": {"application/json"}},
				Body:       io.NopCloser(strings.NewReader(`{"items": [` + machine + `]}`)),
			}
		}
	}
	for _, test := range []struct {
		name            string
		server          apitest.Fault
		tenant          tenant.ID
		deleting, known bool
	}{
		{"it is being deleted", serving("v1beta2"), shop, true, true},
		{"in the older version of the API", serving("v1beta1"), shop, true, true},
		{"another tenant's VM has the name", serving("v1beta2"), tenant.ID{Name: "shop"}, false, true},
		{"Cluster API is not installed", notFound, shop, false, true},
		{"the first list has yet to come", apitest.Hang, shop, false, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			var server apitest.Server
			server.Inject(test.server)
			machines := NewMachines(server.Client(), nil)
			go func() { _ = machines.Start(t.Context()) }()
			synctest.Wait()
			deleting, known := machines.Of(test.tenant).Deleting("vm")
			if deleting != test.deleting || known != test.known {
				t.Errorf("%s: deleting: %v; known: %v", test.name, deleting, known)
			}
		})
	}
}
