package app

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"k8s.io/client-go/rest"

	"github.com/kvfleet/kvfleet/internal/apitest"
)

func TestPreflightNamesTheMistake(t *testing.T) {
	forbidden := apitest.Status(http.StatusForbidden, 0)
	for _, test := range []struct {
		name              string
		infra, management apitest.Fault
		dryRun            bool
		// want starts the error. It is empty if there is none.
		want string
	}{
		{name: "all is well"},
		{
			name:  "no KubeVirt",
			infra: apitest.Status(http.StatusNotFound, 0).On("list", "virtualmachines"),
			want:  "the infra cluster at infra does not serve VirtualMachine.kubevirt.io: is KubeVirt installed?",
		},
		{
			name:  "a bad credential",
			infra: apitest.Status(http.StatusUnauthorized, 0),
			want:  "cannot read the infra cluster at infra: ",
		},
		{name: "a server that hangs", infra: apitest.Hang, want: "cannot read the infra cluster at infra: "},
		{name: "no Secrets", infra: forbidden.On("list", "secrets"), want: "cannot read the infra cluster at infra: "},
		{name: "no Secrets elsewhere", management: forbidden, want: "cannot read the management cluster at other: "},
		{name: "no Leases", infra: forbidden.On("list", "leases"), want: "--lease-namespace system: "},
		{name: "a dry run needs no Leases", infra: forbidden.On("list", "leases"), dryRun: true},
		{name: "a passing fault", infra: apitest.Status(http.StatusInternalServerError, 0).Once()},
		{name: "a busy server", infra: apitest.Status(http.StatusTooManyRequests, 0)},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o := Options{Infra: &rest.Config{Host: "infra"}, LeaseNamespace: "system", DryRun: test.dryRun}
				infra := &apitest.Server{}
				infra.Inject(test.infra)
				management := infra
				if test.management != nil {
					o.Management, management = &rest.Config{Host: "other"}, &apitest.Server{}
					management.Inject(test.management)
				}
				err := preflight(t.Context(), o, infra.Client(), management.Client())
				if (err == nil) != (test.want == "") || !strings.HasPrefix(fmt.Sprint(err), test.want) {
					t.Errorf("got the error %v, want %q", err, test.want)
				}
			})
		})
	}
}

func TestPreflightNeedsOnlyTheRightsOfAWatchedNamespace(t *testing.T) {
	var server apitest.Server
	server.Inject(apitest.Status(http.StatusForbidden, 0).When(func(r apitest.Request) bool {
		if r.Resource == "leases" {
			return r.Namespace != "system"
		}
		return r.Namespace != "team-a"
	}))
	o := Options{Infra: &rest.Config{}, Namespaces: []string{"team-a"}, LeaseNamespace: "system"}
	if err := preflight(t.Context(), o, server.Client(), server.Client()); err != nil {
		t.Error(err)
	}
}
