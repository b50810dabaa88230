package infra

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kvfleet/kvfleet/pkg/internal/names"
	"github.com/kvfleet/kvfleet/pkg/internal/policy"
	"github.com/kvfleet/kvfleet/pkg/internal/table"
	"github.com/kvfleet/kvfleet/pkg/tenant"
)

// Listing is a tenant's announcement, with the operator's settings applied to it.
type Listing struct {
	tenant.Announcement
	// InfraID is the tenant's name with the namespace of its VMs. It is the ID, unless the settings put
	// the VMs elsewhere. Twins, shards and queues go by it.
	InfraID tenant.ID
	Policy  *policy.Policy
	// Invalid says why the tenant cannot be served. Policy may then be nil.
	Invalid string
	// Excluded tenants do not match --cluster-selector.
	Excluded bool
	// Takeover is the value of the annotation of that name.
	Takeover string
	created  int64
}

// Secret is the table key of the tenant's kubeconfig.
func (l *Listing) Secret() table.Key { return table.Key{Namespace: l.ID.Namespace, Name: l.SecretName} }

// Frozen reports whether nothing at all may be written for the tenant.
func (l *Listing) Frozen() bool {
	return l.Excluded || l.Paused || l.Takeover == names.HandBack || l.Invalid != ""
}

// OptedIn reports whether the operator has agreed to a takeover from cloud-provider-kubevirt.
func (l *Listing) OptedIn() bool {
	return l.Takeover == names.OptIn || l.Takeover == "" && l.Policy != nil && l.Policy.Takeover
}

func (d *Directory) list(a tenant.Announcement, object metav1.Object) *Listing {
	l := &Listing{
		Announcement: a, InfraID: a.ID, Takeover: a.Annotations[names.TakeoverAnnotation],
		Excluded: d.Selector != nil && !d.Selector.Matches(labels.Set(a.Labels)), created: object.GetCreationTimestamp().Unix(),
	}
	l.Labels, l.Annotations = nil, nil // kubectl leaves a copy of a Secret's data in an annotation
	var err error
	if _, err = tenant.ParseID(a.ID.String()); err == nil {
		l.Policy, err = d.Config.Policy(a.ID)
	}
	if err != nil {
		l.Invalid = err.Error()
		return l
	}
	l.SecretName, l.SecretKey = cmp.Or(l.Policy.Kubeconfig.SecretName, a.SecretName), cmp.Or(l.Policy.Kubeconfig.SecretKey, a.SecretKey)
	if l.InfraID.Namespace = l.Policy.VMs.Namespace; !d.Covers(l.InfraID.Namespace) {
		l.Invalid = fmt.Sprintf("its VMs are in the namespace %s, which --namespaces leaves out", l.InfraID.Namespace)
	}
	return l
}

// Departed stands in for the listing of a tenant that nothing announces any more, from what one of
// its twins remembers. It returns nil if that tenant is not one that this installation would see.
func (d *Directory) Departed(twin *corev1.Service) *Listing {
	origin, isTwin := names.OriginOf(twin)
	id, err := names.TenantOf(twin)
	if !isTwin || err != nil || !d.Covers(id.Namespace) {
		return nil
	}
	l := d.list(tenant.Announcement{ID: id, Object: corev1.ObjectReference{Kind: twin.Annotations[names.FoundByAnnotation]}}, twin)
	if l.Excluded = false; l.Invalid != "" || l.InfraID != origin.InfraID {
		return nil
	}
	return l
}
