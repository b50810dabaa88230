package fleet

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvfleet/kvfleet/internal/tenantspec"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/pkg/provider"
)

func TestState(t *testing.T) {
	conn, failure := &remote.Connection{}, errors.New("failure")
	for _, test := range []struct {
		name    string
		spec    tenantspec.Spec
		link    provider.Status
		standby names.Reason
		state   status.State
		reason  names.Reason
	}{
		{name: "new", state: status.Connecting},
		{name: "connected", link: provider.Status{Connection: conn}, state: status.Engaged},
		{
			name:   "no Secret yet",
			link:   provider.Status{KubeconfigError: failure},
			state:  status.Connecting,
			reason: names.KubeconfigMissing,
		},
		{
			name:   "a bad kubeconfig",
			link:   provider.Status{KubeconfigError: provider.ErrKubeconfigRefused},
			state:  status.Refused,
			reason: names.KubeconfigRefused,
		},
		{
			name:   "a bad replacement",
			link:   provider.Status{Connection: conn, KubeconfigError: provider.ErrKubeconfigRefused},
			state:  status.Engaged,
			reason: names.KubeconfigRefused,
		},
		{
			name:   "down",
			link:   provider.Status{ConnectError: failure},
			state:  status.Unreachable,
			reason: names.ConnectionFailed,
		},
		{
			name:   "an expired credential",
			link:   provider.Status{ConnectError: apierrors.NewUnauthorized("")},
			state:  status.Unreachable,
			reason: names.Unauthorized,
		},
		{
			name:   "over a limit",
			link:   provider.Status{ConnectError: fmt.Errorf("list: %w", remote.ErrLimit)},
			state:  status.Refused,
			reason: names.LimitExceeded,
		},
		{
			name:    "handed back",
			spec:    tenantspec.Spec{Takeover: names.HandBack},
			standby: names.KCCMRunning,
			state:   status.HandedBack,
		},
		{
			name:    "standing by",
			link:    provider.Status{Connection: conn},
			standby: names.KCCMRunning,
			state:   status.Standby,
			reason:  names.KCCMRunning,
		},
		{name: "invalid", spec: tenantspec.Spec{Invalid: "why"}, state: status.Refused, reason: names.InvalidTenant},
	} {
		state, why := stateOf(&test.spec, test.link, desired.Cause{Reason: test.standby})
		if state != test.state || why.Reason != test.reason {
			t.Errorf("%s: got %s %s, want %s %s", test.name, state, why.Reason, test.state, test.reason)
		}
	}
}

func TestStandby(t *testing.T) {
	stopped, running := &remote.Lease{}, &remote.Lease{Expiry: time.Now().Add(time.Hour)}
	for _, test := range []struct {
		name, takeover string
		lease          *remote.Lease
		adopted        bool
		want           names.Reason
	}{
		{name: "it never had one"},
		{name: "no consent", lease: stopped, want: names.NotOptedIn},
		{name: "consent, but it runs", takeover: names.OptIn, lease: running, want: names.KCCMRunning},
		{name: "consent, and it has stopped", takeover: names.OptIn, lease: stopped},
		{name: "one is started by mistake", lease: running, adopted: true, want: names.KCCMReturned},
		{name: "and is stopped again", lease: stopped, adopted: true},
		{name: "the operator has said no", takeover: "false", lease: stopped, adopted: true, want: names.NotOptedIn},
	} {
		spec := &tenantspec.Spec{Takeover: test.takeover, Policy: &policy.Policy{}}
		if got := tenantspec.Standby(spec, test.lease, test.adopted); got.Reason != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got.Reason, test.want)
		}
	}
}

func TestConnectedForStandsStillBetweenEngagements(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tenant Tenant
		for range 3 {
			ctx, disengage := context.WithCancel(t.Context())
			tenant.engage(ctx, nil)
			time.Sleep(time.Second)
			disengage()
			time.Sleep(time.Hour)
		}
		if got := tenant.ConnectedFor(); got != 3*time.Second {
			t.Errorf("got %v, want 3s", got)
		}
	})
}
