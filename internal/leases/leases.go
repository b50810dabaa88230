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
)

// Annotations on a membership Lease.
const (
	// leavingAnnotation is "true" once the replica is shutting down.
	leavingAnnotation = names.Prefix + "leaving"
	// preloadedAnnotation lists the shards that the replica is ready to take, such as "0,3".
	preloadedAnnotation = names.Prefix + "preloaded"
)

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
		names.InstanceLabel: l.Instance,
		RoleLabel:           string(role),
		CountLabel:          strconv.Itoa(l.Count),
		IndexLabel:          strconv.Itoa(index),
	}
}

// Lease is the content of one of kvfleet's Leases.
type Lease struct {
	Role         Role
	Count, Index int
	// Holder is empty for a Lease that was released.
	Holder           string
	Created, Renewed time.Time
	// Leaving and Preloaded are those of HandoverAnnotations.
	Leaving   bool
	Preloaded []int
}

// Read returns the content of a Lease. Whatever is missing or malformed reads as zero.
func Read(lease *coordinationv1.Lease) Lease {
	read := Lease{
		Role:    Role(lease.Labels[RoleLabel]),
		Holder:  ptr.Deref(lease.Spec.HolderIdentity, ""),
		Created: lease.CreationTimestamp.Time,
		Leaving: lease.Annotations[leavingAnnotation] == "true",
	}
	read.Count, _ = strconv.Atoi(lease.Labels[CountLabel])
	read.Index, _ = strconv.Atoi(lease.Labels[IndexLabel])
	if lease.Spec.RenewTime != nil {
		read.Renewed = lease.Spec.RenewTime.Time
	}
	for field := range strings.SplitSeq(lease.Annotations[preloadedAnnotation], ",") {
		if shard, err := strconv.Atoi(field); err == nil {
			read.Preloaded = append(read.Preloaded, shard)
		}
	}
	return read
}

// HandoverAnnotations returns the annotations by which a membership Lease says that its replica is
// shutting down, and which shards it is ready to take.
func HandoverAnnotations(leaving bool, preloaded []int) map[string]string {
	annotations := map[string]string{}
	if leaving {
		annotations[leavingAnnotation] = "true"
	}
	var shards []string
	for _, shard := range preloaded {
		shards = append(shards, strconv.Itoa(shard))
	}
	if len(shards) > 0 {
		annotations[preloadedAnnotation] = strings.Join(shards, ",")
	}
	return annotations
}

// IsShardOf reports whether this is the Lease of one of count shards.
func (l Lease) IsShardOf(count int) bool {
	return l.Role == Ownership && l.Count == count && l.Index >= 0 && l.Index < count
}

// Replica returns the --replica-id of the holder, without the suffix that tells its processes apart.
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
