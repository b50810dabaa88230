package model

import (
	"net/netip"
	"time"
)

// ProxyHealthPort is where kube-proxy reports on itself.
const ProxyHealthPort = 10256

// Probe is one health check of a guest.
type Probe struct {
	Target netip.AddrPort
	Kind   ProbeKind
}

// ProbeKind says how closely a guest is watched.
type ProbeKind uint8

const (
	// KeepAlive leaves one connection idle, and notices when the guest's kernel stops answering on it.
	KeepAlive ProbeKind = iota
	// Proxied sends a request each second, because a program in the launcher accepts connections for the guest.
	Proxied
	// Startup sends several requests a second, to a guest that waits to become ready.
	Startup
	// Open asks each second until the port accepts a connection, and then ends.
	Open
)

// WatchesLiveness reports whether a probe of this kind is the one that each endpoint's VM has.
func (k ProbeKind) WatchesLiveness() bool { return k == KeepAlive || k == Proxied }

// Answer is how a guest answered a probe. A greater one says more for its health.
type Answer uint8

const (
	// Pending is the answer until the first attempt has ended.
	Pending Answer = iota
	// NoAnswer is that of a guest that is out of reach, or has been silent for about three seconds.
	NoAnswer
	// Refused shows that the guest's kernel runs.
	Refused
	// Connected is any answer on an open connection other than the two below.
	Connected
	// Unavailable is the HTTP status 503.
	Unavailable
	// OK is the HTTP status 200.
	OK
)

// ProbeResult is what is known of one probe.
type ProbeResult struct {
	Answer Answer
	// Since is when the guest began to answer in this way, or was found to be silent.
	Since time.Time
	// LastAnswered is the time of the latest answer to a request or to a new connection.
	LastAnswered time.Time
	// Usual is how the guest answers when it is well. It is Pending if the guest has never answered.
	Usual Answer
}

// AnswerSettlesAfter is how long a guest must give a lesser answer than before until that counts as its usual one.
// A guest that has had kube-proxy removed refuses connections for good.
const AnswerSettlesAfter = 2 * time.Minute

// Answers reports whether the guest is known to be alive.
func (r ProbeResult) Answers() bool { return r.Answer > NoAnswer }

// Silent reports whether the guest has answered before, and no longer does.
func (r ProbeResult) Silent() bool { return r.Answer == NoAnswer && r.Usual != Pending }
