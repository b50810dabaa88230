// Command cilium runs parts of Cilium against an API server, with no kernel data plane.
//
// With --operator it is Cilium's LB IPAM. Otherwise it is the load balancer and the L2 announcer of the
// agent on the node K8S_NODE_NAME, and it reports each change of that node's backends.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/cilium/cilium/pkg/hive"
	"github.com/cilium/cilium/pkg/logging"
	"github.com/spf13/pflag"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	if os.Geteuid() == 0 || os.Getuid() == 0 {
		return errors.New("refusing to run as root, for whom Cilium's cells may create real BPF maps")
	}
	isOperator := pflag.Bool("operator", false, "run the operator's LB IPAM instead of an agent")
	var options agentOptions
	pflag.BoolVar(&options.announce, "announce", false, "take part in the elections of the L2 announcer")
	pflag.BoolVar(&options.shortBatches, "short-batches", false,
		"apply changes every 10ms as Cilium's tests do, instead of every 500ms")
	changesFD := pflag.Uint("changes-fd", 1, "file descriptor that gets a line of JSON for each change of a frontend")
	kubeconfig := pflag.String("kubeconfig", "", "path of the kubeconfig")
	pflag.Parse()

	cells := operator()
	if !*isOperator {
		cells = agent(options, os.NewFile(uintptr(*changesFD), "changes"))
	}
	h := hive.New(cells)
	h.RegisterFlags(pflag.NewFlagSet("cilium", pflag.ContinueOnError)) // the cells take their defaults from it
	h.Viper().Set("k8s-kubeconfig-path", *kubeconfig)
	return h.Run(logging.DefaultSlogLogger)
}
