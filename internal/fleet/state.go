package fleet

import (
	"errors"
	"strings"
	"time"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/remote"
	"github.com/kvfleet/kvfleet/internal/status"
	"github.com/kvfleet/kvfleet/internal/tenantspec"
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
	connected := link.Connection != nil
	switch {
	case spec.Invalid != "":
		return status.Refused, desired.Causef(names.InvalidTenant, "%s", spec.Invalid)
	case spec.Takeover == names.HandBack:
		return status.HandedBack, desired.Cause{}
	case standby.Exists():
		return status.Standby, standby
	case connected && badSecret.Exists():
		return status.Engaged, desired.Causef(badSecret.Reason,
			"%s; the earlier kubeconfig stays in use", badSecret.Message)
	case connected && link.ConnectError != nil:
		return status.Engaged, desired.Causef(names.ConnectionFailed,
			"the new kubeconfig does not work, so the earlier one stays in use: %v", link.ConnectError)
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

// setState stores the tenant's state, and logs it if the state or its reason has changed.
func (t *Tenant) setState(connected bool, state status.State, why desired.Cause) {
	s := *t.state.Load()
	if connected != s.Connected {
		s.Connected, s.LastSync = connected, time.Time{}
		if !connected {
			s.LastSync = time.Now().Truncate(time.Second)
		}
	}
	newReason := state != s.State || why.Reason != s.Reason
	newMessage := withoutDigits(why.Message) != withoutDigits(s.Message)
	if newReason || newMessage {
		s.State, s.Reason, s.Message = state, why.Reason, why.Message
	}
	anotherBadSecret := newMessage && why.Reason == names.KubeconfigRefused
	worthLogging := newReason || anotherBadSecret
	if worthLogging && !t.ended() {
		log := t.Logger().WithValues("state", state)
		if why.Exists() {
			log = log.WithValues("reason", why.Reason, "message", why.Message)
		}
		log.Info("Tenant changed state")
	}
	t.state.Store(&s)
}

// withoutDigits makes two messages equal that differ only in a port or a stream's number.
func withoutDigits(message string) string {
	return strings.Join(strings.FieldsFunc(message, unicode.IsDigit), "")
}
