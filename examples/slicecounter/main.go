// Command slicecounter is a stock multicluster-runtime controller on kvfleet's providers. In every
// tenant it annotates each Service with the number of its EndpointSlices.
package main

import (
	"context"
	"flag"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	mcbuilder "sigs.k8s.io/multicluster-runtime/pkg/builder"
	mchandler "sigs.k8s.io/multicluster-runtime/pkg/handler"
	mcmanager "sigs.k8s.io/multicluster-runtime/pkg/manager"
	mcreconcile "sigs.k8s.io/multicluster-runtime/pkg/reconcile"

	"github.com/kvfleet/kvfleet/pkg/shard"
	"github.com/kvfleet/kvfleet/providers/clusterapi"
	"github.com/kvfleet/kvfleet/providers/kubeconfig"
)

func main() {
	secrets := flag.Bool("secrets", false, "find tenants in kubeconfig Secrets, not in Clusters")
	leases := flag.String("lease-namespace", "", "share the tenants with other replicas, by Leases there")
	flag.Parse()
	ctx := ctrl.SetupSignalHandler()
	ctrl.SetLogger(zap.New())

	var gate *shard.Gate
	if *leases != "" {
		gate = shard.New(shard.Options{Name: "slicecounter", Namespace: *leases, Shards: 2})
	}
	provider := clusterapi.New(clusterapi.Options{Gate: gate})
	if *secrets {
		provider = kubeconfig.New(kubeconfig.Options{Gate: gate})
	}
	noMetrics := server.Options{BindAddress: "0"}
	mgr, err := mcmanager.New(ctrl.GetConfigOrDie(), provider, ctrl.Options{Metrics: noMetrics})
	runtime.Must(err)
	runtime.Must(provider.SetupWithManager(ctx, mgr))

	runtime.Must(mgr.GetFieldIndexer().IndexField(ctx, &discoveryv1.EndpointSlice{}, serviceIndex, indexByService))
	runtime.Must(mcbuilder.ControllerManagedBy(mgr).
		For(&corev1.Service{}).
		Watches(&discoveryv1.EndpointSlice{}, mchandler.EnqueueRequestsFromMapFunc(sliceToService)).
		Complete(counter{mgr}))
	runtime.Must(mgr.Start(ctx))
}

// serviceIndex finds EndpointSlices by the name of their Service.
const serviceIndex = "service"

func indexByService(slice client.Object) []string {
	return []string{slice.GetLabels()[discoveryv1.LabelServiceName]}
}

func sliceToService(_ context.Context, slice client.Object) []ctrl.Request {
	name := slice.GetLabels()[discoveryv1.LabelServiceName]
	return []ctrl.Request{{NamespacedName: types.NamespacedName{Namespace: slice.GetNamespace(), Name: name}}}
}

type counter struct{ mcmanager.Manager }

func (c counter) Reconcile(ctx context.Context, req mcreconcile.Request) (ctrl.Result, error) {
	tenant, err := c.GetCluster(ctx, req.ClusterName)
	if err != nil {
		return ctrl.Result{}, err
	}
	var service corev1.Service
	var slices discoveryv1.EndpointSliceList
	if err := tenant.GetClient().Get(ctx, req.NamespacedName, &service); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	ofService := client.MatchingFields{serviceIndex: req.Name}
	if err := tenant.GetClient().List(ctx, &slices, client.InNamespace(req.Namespace), ofService); err != nil {
		return ctrl.Result{}, err
	}
	ctrl.LoggerFrom(ctx).Info("Counted", "tenant", req.ClusterName, "service", req.Name, "slices", len(slices.Items))
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"example.com/slices":"%d"}}}`, len(slices.Items))
	return ctrl.Result{}, tenant.GetClient().Patch(ctx, &service, client.RawPatch(types.MergePatchType, patch))
}
