package lab

import (
	"cmp"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

const (
	// ClusterNameLabel ties VMs, Secrets and twins to a tenant.
	ClusterNameLabel = clusterv1.ClusterNameLabel
	// KubeconfigLabel makes a Secret announce a tenant.
	KubeconfigLabel = "sigs.k8s.io/multicluster-runtime-kubeconfig"
)

// TenantOptions shape a Tenant. The zero value gives one with no VMs and names of the lab's choice.
type TenantOptions struct {
	Name, Namespace string
	// VMs is the number of running VMs, each with a ready Node.
	VMs int
	// Launchers gives each of those VMs its launcher Pod.
	Launchers bool
	// Server holds the tenant's objects; Lab.Tenants[0] by default.
	Server *Server
	// Home is the namespace of Server that holds the tenant's Services.
	Home string
	// Whole gives the tenant all of Server, where it would otherwise see only Home.
	Whole bool
}

// Tenant is a guest cluster.
type Tenant struct {
	Fleet *Fleet
	// Name and Namespace are its identity in the infra cluster.
	Name, Namespace string
	// VMNamespace holds its VMs and twins. It starts as Namespace.
	VMNamespace string
	Server      *Server
	Home        string
	// Proxy leads to Server with the rights in config/tenant.
	Proxy *Proxy
	VMs   []*VM

	leaseNamespace string
}

// NewTenant makes a tenant with so many VMs and announces it as Cluster API does.
func (f *Fleet) NewTenant(vms int) *Tenant {
	f.T.Helper()
	return f.BuildTenant(TenantOptions{VMs: vms}).AnnounceByCluster()
}

// BuildTenant makes a tenant that nothing announces yet.
func (f *Fleet) BuildTenant(options TenantOptions) *Tenant {
	f.T.Helper()
	unique := f.Lab.Unique("tenant")
	t := &Tenant{
		Fleet: f, Name: cmp.Or(options.Name, unique), Namespace: cmp.Or(options.Namespace, f.Namespace),
		Server: cmp.Or(options.Server, f.Lab.Tenants[0]), Home: cmp.Or(options.Home, unique),
	}
	t.VMNamespace = t.Namespace
	f.Must(t.Server.ensure(namespace(t.Home)))
	if options.Whole {
		t.Proxy, t.leaseNamespace = f.NewProxy(t.Server.configFor(f.Lab.tokens[tenantUser])), metav1.NamespaceSystem
	} else {
		t.leaseNamespace = fmt.Sprintf("kube-%06d", f.Lab.serial.Add(1)) // as long as kube-system
		t.Proxy = f.newProxy(t.Server.configFor(f.Lab.tokens[confinedUser]), confine(t.Home, t.leaseNamespace))
	}
	for range options.VMs {
		if vm := t.NewVM().Join(); options.Launchers {
			vm.CreateLauncherPod()
		}
	}
	return t
}

// ID returns NAMESPACE/NAME.
func (t *Tenant) ID() string { return t.Namespace + "/" + t.Name }

// AnnounceByCluster creates the tenant's kubeconfig Secret and its Cluster.
func (t *Tenant) AnnounceByCluster(edits ...func(*clusterv1.Cluster)) *Tenant {
	t.Fleet.T.Helper()
	t.PublishKubeconfig(t.Proxy.Kubeconfig())
	t.CreateCluster(edits...)
	return t
}

// CreateCluster creates the Cluster alone.
func (t *Tenant) CreateCluster(edits ...func(*clusterv1.Cluster)) {
	t.Fleet.T.Helper()
	cluster := &clusterv1.Cluster{ObjectMeta: t.meta(t.Name), Spec: clusterv1.ClusterSpec{
		InfrastructureRef: clusterv1.ContractVersionedObjectReference{
			APIGroup: "infrastructure.cluster.x-k8s.io", Kind: "KubevirtCluster", Name: t.Name,
		},
	}}
	t.Fleet.Create(t.Fleet.Management, apply(cluster, edits))
}

// EditCluster changes the Cluster.
func (t *Tenant) EditCluster(edit func(*clusterv1.Cluster)) {
	t.Fleet.T.Helper()
	Edit(t.Fleet, t.Fleet.Management, t.Namespace, t.Name, edit)
}

// DeleteCluster deletes the Cluster, and leaves the Secret and the VMs.
func (t *Tenant) DeleteCluster() {
	t.Fleet.T.Helper()
	t.Fleet.Delete(t.Fleet.Management, &clusterv1.Cluster{ObjectMeta: t.meta(t.Name)})
}

// PublishKubeconfig creates or replaces the Secret that goes with the Cluster.
func (t *Tenant) PublishKubeconfig(data []byte) {
	t.Fleet.T.Helper()
	t.PutSecret(t.Name+"-kubeconfig", "value", data, map[string]string{ClusterNameLabel: t.Name})
}

// AnnounceBySecret creates or replaces a labelled Secret that has the tenant's name.
func (t *Tenant) AnnounceBySecret() *Tenant {
	t.Fleet.T.Helper()
	t.PutSecret(t.Name, "kubeconfig", t.Proxy.Kubeconfig(), map[string]string{KubeconfigLabel: "true"})
	return t
}

// PutSecret creates or replaces a Secret with one key in the tenant's namespace.
func (t *Tenant) PutSecret(name, key string, data []byte, labels map[string]string) {
	t.Fleet.T.Helper()
	secret := &corev1.Secret{ObjectMeta: t.meta(name)}
	_, err := controllerutil.CreateOrUpdate(t.Fleet.Context(), t.Fleet.Management, secret, func() error {
		secret.Labels, secret.Data = labels, map[string][]byte{key: data}
		return nil
	})
	t.Fleet.Must(err)
}

// DeleteSecret deletes a Secret in the tenant's namespace.
func (t *Tenant) DeleteSecret(name string) {
	t.Fleet.T.Helper()
	t.Fleet.Delete(t.Fleet.Management, &corev1.Secret{ObjectMeta: t.meta(name)})
}

// SetCloudControllerLease writes the Lease of cloud-provider-kubevirt as last renewed at a time.
func (t *Tenant) SetCloudControllerLease(renewed time.Time, duration time.Duration) {
	t.Fleet.T.Helper()
	t.Fleet.Must(t.Server.ensure(namespace(t.leaseNamespace)))
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: t.leaseNamespace, Name: "cloud-controller-manager"},
	}
	_, err := controllerutil.CreateOrUpdate(t.Fleet.Context(), t.Server, lease, func() error {
		lease.Spec = coordinationv1.LeaseSpec{
			HolderIdentity: new("kccm"), RenewTime: &metav1.MicroTime{Time: renewed},
			LeaseDurationSeconds: new(int32(duration.Seconds())),
		}
		return nil
	})
	t.Fleet.Must(err)
}

// HasEvent holds when the tenant's Cluster or Secret has an Event whose message has the fragment.
func (t *Tenant) HasEvent(reason, fragment string) Check {
	return hasEvent(t.Events, reason, fragment)
}

// Events returns the Events on the Cluster or the Secret that has the tenant's name.
func (t *Tenant) Events() ([]corev1.Event, error) {
	return t.Fleet.Management.events(t.Namespace, t.Name)
}

func (t *Tenant) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: t.Namespace, Name: name}
}

func apply[O any](object O, edits []func(O)) O {
	for _, edit := range edits {
		edit(object)
	}
	return object
}
