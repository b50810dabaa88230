package main

import (
	"github.com/cilium/cilium/operator/pkg/lbipam"
	"github.com/cilium/cilium/pkg/k8s"
	ciliumv2 "github.com/cilium/cilium/pkg/k8s/apis/cilium.io/v2"
	"github.com/cilium/cilium/pkg/k8s/client"
	"github.com/cilium/cilium/pkg/k8s/resource"
	"github.com/cilium/cilium/pkg/k8s/utils"
	"github.com/cilium/cilium/pkg/option"
	"github.com/cilium/hive/cell"
	"k8s.io/client-go/util/workqueue"
)

// operator returns the cells that give Services their addresses.
func operator() cell.Cell {
	return cell.Group(
		client.Cell,
		lbipam.Cell,
		cell.Config(k8s.DefaultConfig),
		cell.Provide(
			k8s.ServiceResource,
			watchPools,
			func() k8s.ServiceWatchConfig { return k8s.ServiceWatchConfig{} },
			func() *option.DaemonConfig {
				// LB IPAM reads the IP families from the global configuration.
				option.Config.EnableIPv4, option.Config.EnableIPv6 = true, true
				option.Config.EnableL2Announcements = true
				return option.Config
			},
		),
	)
}

// watchPools spares the build the operator's package of resources, which imports much more.
func watchPools(
	lifecycle cell.Lifecycle, clients client.Clientset, metrics workqueue.MetricsProvider,
) resource.Resource[*ciliumv2.CiliumLoadBalancerIPPool] {
	pools := utils.ListerWatcherFromTyped(clients.CiliumV2().CiliumLoadBalancerIPPools())
	return resource.New[*ciliumv2.CiliumLoadBalancerIPPool](lifecycle, pools, metrics)
}
