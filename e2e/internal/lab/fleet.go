package lab

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/retry"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// T is the part of testing.TB that a Fleet reports to. Fatalf must not return.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Fleet is one installation of kvfleet in a Lab, with its tenants. Fleets keep apart by namespace
// and instance name. Methods that return no error fail T instead.
type Fleet struct {
	T   T
	Lab *Lab
	// Namespace is the infra namespace of tenants that name no other.
	Namespace string
	// Instance is passed as --instance.
	Instance string
	// Infra leads to the infra cluster as the shipped ServiceAccount.
	Infra *Proxy
	// Management holds Clusters and kubeconfig Secrets. It is Lab.Infra until StartManagementCluster.
	Management *Server
	// ClusterWide leaves out --namespaces. Such a fleet cannot run beside others in one Lab.
	ClusterWide bool

	managementProxy *Proxy

	mu         sync.Mutex
	namespaces []string
	proxies    []*Proxy
	replicas   []*Replica
}

// NewFleet returns an empty fleet that is removed when t ends.
func (l *Lab) NewFleet(t T) *Fleet {
	f := &Fleet{T: t, Lab: l, Instance: l.Unique("kvfleet"), Management: l.Infra}
	t.Cleanup(f.tearDown)
	f.Infra = f.serviceAccountProxy(l.Infra)
	f.Namespace = f.NewNamespace()
	return f
}

func (f *Fleet) serviceAccountProxy(server *Server) *Proxy {
	config, err := server.ServiceAccountConfig(SystemNamespace, "kvfleet")
	f.Must(err)
	return f.NewProxy(config)
}

// StartManagementCluster starts an API server to hold the Clusters and Secrets of the tenants made
// from now on. It returns the proxy through which later replicas reach that server.
func (f *Fleet) StartManagementCluster() *Proxy {
	server, err := f.Lab.startServer(f.Lab.Unique("management"), f.Lab.etcd)
	f.Must(err)
	f.Must(server.InstallRBAC())
	f.Must(server.InstallClusterAPI())
	f.Management, f.managementProxy = server, f.serviceAccountProxy(server)
	for _, name := range f.Namespaces() {
		f.Must(server.ensure(namespace(name)))
	}
	return f.managementProxy
}

// NewNamespace adds an infra namespace, which replicas started from now on serve.
func (f *Fleet) NewNamespace() string { return f.AddNamespace(f.Lab.Unique("infra")) }

// AddNamespace is NewNamespace with a chosen name.
func (f *Fleet) AddNamespace(name string) string {
	f.Must(f.Lab.Infra.ensure(namespace(name)))
	if f.Management != f.Lab.Infra {
		f.Must(f.Management.ensure(namespace(name)))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.namespaces = append(f.namespaces, name)
	return name
}

// Namespaces returns the fleet's infra namespaces.
func (f *Fleet) Namespaces() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.namespaces)
}

func namespace(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

// Context ends with the lab.
func (f *Fleet) Context() context.Context { return f.Lab.ctx }

// Must fails on an error.
func (f *Fleet) Must(err error) {
	f.T.Helper()
	if err != nil {
		f.T.Fatalf("%v", err)
	}
}

// File writes content to a new file and returns its path.
func (f *Fleet) File(prefix, content string) string {
	path, err := f.Lab.writeFile(f.Lab.Unique(prefix), []byte(content))
	f.Must(err)
	return path
}

// Create creates object on server.
func (f *Fleet) Create(server *Server, object client.Object) {
	f.T.Helper()
	f.Must(server.Create(f.Context(), object))
}

// Delete deletes object from server.
func (f *Fleet) Delete(server *Server, object client.Object) {
	f.T.Helper()
	f.Must(server.Delete(f.Context(), object))
}

// Pointer is a pointer to the API type O.
type Pointer[O any] interface {
	*O
	client.Object
}

// Get reads an object of type O from server.
func Get[O any, P Pointer[O]](server *Server, namespace, name string) (P, error) {
	object := P(new(O))
	return object, server.Get(server.lab.ctx, client.ObjectKey{Namespace: namespace, Name: name}, object)
}

// Has holds when the named object exists and passes test.
func Has[O any, P Pointer[O]](server *Server, namespace, name string, test func(P) error) Check {
	return func() error {
		object, err := Get[O, P](server, namespace, name)
		if err != nil {
			return err
		}
		return test(object)
	}
}

// Edit changes the named object, again if someone else wrote first, and returns the result.
func Edit[O any, P Pointer[O]](f *Fleet, server *Server, namespace, name string, edit func(P)) P {
	f.T.Helper()
	return update(f, server, namespace, name, edit, func(object P) error { return server.Update(f.Context(), object) })
}

// EditStatus is Edit for the status subresource.
func EditStatus[O any, P Pointer[O]](f *Fleet, server *Server, namespace, name string, edit func(P)) P {
	f.T.Helper()
	return update(f, server, namespace, name, edit, func(object P) error {
		return server.Status().Update(f.Context(), object)
	})
}

func update[O any, P Pointer[O]](
	f *Fleet, server *Server, namespace, name string, edit func(P), write func(P) error,
) (object P) {
	f.T.Helper()
	backoff := retry.DefaultRetry
	backoff.Steps = 50
	f.Must(retry.RetryOnConflict(backoff, func() (err error) {
		if object, err = Get[O, P](server, namespace, name); err != nil {
			return err
		}
		edit(object)
		return write(object)
	}))
	return object
}

func (f *Fleet) tearDown() {
	for _, replica := range f.replicas {
		replica.finish()
	}
	for _, proxy := range f.proxies {
		if denied := proxy.Denied(); len(denied) > 0 && f.T.Failed() {
			f.T.Logf("the API server forbade %v", denied)
		}
		proxy.close()
	}
	if f.Context().Err() != nil {
		return
	}
	if f.Management != f.Lab.Infra {
		f.Management.Kill()
	}
	// A later cluster-wide fleet must find no tenants and no twins.
	for _, name := range f.namespaces {
		f.purge(f.Lab.Infra, name, &clusterv1.ClusterList{}, &clusterv1.MachineList{}, &corev1.SecretList{},
			&kubevirtv1.VirtualMachineInstanceList{}, &kubevirtv1.VirtualMachineList{},
			&corev1.PodList{}, &corev1.ServiceList{}, &discoveryv1.EndpointSliceList{})
	}
}

func (f *Fleet) purge(server *Server, namespace string, lists ...client.ObjectList) {
	for _, list := range lists {
		err := server.List(f.Context(), list, client.InNamespace(namespace))
		if err == nil {
			err = meta.EachListItem(list, func(item runtime.Object) error {
				return client.IgnoreNotFound(server.forceDelete(item.(client.Object)))
			})
		}
		if client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err) {
			f.T.Errorf("cleaning up %s: %v", namespace, err)
		}
	}
}

// forceDelete removes an object whatever its finalizers, even if a controller keeps adding one.
func (s *Server) forceDelete(object client.Object) error {
	err := s.Delete(s.lab.ctx, object, client.GracePeriodSeconds(0))
	if err != nil || len(object.GetFinalizers()) == 0 {
		return err
	}
	patch := client.MergeFrom(object.DeepCopyObject().(client.Object))
	object.SetFinalizers(nil)
	return s.Patch(s.lab.ctx, object, patch)
}
