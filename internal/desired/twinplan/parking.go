package twinplan

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
)

// expiryAnnotations are on a parked twin unless it is a reservation.
var expiryAnnotations = []string{names.ParkedUntilAnnotation, names.MaxRetainedAnnotation, names.OffboardedAnnotation}

// Ending parks or releases one twin.
type Ending struct {
	// Twin is the twin as it was read.
	Twin *corev1.Service
	// Parked is the twin as it must be written, or nil if it must be released.
	Parked *corev1.Service
	// Why completes the sentence "The address is parked, since" or "The address is released, since". It may be
	// shown to the tenant. It is empty for an update from Repair.
	Why string
	// Early is true for the release of a parked twin whose time is not up.
	Early bool
}

// End parks or releases a twin whose Service has ended or no longer wants it. service is that Service if it
// still exists, and otherwise nil. Its annotations may be newer than their copies on the twin.
func End(t desired.Tenant, twin *corev1.Service, service *model.Service, now time.Time) Ending {
	ending, marked := Ending{Twin: twin, Why: "its Service has ended"}, markedCopy(t, twin)
	switch {
	case t.Redundant(twin):
		ending.Why = "its Service has another twin"
		if !desired.Inherited(twin) {
			return ending
		}
	case desired.BelongsTo(twin, service):
		storeRetention(marked.Annotations, service.Retention)
		if service.Balancer != nil && twin.Labels[names.InstanceLabel] == "" {
			desired.SetOrDelete(marked.Annotations, names.ClassAnnotation, service.Balancer.Class)
		}
	}
	ending.Parked = park(t, marked, now, rulesFor(t, marked).RetainFor)
	return ending
}

// Offboard parks or releases a twin of a tenant that is gone. A twin that is already parked keeps its time if
// that is up sooner.
func Offboard(t desired.Tenant, twin *corev1.Service, now time.Time) Ending {
	period := rulesFor(t, twin).RetainAfterOffboarding
	if until, err := ParkedUntil(twin); err == nil && names.IsParked(twin) {
		period = min(period, until.Sub(now))
	}
	ending := Ending{Twin: twin, Why: "its tenant is gone"}
	if names.IsParked(twin) && !names.IsReserved(twin) && lostKeptAddress(twin) {
		return ending
	}
	t.BeingDeleted = true
	ending.Parked = park(t, markedCopy(t, twin), now, period)
	if ending.Parked != nil && !names.IsReserved(twin) {
		annotations := ending.Parked.Annotations
		annotations[names.OffboardedAnnotation] = "true"
		if names.IsParked(twin) {
			desired.SetOrDelete(annotations, names.ParkedAtAnnotation, twin.Annotations[names.ParkedAtAnnotation])
		}
	}
	return ending
}

// markedCopy returns a copy of the twin that has the mark. A twin of cloud-provider-kubevirt's lacks it.
func markedCopy(t desired.Tenant, twin *corev1.Service) *corev1.Service {
	twin = twin.DeepCopy()
	initMetadata(twin)
	if twin.Labels[names.InstanceLabel] == "" {
		dropUntrustedAnnotations(twin)
		if ip := twin.Spec.LoadBalancerIP; ip != "" { // that controller copies it from the Service
			twin.Annotations[names.AddressRequest] = digest(map[string]string{loadBalancerIPKey: ip})
		}
	}
	twin.Labels[names.InstanceLabel] = t.Instance
	twin.Annotations[names.TenantAnnotation] = t.ID.String()
	foundBy := cmp.Or(t.FoundBy, twin.Annotations[names.FoundByAnnotation])
	desired.SetOrDelete(twin.Annotations, names.FoundByAnnotation, foundBy)
	return twin
}

// park turns a marked copy into a parked twin. It returns nil if the twin must be released instead.
func park(t desired.Tenant, twin *corev1.Service, now time.Time, period time.Duration) *corev1.Service {
	limit := t.Policy.Services.MaxRetained
	switch {
	case names.IsReserved(twin):
		makeParkedReservation(twin)
	case period <= 0 || limit == 0 || !worthKeeping(twin):
		return nil
	default:
		twin.Annotations[names.ParkedUntilAnnotation] = formatTime(now.Add(period))
		twin.Annotations[names.MaxRetainedAnnotation] = strconv.Itoa(limit)
	}
	twin.Annotations[names.ParkedAtAnnotation] = formatTime(now)
	delete(twin.Annotations, names.KeptAddressAnnotation)
	delete(twin.Annotations, names.DisplacesAnnotation)
	setParkedShape(t, twin)
	return twin
}

// setParkedShape makes sure that the twin keeps its address, and that no traffic reaches a VM through it.
func setParkedShape(t desired.Tenant, twin *corev1.Service) {
	twin.Labels[names.ParkedLabel] = "true"
	twin.Spec.Selector = nil
	if twin.Annotations[names.KeptAddressAnnotation] == "" {
		storeKeptAddress(twin)
	}
	setClusterLabel(t, twin)
	labelForKubeVIP(twin)
}

// setClusterLabel keeps the label cluster.x-k8s.io/cluster-name on a marked twin, since a pool may select by it.
// But platforms delete the Services with that label along with their cluster. So a twin that must outlive its
// tenant gives the label up while the tenant is being deleted.
func setClusterLabel(t desired.Tenant, twin *corev1.Service) {
	delete(twin.Annotations, names.OutlivesTenantAnnotation)
	if !t.BeingDeleted || !outlivesTenant(t, twin) {
		twin.Labels[names.ClusterLabel] = t.ID.Name
		return
	}
	unlabelled := maps.Clone(twin.Labels)
	delete(unlabelled, names.ClusterLabel)
	if len(labelsNeededByPool(t, twin, unlabelled)) > 0 {
		return // without the label it would certainly lose its address
	}
	twin.Labels = unlabelled
	if !names.IsParked(twin) {
		twin.Annotations[names.OutlivesTenantAnnotation] = "true"
	}
}

func outlivesTenant(t desired.Tenant, twin *corev1.Service) bool {
	if names.IsReserved(twin) || twin.Annotations[names.OffboardedAnnotation] != "" {
		return true
	}
	return rulesFor(t, twin).RetainAfterOffboarding > 0 && worthKeeping(twin)
}

func storeKeptAddress(twin *corev1.Service) {
	addresses := strings.Join(desired.Addresses(twin.Status.LoadBalancer.Ingress), ",")
	desired.SetOrDelete(twin.Annotations, names.KeptAddressAnnotation, addresses)
}

// lostKeptAddress reports whether the twin lacks an address that it had when it was last parked.
func lostKeptAddress(twin *corev1.Service) bool {
	kept := names.Stored(twin, names.KeptAddressAnnotation)
	if kept == "" { // a reservation that waits for its address, or a twin that was parked without the annotation
		return !hasAddress(twin) && !names.IsReserved(twin)
	}
	held := desired.Addresses(twin.Status.LoadBalancer.Ingress)
	return slices.ContainsFunc(strings.Split(kept, ","), func(address string) bool {
		return !slices.Contains(held, address)
	})
}
