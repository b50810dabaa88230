package main

import (
	"io"
	"time"

	daemonk8s "github.com/cilium/cilium/daemon/k8s"
	clustermesh "github.com/cilium/cilium/pkg/clustermesh/types"
	"github.com/cilium/cilium/pkg/datapath/tables"
	envoy "github.com/cilium/cilium/pkg/envoy/config"
	"github.com/cilium/cilium/pkg/k8s/client"
	"github.com/cilium/cilium/pkg/kpr"
	"github.com/cilium/cilium/pkg/l2announcer"
	"github.com/cilium/cilium/pkg/lbipamconfig"
	"github.com/cilium/cilium/pkg/loadbalancer"
	"github.com/cilium/cilium/pkg/loadbalancer/maps"
	"github.com/cilium/cilium/pkg/loadbalancer/reconciler"
	"github.com/cilium/cilium/pkg/loadbalancer/reflectors"
	"github.com/cilium/cilium/pkg/loadbalancer/writer"
	"github.com/cilium/cilium/pkg/maglev"
	"github.com/cilium/cilium/pkg/node"
	"github.com/cilium/cilium/pkg/nodeipamconfig"
	"github.com/cilium/cilium/pkg/option"
	"github.com/cilium/cilium/pkg/source"
	"github.com/cilium/hive/cell"
	"github.com/cilium/statedb"
)

type agentOptions struct {
	announce, shortBatches bool
}

// agent returns the cells that turn Services and EndpointSlices into one node's maps. It leaves out the
// cell that opens BPF maps, and those that listen on ports.
func agent(options agentOptions, changes io.Writer) cell.Cell {
	cells := []cell.Cell{
		client.Cell, daemonk8s.ResourcesCell, podTable, node.LocalNodeStoreTestCell,
		maglev.Cell, lbipamconfig.Cell, nodeipamconfig.Cell, cell.Config(envoy.SecretSyncConfig{}),
		loadbalancer.ConfigCell, writer.Cell, reflectors.Cell, reconciler.Cell,
		cell.Provide(
			func() maps.LBMaps { return newReportingMaps(changes) },
			func() clustermesh.ClusterInfo { return clustermesh.ClusterInfo{} },
			func() kpr.KPRConfig { return kpr.KPRConfig{KubeProxyReplacement: true} },
			agentConfig,
			source.NewSources,
			tables.NewNodeAddressTable, statedb.RWTable[tables.NodeAddress].ToTable,
		),
	}
	if options.shortBatches {
		cells = append(cells, cell.Provide(func() *loadbalancer.TestConfig { return &loadbalancer.TestConfig{} }))
	}
	if options.announce {
		// The table of devices stays empty, so the elected node holds the Lease and sends nothing.
		cells = append(cells, l2announcer.Cell,
			cell.Provide(tables.NewL2AnnounceTable, tables.NewDeviceTable, statedb.RWTable[*tables.Device].ToTable))
	}
	return cell.Group(cells...)
}

// agentConfig has Cilium's default timing for the L2 announcer's Leases.
func agentConfig() *option.DaemonConfig {
	return &option.DaemonConfig{
		EnableIPv4: true, EnableIPv6: true, K8sNamespace: "kube-system",
		EnableL2Announcements:    true,
		L2AnnouncerLeaseDuration: 15 * time.Second,
		L2AnnouncerRenewDeadline: 5 * time.Second,
		L2AnnouncerRetryPeriod:   2 * time.Second,
	}
}
