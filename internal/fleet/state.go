package fleet

import (
	"errors"
	"strings"
	"time"
	"unicode"

	"github.com/kvfleet/kvfleet/internal/tenantspec"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/pkg/provider"
)

// Admit implements provider.Connector. It works out the tenant's state, and engages it only in the
// state Engaged.
func (t *Tenant) Admit(link provider.Status) (engage bool, recheck time.Time) {
	spec := t.Spec()
	if conn, connected := link.Connection.(*remote.Connection); connected {
		conn.SetPolicy(spec.Policy)
	}
	standby, recheck := t.standby(spec, link)
	state, why := stateOf(spec, link, standby)
	t.setState(link.Connection != nil, state, why)
	return state == status.Engaged, recheck
}

func stateOf(spec *tenantspec.Spec, link provider.Status, standby desired.Cause) (status.State, desired.Cause) {
	var badSecret desired.Cause
	if errors.Is(link.KubeconfigError, provider.ErrKubeconfigRefused) {
		badSecret = desired.Causef(names.KubeconfigRefused, "%v", link.KubeconfigError)
	} else if link.KubeconfigError != nil {
		badSecret = desired.Causef(names.KubeconfigMissing, "%v", link.KubeconfigError)
	}
	switch connected := link.Connection != nil; {
	case spec.Invalid != "":
		return status.Refused, desired.Causef(names.InvalidTenant, "%s", spec.Invalid)
	case spec.Takeover == names.HandBack:
		return status.HandedBack, desired.Cause{}
	case standby.Exists():
		return status.Standby, standby
	case connected && badSecret.Exists():
		return status.Engaged, desired.Causef(badSecret.Reason, "%s; the earlier kubeconfig stays in use", badSecret.Message)
	case connected && link.ConnectError != nil:
		return status.Engaged, desired.Causef(names.ConnectionFailed, "the new kubeconfig does not work, so the earlier one stays in use: %v", link.ConnectError)
	case connected:
		return status.Engaged, desired.Cause{}
	case badSecret.Reason == names.KubeconfigRefused:
		return status.Refused, badSecret
	case link.ConnectError == nil:
		return status.Connecting, badSecret
	default:
		return classify(link.ConnectError)
	}
}

func classify(err error) (status.State, desired.Cause) {
	state, reason := status.Unreachable, names.ConnectionFailed
	switch {
	case errors.Is(err, remote.ErrLimit):
		state, reason = status.Refused, names.LimitExceeded
	case errors.Is(err, remote.ErrAddressRefused):
		state, reason = status.Refused, names.KubeconfigRefused
	case errors.Is(err, remote.ErrLeaseUnreadable):
		state, reason = status.Standby, names.LeaseUnreadable
	case apierrors.IsUnauthorized(err), apierrors.IsForbidden(err):
		reason = names.Unauthorized
	}
	return state, desired.Causef(reason, "%v", err)
}

// setState logs a change of state or reason once.
func (t *Tenant) setState(connected bool, state status.State, why desired.Cause) {
	row := *t.row.Load()
	if connected != row.Connected {
		if row.Connected, row.LastSync = connected, (time.Time{}); !connected {
			row.LastSync = time.Now().Truncate(time.Second)
		}
	}
	changed := state != row.State || why.Reason != row.Reason
	if changed || withoutDigits(why.Message) != withoutDigits(row.Message) {
		changed = changed || why.Reason == names.KubeconfigRefused // a new message means that someone wrote another bad Secret
		row.State, row.Reason, row.Message = state, why.Reason, why.Message
	}
	if changed && t.ctx.Err() == nil {
		log := logr.FromContextOrDiscard(t.ctx).WithValues("tenant", row.ID, "state", state)
		if why.Exists() {
			log = log.WithValues("reason", why.Reason, "message", why.Message)
		}
		log.Info("Tenant changed state")
	}
	t.row.Store(&row)
}

// withoutDigits makes two messages equal that differ only in a port or a stream's number.
func withoutDigits(message string) string {
	return strings.Join(strings.FieldsFunc(message, unicode.IsDigit), "")
}
