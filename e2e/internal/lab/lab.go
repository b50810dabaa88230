// Package lab runs kvfleet against real Kubernetes servers on one machine, with no containers.
//
// A Lab is etcd, an infra kube-apiserver with kube-controller-manager, and API servers for tenants.
// Starting one takes seconds, so a test binary shares one and gives each test a Fleet: its own
// namespaces, tenants and kvfleet processes. KubeVirt, kubelets and the address allocator do not
// run; the lab writes the objects that they would write.
package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// Options shape a Lab. The zero value suits most tests.
type Options struct {
	// TenantServers is the number of API servers for tenants; 1 by default.
	TenantServers int
	// Address is the IP that the API servers listen on; 127.0.0.1 by default.
	Address string
	// ServerFlags follow the lab's own flags on every kube-apiserver.
	ServerFlags []string
	// SingleStack gives the infra cluster IPv4 Services only.
	SingleStack bool
	// InfraControllers replaces the garbage and endpoint controllers of the infra cluster's
	// kube-controller-manager. An empty list that is not nil leaves that program off.
	InfraControllers []string
	// DefaultControllerRates leaves each kube-controller-manager its default limit on requests a second.
	DefaultControllerRates bool
	// TenantControllers run in a kube-controller-manager for each tenant server.
	TenantControllers []string
	// NoAllocator leaves LoadBalancer Services of the infra cluster without addresses, until StartAllocator.
	NoAllocator bool
	// NoClusterAPI leaves the Cluster CRD for InstallClusterAPI, and the Machine CRD for InstallMachines.
	NoClusterAPI bool
	// WithoutReports leaves the TenantReport CRD for InstallTenantReports.
	WithoutReports bool
	// OwnInfraEtcd gives the infra cluster an etcd that no tenant shares, so that it can be restored.
	OwnInfraEtcd bool
	// Roles is the file with kvfleet's roles in the infra cluster; config/rbac/role.yaml by default.
	Roles string
	// Progress receives a line for each slow step.
	Progress io.Writer
}

// Lab is a set of running servers.
type Lab struct {
	Infra   *Server
	Tenants []*Server
	// Dir holds the logs, kubeconfigs and etcd's data until Stop.
	Dir string
	// Root is the top of the repository.
	Root string
	// HasControllers says whether the infra cluster's kube-controller-manager runs. Without it
	// nothing collects garbage or gives a Service with a selector its endpoints.
	HasControllers bool

	ctx       context.Context
	cancel    context.CancelFunc
	options   Options
	progress  *log.Logger
	assets    string
	etcd      *etcd
	caData    []byte
	tokens    map[string]string // by user
	kvfleet   func() (string, error)
	serial    atomic.Int64
	placed    atomic.Int64 // addresses given to VMs
	allocated atomic.Int64 // addresses given to Services
	// stopAllocator is nil until StartAllocator.
	stopAllocator context.CancelFunc

	mu        sync.Mutex
	processes []*Process
}

// silenceLibraries runs once, since labs may start side by side.
var silenceLibraries = sync.OnceFunc(func() { ctrllog.SetLogger(logr.Discard()) })

// Start returns a Lab whose servers are ready. Ending ctx aborts whatever the lab is waiting for;
// only Stop frees it.
func Start(ctx context.Context, options Options) (*Lab, error) {
	silenceLibraries()
	dir, err := os.MkdirTemp("", "kvfleet-lab-")
	if err != nil {
		return nil, err
	}
	options.Address = cmp.Or(options.Address, "127.0.0.1")
	if options.InfraControllers == nil {
		options.InfraControllers = []string{"garbagecollector", "endpoint", "endpointslice", "endpointslicemirroring"}
	}
	l := &Lab{Dir: dir, options: options, progress: log.New(cmp.Or(options.Progress, io.Discard), "", 0)}
	l.ctx, l.cancel = context.WithCancel(ctx)
	l.kvfleet = sync.OnceValues(l.buildKvfleet)
	if err := l.start(); err != nil {
		return nil, errors.Join(fmt.Errorf("starting the lab: %w", err), l.Stop())
	}
	return l, nil
}

func (l *Lab) start() error {
	for _, step := range []func() error{l.findRoot, l.findAssets, l.writeCredentials, l.startEtcd} {
		if err := step(); err != nil {
			return err
		}
	}
	l.Tenants = make([]*Server, cmp.Or(l.options.TenantServers, 1))
	l.progress.Printf("Starting etcd and %d Kubernetes API servers", 1+len(l.Tenants))
	var group errgroup.Group
	group.Go(l.startInfra)
	for i := range l.Tenants {
		group.Go(func() (err error) {
			l.Tenants[i], err = l.StartTenantServer()
			return err
		})
	}
	return group.Wait()
}

func (l *Lab) startEtcd() (err error) {
	l.etcd, err = l.newEtcd()
	return err
}

func (l *Lab) startInfra() (err error) {
	var flags []string
	if l.options.SingleStack {
		flags = append(flags, "--service-cluster-ip-range="+serviceRangeIPv4)
	}
	storage := l.etcd
	if l.options.OwnInfraEtcd {
		if storage, err = l.newEtcd(); err != nil {
			return err
		}
	}
	if l.Infra, err = l.startServer("infra", storage, flags...); err != nil {
		return err
	}
	if err := l.Infra.installInfra(); err != nil {
		return err
	}
	if !l.options.NoClusterAPI {
		if err := errors.Join(l.Infra.InstallClusterAPI(), l.Infra.InstallMachines()); err != nil {
			return err
		}
	}
	if _, err := os.Stat(l.Binary("kube-controller-manager")); err != nil {
		l.progress.Printf("No kube-controller-manager in %s: the infra cluster runs without it", l.assets)
	} else if len(l.options.InfraControllers) > 0 {
		l.HasControllers = true
		if err := l.Infra.startControllers(l.options.InfraControllers); err != nil {
			return err
		}
	}
	if l.options.NoAllocator {
		return nil
	}
	return l.StartAllocator()
}

// StartTenantServer adds an API server that holds the roles that kvfleet needs in a tenant.
func (l *Lab) StartTenantServer() (*Server, error) {
	server, err := l.startServer(l.Unique("tenants"), l.etcd)
	if err != nil {
		return nil, err
	}
	if len(l.options.TenantControllers) > 0 {
		if err := server.startControllers(l.options.TenantControllers); err != nil {
			return nil, err
		}
	}
	return server, server.installTenantRoles()
}

// Stop ends every process of the lab and removes its files.
func (l *Lab) Stop() error {
	l.cancel()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, process := range l.processes {
		process.Kill()
	}
	return os.RemoveAll(l.Dir)
}

// Unique returns prefix with a number that the lab has not used before.
func (l *Lab) Unique(prefix string) string {
	return fmt.Sprintf("%s-%d", prefix, l.serial.Add(1))
}

func (l *Lab) writeFile(name string, data []byte) (string, error) {
	path := filepath.Join(l.Dir, name)
	return path, os.WriteFile(path, data, 0o600)
}
