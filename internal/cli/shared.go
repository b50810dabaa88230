package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/kube"
	"github.com/kvfleet/kvfleet/internal/policy"
)

// sharedFlags say which installation a command is about. Every command takes them.
type sharedFlags struct {
	kubeconfig, context, managementKubeconfig string
	instance                                  string
	sources                                   policy.Sources
}

func (f *sharedFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.kubeconfig, "kubeconfig", "",
		"kubeconfig of the infra cluster (default: $KUBECONFIG, ~/.kube/config, or the Pod's own)")
	flags.StringVar(&f.context, "context", "", "context of that kubeconfig (default: its current one)")
	flags.StringVar(&f.managementKubeconfig, "management-kubeconfig", "",
		"kubeconfig of the cluster with the Clusters and Secrets, if it is not the infra cluster")
	flags.StringVar(&f.instance, "instance", "kvfleet",
		"name of the installation, in its Leases and its mark on infra objects")
	flags.StringVar(&f.sources.File, "config", "", "YAML file with settings and tenant policies")
	flags.StringVar(&f.sources.CloudConfig, "cloud-config", "", "cloud-provider-kubevirt's configuration file")
	flags.StringArrayVar(&f.sources.AllowAnnotations, "allow-annotation", nil,
		"`glob` of annotation keys to copy to twins; may be repeated")
}

// environment is what the shared flags lead to.
type environment struct {
	config *policy.Settings
	// management is nil if it is the infra cluster.
	infra, management *rest.Config
	// infraCluster is the infra cluster's kube.ClusterID.
	infraCluster string
	// namespace is that of the kubeconfig's context, or the Pod's.
	namespace string
}

// caller says who runs a command.
type caller int

const (
	asPerson caller = iota
	asController
)

func (f *sharedFlags) load(as caller) (environment, error) {
	config, err := policy.Load(f.sources)
	if err != nil {
		return environment{}, err
	}
	return f.environmentWith(config, as)
}

// environmentWith loads the kubeconfigs, for settings that are loaded already.
func (f *sharedFlags) environmentWith(config *policy.Settings, as caller) (env environment, err error) {
	if len(validation.IsDNS1123Label(f.instance)) > 0 {
		return env, fmt.Errorf("--instance %q: want at most 63 lower-case letters, digits and dashes", f.instance)
	}
	env.config = config
	kubeconfig := f.kubeconfig
	if as == asController && kubeconfig == "" && env.config.Kubeconfig != "" { // a path in the controller's Pod
		kubeconfig = env.config.Kubeconfig
		if _, err := os.Stat(kubeconfig); err != nil { // the value may be an encoded kubeconfig, so it is not shown
			return env, fmt.Errorf("%s: kubeconfig: want the path of a file: %w", f.sources.CloudConfig,
				errors.Unwrap(err))
		}
	}
	if env.infra, env.namespace, err = loadKubeconfig(kubeconfig, f.context); err != nil {
		return env, fmt.Errorf("--kubeconfig: %w", err)
	}
	if env.infraCluster, err = kube.ClusterID(env.infra); err != nil {
		return env, fmt.Errorf("--kubeconfig: %w", err)
	}
	if f.managementKubeconfig != "" {
		if env.management, _, err = loadKubeconfig(f.managementKubeconfig, ""); err != nil {
			return env, fmt.Errorf("--management-kubeconfig: %w", err)
		}
	}
	return env, nil
}

// checkNamespace lets a flag that is not set pass.
func checkNamespace(flag, value string) error {
	if value != "" && len(validation.IsDNS1123Label(value)) > 0 {
		return fmt.Errorf("--%s: %q is not the name of a namespace", flag, value)
	}
	return nil
}

var allControllers = []string{"loadbalancer", "endpoints", "node"}

func checkControllers(controllers []string) error {
	for _, name := range controllers {
		if !slices.Contains(allControllers, name) {
			return fmt.Errorf("--controllers: %q is not one of %s", name, strings.Join(allControllers, ", "))
		}
	}
	return nil
}

// installation applies the cloud config, which can only turn controllers off.
func (f *sharedFlags) installation(
	infraCluster string, config *policy.Settings, controllers []string,
) desired.Installation {
	return desired.Installation{
		InfraCluster: infraCluster,
		Instance:     f.instance,
		Twins:        slices.Contains(controllers, "loadbalancer") && !config.LoadBalancersDisabled,
		Slices:       slices.Contains(controllers, "endpoints") && !config.LoadBalancersDisabled,
		Nodes:        slices.Contains(controllers, "node") && !config.NodesDisabled,
	}
}

// maxPathBytes is the most that macOS allows. What is longer is taken for a credential, and not shown.
const maxPathBytes = 1024

// loadKubeconfig follows kubectl's rules.
func loadKubeconfig(path, context string) (config *rest.Config, namespace string, err error) {
	if strings.Contains(path, "\n") || len(path) > maxPathBytes {
		return nil, "", errors.New("want the path of a file; an inline kubeconfig is refused")
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules,
		&clientcmd.ConfigOverrides{CurrentContext: context})
	config, err = loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, "", errors.New("no cluster is configured, and this is not a Pod")
	}
	if err != nil {
		return nil, "", err
	}
	config.UserAgent = "kvfleet"
	namespace, _, err = loader.Namespace()
	return config, namespace, err
}
