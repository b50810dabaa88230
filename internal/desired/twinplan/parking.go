package twinplan

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"maps"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

var parkingAnnotations = []string{names.ParkedAtAnnotation, names.ParkedUntilAnnotation, names.MaxRetainedAnnotation, names.OffboardedAnnotation}

// Ending is what becomes of a twin that has no Service.
type Ending struct {
	Twin *corev1.Service
	// Parked is the twin as it is to be written, or nil if it is released.
	Parked *corev1.Service
	// Why ends the sentence "The address is parked, since" or "is released, since". It is empty for
	// a twin that is parked already, and only has its shape put back.
	Why string
}

// End parks or releases a twin whose Service has ended or no longer wants it. last is that Service if it
// is still there, since its annotations may be newer than the twin's copy.
func End(t desired.Tenant, twin *corev1.Service, last *model.Service, now time.Time) Ending {
	ending, known := Ending{Twin: twin, Why: "its Service has ended"}, marked(t, twin)
	if t.Redundant(twin) {
		if ending.Why = "its Service has another twin"; !desired.Inherited(twin) {
			return ending
		}
	} else if desired.BelongsTo(twin, last) {
		if storeRetention(known.Annotations, last.Retention); last.Balancer != nil && twin.Labels[names.InstanceLabel] == "" {
			desired.SetOrDelete(known.Annotations, names.ClassAnnotation, last.Balancer.Class)
		}
	}
	ending.Parked = park(t, known, now, rulesOf(t, known).RetainFor)
	return ending
}

// Offboard parks or releases a twin of a tenant that is gone. One that is parked already keeps its time,
// if that is up sooner: only a reservation outlives its tenant for longer.
func Offboard(t desired.Tenant, twin *corev1.Service, now time.Time) Ending {
	ending := Ending{Twin: twin, Why: "its tenant is gone"}
	period := rulesOf(t, twin).RetainAfterOffboarding
	if names.IsParked(twin) {
		if until, err := ParkedUntil(twin); err == nil {
			period = min(period, until.Sub(now))
		}
	}
	if ending.Parked = park(t, marked(t, twin), now, period); ending.Parked != nil && !names.IsReserved(twin) {
		ending.Parked.Annotations[names.OffboardedAnnotation] = "true"
		if names.IsParked(twin) {
			desired.SetOrDelete(ending.Parked.Annotations, names.ParkedAtAnnotation, twin.Annotations[names.ParkedAtAnnotation])
		}
	}
	return ending
}

// marked returns a copy of the twin with the mark, which one of cloud-provider-kubevirt's may lack.
func marked(t desired.Tenant, twin *corev1.Service) *corev1.Service {
	twin = twin.DeepCopy()
	if twin.Annotations == nil {
		twin.Annotations = map[string]string{}
	}
	if twin.Labels[names.InstanceLabel] == "" {
		maps.DeleteFunc(twin.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, names.Prefix) })
		if twin.Spec.LoadBalancerIP != "" { // that controller copies it from the Service
			twin.Annotations[names.AddressRequest] = digest(map[string]string{loadBalancerIPKey: twin.Spec.LoadBalancerIP})
		}
	}
	twin.Labels[names.InstanceLabel], twin.Annotations[names.TenantAnnotation] = t.Instance, t.ID.String()
	desired.SetOrDelete(twin.Annotations, names.FoundByAnnotation, cmp.Or(t.FoundBy, twin.Annotations[names.FoundByAnnotation]))
	return twin
}

// park turns a marked copy into a parked twin, or returns nil if it is not to be kept.
func park(t desired.Tenant, twin *corev1.Service, now time.Time, period time.Duration) *corev1.Service {
	limit := t.Policy.Services.MaxRetained
	switch {
	case names.IsReserved(twin):
		makeReservation(twin, twin.Annotations[names.ReservedAnnotation])
	case period <= 0 || limit == 0 || !worthKeeping(twin):
		return nil
	default:
		twin.Annotations[names.ParkedUntilAnnotation] = storedTime(now.Add(period))
		twin.Annotations[names.MaxRetainedAnnotation] = strconv.Itoa(limit)
	}
	twin.Annotations[names.ParkedAtAnnotation] = storedTime(now)
	return shutOff(twin)
}

// shutOff gives the twin the shape in which nothing leads from it, and no platform deletes it with its cluster.
func shutOff(twin *corev1.Service) *corev1.Service {
	twin.Labels[names.ParkedLabel], twin.Spec.Selector = "true", nil
	delete(twin.Labels, names.ClusterLabel)
	return twin
}

// makeReservation also moves a twin that may share its address off its ports, since it will not give way.
func makeReservation(twin *corev1.Service, name string) {
	twin.Annotations[names.ReservedAnnotation] = name
	for _, key := range []string{names.ParkedUntilAnnotation, names.MaxRetainedAnnotation, names.OffboardedAnnotation} {
		delete(twin.Annotations, key)
	}
	if len(twin.Spec.Ports) == 0 || len(model.Pick(twin.Annotations, sharingKeys)) > 0 {
		const firstDynamic, dynamic = 49152, 16384
		hash := fnv.New32a()
		hash.Write([]byte(twin.Name))
		port := firstDynamic + int32(hash.Sum32()%dynamic)
		twin.Spec.Ports = []corev1.ServicePort{{Name: "reserved", Protocol: corev1.ProtocolTCP, Port: port, TargetPort: intstr.FromInt32(port)}}
	}
}

func storedTime(at time.Time) string { return at.UTC().Format("2006-01-02T15:04:05.000Z07:00") }

func readTime(twin *corev1.Service, annotation string) (time.Time, error) {
	at, err := time.Parse(time.RFC3339, strings.TrimSpace(twin.Annotations[annotation]))
	if err != nil {
		return at, fmt.Errorf("%s is %.64q, which is no RFC 3339 time", annotation, twin.Annotations[annotation])
	}
	return at, nil
}

// ParkedUntil returns when a parked twin expires, which a reservation does not.
func ParkedUntil(twin *corev1.Service) (time.Time, error) {
	return readTime(twin, names.ParkedUntilAnnotation)
}

// Damage says which stored time of a parked twin cannot be read, if one cannot.
func Damage(twin *corev1.Service) desired.Cause {
	if names.IsReserved(twin) {
		return desired.Cause{}
	}
	if _, err := ParkedUntil(twin); err != nil {
		return desired.Causef(names.ParkingDamaged, "%v, so the address %s does not expire; correct the annotation, or run `kvfleet addresses release`", err, addressList(twin))
	}
	if _, err := readTime(twin, names.ParkedAtAnnotation); err != nil {
		return desired.Causef(names.ParkingDamaged, "%v, so the address %s is the last to give way; correct the annotation", err, addressList(twin))
	}
	return desired.Cause{}
}

// AddressState says how a twin holds its address.
type AddressState string

// A reservation is served while it has a Service.
const (
	AddressServed   AddressState = "served"
	AddressParked   AddressState = "parked"
	AddressReserved AddressState = "reserved"
)

// StateOf returns the state of a twin's addresses.
func StateOf(twin *corev1.Service) AddressState {
	switch {
	case !names.IsParked(twin):
		return AddressServed
	case names.IsReserved(twin):
		return AddressReserved
	default:
		return AddressParked
	}
}
