// Package leases names and reads the Leases of an installation, on which its replicas share the
// shards.
package leases

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/kvfleet/kvfleet/internal/names"
)

// Duration is how long others wait for a Lease that is not renewed.
const Duration = 15 * time.Second

// Labels on kvfleet's Leases, beside the mark.
const (
	RoleLabel  = names.Prefix + "lease"
	CountLabel = names.Prefix + "shards"
	IndexLabel = names.Prefix + "shard"
	// RevisionLabel is on a membership Lease. The first release wrote none, and ignores it.
	RevisionLabel = names.Prefix + "revision"
)

// Revision counts the changes to what kvfleet stores that an earlier release would misread. With 2 came
// twins whose name does not follow from their Service's UID.
const Revision = 2

// Role is what a Lease is for.
type Role string

// The roles.
const (
	Ownership  Role = "shard"
	Membership Role = "replica"
	// Report Leases were written by earlier releases. They are deleted.
	Report Role = "report"
)

// Layout is the shards of one installation.
type Layout struct {
	Instance string
	Count    int
}

// Of returns the shard of a namespace. Replicas of different releases must agree on it.
func (l Layout) Of(namespace string) int {
	sum := sha256.Sum256([]byte(namespace))
	return int(binary.BigEndian.Uint32(sum[:])) % l.Count
}

// Name returns the name of a shard's Lease. Layouts of different counts share none.
func (l Layout) Name(role Role, index int) string {
	return fmt.Sprintf("%s-%s-%d-of-%d", l.Instance, role, index, l.Count)
}

// Labels returns the labels of a shard's Lease.
func (l Layout) Labels(role Role, index int) map[string]string {
	return map[string]string{
		names.InstanceLabel: l.Instance, RoleLabel: string(role), CountLabel: strconv.Itoa(l.Count), IndexLabel: strconv.Itoa(index),
	}
}

// Lease is what one of kvfleet's Leases says.
type Lease struct {
	Role         Role
	Count, Index int
	Revision     int
	// Holder is empty for a Lease that was released.
	Holder           string
	Created, Renewed time.Time
}

// Read reads labels that are missing as zero.
func Read(lease *coordinationv1.Lease) Lease {
	read := Lease{Role: Role(lease.Labels[RoleLabel]), Holder: ptr.Deref(lease.Spec.HolderIdentity, ""), Created: lease.CreationTimestamp.Time}
	read.Count, _ = strconv.Atoi(lease.Labels[CountLabel])
	read.Index, _ = strconv.Atoi(lease.Labels[IndexLabel])
	read.Revision, _ = strconv.Atoi(lease.Labels[RevisionLabel])
	if lease.Spec.RenewTime != nil {
		read.Renewed = lease.Spec.RenewTime.Time
	}
	return read
}

// Replica returns the --replica-id of the holder, without what tells its processes apart.
func (l Lease) Replica() string { return l.Holder[:max(0, strings.LastIndex(l.Holder, "_"))] }

const (
	// MaxPacked leaves room within the 256 KiB that an object's annotations may have.
	MaxPacked   = 250 << 10
	maxUnpacked = 64 << 20
)

// Pack returns a value as gzipped JSON in base64, for an annotation.
func Pack(value any) (string, error) {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(zip).Encode(value), zip.Close())
	return base64.StdEncoding.EncodeToString(packed.Bytes()), err
}

// Unpack reads what Pack returned.
func Unpack(packed string, into any) error {
	zip, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(packed)))
	if err != nil {
		return err
	}
	return json.NewDecoder(io.LimitReader(zip, maxUnpacked)).Decode(into)
}
