package commands

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func (f fleet) addressOf(service *lab.Service) string {
	f.T.Helper()
	f.Eventually(service.HasCondition("kvfleet.io/Ready", "Served"), service.HasAddress)
	twin, err := service.Twin()
	f.Must(err)
	return lab.Addresses(twin)[0]
}

// addresses runs a subcommand, whose name must come before the flags.
func (f fleet) addresses(code int, args ...string) {
	f.T.Helper()
	result := f.Exec(
		slices.Concat(
			[]string{"addresses"},
			args,
			[]string{"--kubeconfig=" + f.Lab.Infra.Kubeconfig, "--instance=" + f.Instance},
		)...)
	f.Must(lab.Equal("exit code of "+result.Stdout+result.Stderr, result.ExitCode, code))
}

func TestAddressesAreReservedAndReleasedButNeverWhileServed(t *testing.T) {
	const address = "192.0.2.77"
	f := newFleet(t)
	tenant := f.NewTenant(1)
	replica := f.Run()
	f.addresses(1, "reserve", f.Namespace+"/mistyped", tenant.Home+"/web")
	for range 2 {
		f.addresses(0, "reserve", tenant.ID(), tenant.Home+"/web", "--address="+address)
	}
	f.expect("addresses", 0, address+" "+tenant.ID(), "0 served, 0 parked, 1 reserved")
	f.expect("explain "+address, 2, "the address is reserved")

	web := tenant.NewService("web").RunOn(tenant.VMs...)
	f.Eventually(web.HasEvent("AddressReturned", address))
	f.addresses(1, "release", address)
	f.addresses(0, "reserve", address) // it is reserved already
	f.Eventually(f.says("explain "+nameOf(web), 0, address))

	web.Delete()
	f.Eventually(web.Gone)
	listed := decode[struct {
		Addresses []struct {
			State          string
			LostOnRollback bool
		}
	}](f, "addresses -o json")
	f.Must(
		lab.Equal(
			"listed",
			len(listed.Addresses) == 1 && listed.Addresses[0].State == "reserved" && listed.Addresses[0].LostOnRollback,
			true,
		),
	)
	f.addresses(0, "release", address)
	f.expect("addresses", 0, "0 served, 0 parked, 0 reserved")
	f.Eventually(replica.Logged("Address released", address))
}

func TestHandbackNamesTheAddressesThatItWouldLose(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(1)
	web, api := tenant.NewService("web"), tenant.NewService("api")
	f.Run(f.Config("defaults: {services: {retainFor: 1h}}\n"))
	inherited, parked := f.addressOf(web), f.addressOf(api)
	web.Delete()
	api.Delete()
	f.Eventually(web.Gone, api.Gone)
	f.Eventually(tenant.NewService("web").RunOn(tenant.VMs...).HasEvent("AddressReturned", inherited))
	f.Eventually(f.says("plan "+tenant.ID(), 0))

	f.expect("handback "+tenant.ID(), 2, "Nothing is handed back", inherited)
	f.expect("addresses", 0, "1 served, 1 parked, 0 reserved")
	f.expect("handback --lose-addresses "+tenant.ID(), 0, "is handed back", inherited, parked)
	f.Must(lab.All(api.NoTwin, web.TwinHas(func(*corev1.Service) error { return nil }))())
}
