//go:build clusterapi

// Package provider stands in for Cluster API Provider KubeVirt. It makes the writes that Cluster API and kvfleet
// can see, in the provider's order. It leaves out bootstrap data, SSH and the provider's own conditions.
package provider

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// The provider's kinds. They are unstructured here, because its types would bring its module into go.mod.
var (
	groupVersion = schema.GroupVersion{Group: "infrastructure.cluster.x-k8s.io", Version: "v1alpha1"}

	ClusterKind  = groupVersion.WithKind("KubevirtCluster")
	MachineKind  = groupVersion.WithKind("KubevirtMachine")
	TemplateKind = groupVersion.WithKind("KubevirtMachineTemplate")
)

// pollInterval is how often an object is reconciled. The provider watches no VMI either, and waits up to 60 s.
const pollInterval = time.Second

// Run reconciles KubevirtClusters and KubevirtMachines until ctx ends. The client c must not have a cache.
func Run(ctx context.Context, config *rest.Config, c client.Client) error {
	mgr, err := manager.New(config, manager.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	p := provider{c}
	err = errors.Join(p.watch(mgr, ClusterKind, p.reconcileCluster), p.watch(mgr, MachineKind, p.reconcileMachine))
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

type provider struct{ client.Client }

type object = unstructured.Unstructured

// watch calls handle for each object of a kind that Cluster API has given an owner. Like the provider, it skips
// objects with the pause annotation, and does not look at the Cluster's spec.paused.
func (p provider) watch(
	mgr manager.Manager, kind schema.GroupVersionKind, handle func(context.Context, *object) error,
) error {
	reconciler := func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		o := Object(kind, request.Namespace, request.Name)
		if err := p.Get(ctx, request.NamespacedName, o); err != nil {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		if _, paused := o.GetAnnotations()[clusterv1.PausedAnnotation]; paused || len(o.GetOwnerReferences()) == 0 {
			return reconcile.Result{}, nil
		}
		// A scenario ends by stopping its tenant's API server, so a refused connection is no news.
		if err := handle(ctx, o); err != nil && !errors.Is(err, syscall.ECONNREFUSED) {
			log.Printf("provider: %s %s: %v", kind.Kind, request.Name, err)
		}
		return reconcile.Result{RequeueAfter: pollInterval}, nil
	}
	return builder.ControllerManagedBy(mgr).For(Object(kind, "", "")).Complete(reconcile.Func(reconciler))
}

// Object returns an object that has only a kind and a name.
func Object(kind schema.GroupVersionKind, namespace, name string) *unstructured.Unstructured {
	o := &object{}
	o.SetGroupVersionKind(kind)
	o.SetNamespace(namespace)
	o.SetName(name)
	return o
}

// setFinalizer adds or removes the provider's finalizer, which is named after the kind.
func (p provider) setFinalizer(ctx context.Context, o *object, present bool) error {
	finalizer := strings.ToLower(o.GetKind()) + "." + groupVersion.Group
	change := controllerutil.RemoveFinalizer
	if present {
		change = controllerutil.AddFinalizer
	}
	before := o.DeepCopy()
	if !change(o, finalizer) {
		return nil
	}
	return client.IgnoreNotFound(p.Patch(ctx, o, client.MergeFrom(before)))
}

// setReady reports to Cluster API whether the infrastructure is ready.
func (p provider) setReady(ctx context.Context, o *object, ready bool) error {
	if was, _, _ := unstructured.NestedBool(o.Object, "status", "ready"); was == ready {
		return nil
	}
	return p.Status().Patch(ctx, o, mergePatch(`{"status": {"ready": %t}}`, ready))
}

func mergePatch(format string, args ...any) client.Patch {
	return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
}
