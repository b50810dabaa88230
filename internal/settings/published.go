package settings

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/leases"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

// LeaseKey is the key of a label and of an annotation on the Lease. The label's value is the instance, and
// the annotation holds a Published as gzipped JSON in base64.
//
// The Lease does not have the labels of a shard's Lease. Replicas list those every few seconds, and this
// one is large.
const LeaseKey = names.Prefix + "settings"

const maxProblems = 100

// LeaseName returns the name of the Lease that holds an installation's settings.
func LeaseName(instance string) string { return instance + "-settings" }

// Flags are those of `kvfleet run` that the commands need, besides the ones in policy.Settings.
type Flags struct {
	Controllers     []string `json:"controllers"`
	Namespaces      []string `json:"namespaces,omitempty"`
	ClusterSelector string   `json:"clusterSelector,omitempty"`
}

// Published is the settings in force. Its JSON is stored, so fields may be added but not changed.
type Published struct {
	Settings *policy.Settings `json:"settings"`
	Flags    Flags            `json:"flags"`
	Problems []Problem        `json:"problems,omitempty"`
	// Missing names the parts that did not fit.
	Missing []Part `json:"missing,omitempty"`

	// Renewed is when a replica last wrote the Lease.
	Renewed time.Time `json:"-"`
}

// Part is a part of the settings that is left out if they do not fit in the Lease.
type Part string

// The parts, in the order in which they are left out. Those that --config can supply go first.
const (
	FurtherProblems Part = "the problems past the first 100"
	FileOverrides   Part = "the config file's overrides"
	FileDefaults    Part = "the config file's defaults"
	TenantPolicies  Part = "the TenantPolicies"
	OtherSettings   Part = "all other settings"
)

// encode leaves out parts until the rest fits.
func (p Published) encode() (string, error) {
	s := *p.Settings // a copy, from which parts are removed
	p.Settings = &s
	if len(p.Problems) > maxProblems {
		p.Problems, p.Missing = p.Problems[:maxProblems], []Part{FurtherProblems}
	}
	for {
		packed, err := leases.Pack(p)
		switch {
		case err != nil || len(packed) <= leases.MaxPacked:
			return packed, err
		case len(s.File.Overrides) > 0:
			s.File.Overrides, p.Missing = nil, append(p.Missing, FileOverrides)
		case !isEmpty(s.File.Defaults):
			s.File.Defaults, p.Missing = v1alpha1.Policy{}, append(p.Missing, FileDefaults)
		case len(s.Objects) > 0:
			s.Objects, p.Missing = nil, append(p.Missing, TenantPolicies)
		case !isEmpty(s):
			s, p.Missing = policy.Settings{}, append(p.Missing, OtherSettings)
		default:
			return "", errors.New("the flags and problems alone do not fit in a Lease")
		}
	}
}

func isEmpty[T any](value T) bool { return reflect.ValueOf(value).IsZero() }

// ErrDamaged says that the Lease is there and cannot be decoded.
var ErrDamaged = errors.New("the published settings are damaged")

// Read returns an installation's published settings, or nil if it has none.
func Read(ctx context.Context, c client.Reader, namespace, instance string) (*Published, error) {
	// This is a list and not a get, since the role for the commands only allows listing Leases.
	var list coordinationv1.LeaseList
	byName := client.MatchingFields{"metadata.name": LeaseName(instance)}
	if err := c.List(ctx, &list, client.InNamespace(namespace), byName); err != nil {
		return nil, fmt.Errorf("read the Lease %s: %w", LeaseName(instance), err)
	}
	if len(list.Items) == 0 {
		return nil, nil
	}
	return decode(&list.Items[0])
}

func decode(lease *coordinationv1.Lease) (*Published, error) {
	p := &Published{Renewed: leases.Read(lease).Renewed}
	err := leases.Unpack(lease.Annotations[LeaseKey], p)
	if err == nil && p.Settings == nil {
		err = errors.New("it holds no settings")
	}
	if err != nil {
		return nil, fmt.Errorf("%w: Lease %s: %w", ErrDamaged, lease.Name, err)
	}
	return p, nil
}

// Stale reports whether no replica has published the settings for several heartbeats.
func (p *Published) Stale(now time.Time) bool { return now.Sub(p.Renewed) > 3*heartbeat }
