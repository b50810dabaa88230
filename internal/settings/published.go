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

// SettingsKey is the Lease's label, whose value is the instance, and its annotation, which holds a
// Published as gzipped JSON in base64. The Lease has neither the mark nor a role: replicas list the
// Leases with the mark every few seconds, and `kvfleet status` takes those with a role for a fleet's.
const SettingsKey = names.Prefix + "settings"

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
	// TenantPolicies counts those in force, even if they are missing.
	TenantPolicies int       `json:"tenantPolicies"`
	Problems       []Problem `json:"problems,omitempty"`
	// Missing names the parts that did not fit.
	Missing []Part `json:"missing,omitempty"`

	// Renewed is when a replica last wrote the Lease.
	Renewed time.Time `json:"-"`
}

// Part is something that a Published can do without.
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
	s := *p.Settings
	if p.Settings = &s; len(p.Problems) > maxProblems {
		p.Problems, p.Missing = p.Problems[:maxProblems], []Part{FurtherProblems}
	}
	for {
		switch packed, err := leases.Pack(p); {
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
	var list coordinationv1.LeaseList // whoever may run the commands may list Leases
	if err := c.List(ctx, &list, client.InNamespace(namespace), client.MatchingFields{"metadata.name": LeaseName(instance)}); err != nil {
		return nil, fmt.Errorf("read the Lease %s: %w", LeaseName(instance), err)
	}
	if len(list.Items) == 0 {
		return nil, nil
	}
	return decode(&list.Items[0])
}

func decode(lease *coordinationv1.Lease) (*Published, error) {
	p := &Published{Renewed: leases.Read(lease).Renewed}
	err := leases.Unpack(lease.Annotations[SettingsKey], p)
	if err == nil && p.Settings == nil {
		err = errors.New("it holds none")
	}
	if err != nil {
		return nil, fmt.Errorf("%w: Lease %s: %w", ErrDamaged, lease.Name, err)
	}
	return p, nil
}

// Stale reports whether no replica publishes any more, as after a rollback to a release that does not.
func (p *Published) Stale(now time.Time) bool { return now.Sub(p.Renewed) > 3*heartbeat }
