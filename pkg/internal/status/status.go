// Package status tells operators how each tenant is doing: in metrics, in Events on its Cluster or
// Secret, and in one Lease for each shard, from which `kvfleet status` reads the whole fleet.
package status

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/pkg/internal/names"
)

// State is how far kvfleet is with a tenant.
type State string

// Only an Engaged tenant is fully served. In the other states its traffic stays as it is.
const (
	Engaged     State = "engaged"
	Connecting  State = "connecting"
	Unreachable State = "unreachable"
	// Refused tenants have a bad kubeconfig or are over a limit.
	Refused State = "refused"
	// Standby tenants have had cloud-provider-kubevirt, and are not yet taken over.
	Standby    State = "standby"
	Paused     State = "paused"
	HandedBack State = "handedback"
	// Departed tenants have twins left, but no Cluster or Secret.
	Departed State = "departed"
)

var states = []State{Engaged, Connecting, Unreachable, Refused, Standby, Paused, HandedBack, Departed}

// Tenant is one tenant's row. Its JSON is stored, so fields may be added but not changed.
type Tenant struct {
	// ID is "namespace/name".
	ID      string       `json:"id"`
	State   State        `json:"state"`
	Reason  names.Reason `json:"reason,omitempty"`
	Message string       `json:"message,omitempty"`
	// Connected tenants are in sync as of the report. For the others LastSync is when that ended, if
	// this replica has seen it.
	Connected bool      `json:"connected,omitempty"`
	LastSync  time.Time `json:"lastSync,omitzero"`
	Throttled bool      `json:"throttled,omitempty"`
	Served    int       `json:"served,omitempty"`
	Pending   int       `json:"pending,omitempty"`
	Refused   int       `json:"refused,omitempty"`
	// Services is nil unless the tenant is engaged, and in reports of earlier releases.
	Services *Services `json:"services,omitempty"`
	// Told is the last Event about the tenant, so that the shard's next owner does not repeat it.
	Told string `json:"told,omitempty"`

	// Object is where Events go, and Since is when this replica began to look after the tenant.
	Object           corev1.ObjectReference `json:"-"`
	Since            time.Time              `json:"-"`
	Skipped          map[names.Reason]int   `json:"-"`
	WithoutEndpoints WithoutEndpoints       `json:"-"`
}

// Annotation holds a shard's rows on its report Lease, as gzipped JSON in base64.
const Annotation = names.Prefix + "tenants"

const (
	// maxEncoded leaves room within the 256 KiB that an object's annotations may have.
	maxEncoded = 250 << 10
	maxDecoded = 64 << 20
)

func encode(rows []Tenant) (string, error) {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	if err := json.NewEncoder(zip).Encode(rows); err != nil {
		return "", err
	}
	if err := zip.Close(); err != nil {
		return "", err
	}
	return base64.StdEncoding.EncodeToString(packed.Bytes()), nil
}

// Encode makes the rows fit. It shortens the longest lists of Services first, so that no tenant crowds
// out another, and as a last resort leaves out the messages.
func Encode(rows []Tenant) (string, error) {
	rows = slices.Clone(rows)
	encoded, err := encode(rows)
	for limit := maxServices; err == nil && len(encoded) > maxWithServices && limit > 0; {
		limit /= 2
		for i := range rows {
			rows[i].Services = rows[i].Services.first(limit)
		}
		encoded, err = encode(rows)
	}
	if err != nil || len(encoded) <= maxEncoded {
		return encoded, err
	}
	for i := range rows {
		rows[i].Message = ""
	}
	return encode(rows)
}

// Decode reads the rows of a report Lease.
func Decode(lease *coordinationv1.Lease) (rows []Tenant, err error) {
	zip, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(lease.Annotations[Annotation])))
	if err == nil {
		err = json.NewDecoder(io.LimitReader(zip, maxDecoded)).Decode(&rows)
	}
	if err != nil {
		return nil, fmt.Errorf("the report in Lease %s: %w", lease.Name, err)
	}
	return rows, nil
}
