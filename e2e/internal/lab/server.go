package lab

import (
	"crypto/rand"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

const (
	serviceRangeIPv4 = "10.96.0.0/16"
	serviceRangeIPv6 = "fd00:96::/108"

	adminUser = "admin"
	// tenantUser has exactly the documented rights of kvfleet in a tenant. confinedUser has the
	// same, but its Lease may be in any namespace; see confine.
	tenantUser   = "kvfleet"
	confinedUser = "kvfleet-confined"
)

// Scheme knows the built-in kinds, CRDs, kvfleet's, KubeVirt's and Cluster API's.
var Scheme = runtime.NewScheme()

func init() {
	builder := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, apiextensionsv1.AddToScheme, kubevirtv1.AddToScheme,
		clusterv1.AddToScheme, v1alpha1.AddToScheme)
	utilruntime.Must(builder.AddToScheme(Scheme))
}

// Server is one kube-apiserver. Its clients and its kubeconfig are the administrator's.
type Server struct {
	client.WithWatch
	Clientset *kubernetes.Clientset
	Config    *rest.Config
	// Kubeconfig is the path of a file.
	Kubeconfig string

	lab     *Lab
	name    string
	flags   []string
	etcd    *etcd
	process *Process
	// controllers is nil if the server has no kube-controller-manager.
	controllers *Process
}

// writeCredentials makes the keys and tokens that all servers of the lab share.
func (l *Lab) writeCredentials() error {
	certificate, key, err := cert.GenerateSelfSignedCertKey(l.options.Address, nil, nil)
	if err != nil {
		return err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	l.caData, l.tokens = certificate, map[string]string{}
	var tokens []byte
	groups := map[string]string{adminUser: "system:masters", tenantUser: "kvfleet", confinedUser: "kvfleet"}
	for user, group := range groups {
		l.tokens[user] = rand.Text()
		tokens = fmt.Appendf(tokens, "%s,%s,%[2]s,%s\n", l.tokens[user], user, group)
	}
	files := map[string][]byte{"tls.crt": certificate, "tls.key": key, "signing.key": signingKey, "tokens.csv": tokens}
	for name, data := range files {
		if _, err := l.writeFile(name, data); err != nil {
			return err
		}
	}
	return nil
}

func (l *Lab) startServer(name string, storage *etcd, flags ...string) (*Server, error) {
	port := freePort()
	file := func(name string) string { return filepath.Join(l.Dir, name) }
	s := &Server{lab: l, name: name, etcd: storage}
	s.flags = slices.Concat([]string{
		"--etcd-servers=" + storage.url(), "--etcd-prefix=/" + name,
		"--bind-address=" + l.options.Address, "--advertise-address=" + l.options.Address, "--secure-port=" + port,
		"--tls-cert-file=" + file("tls.crt"), "--tls-private-key-file=" + file("tls.key"),
		"--token-auth-file=" + file("tokens.csv"), "--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + file("signing.key"),
		"--service-account-signing-key-file=" + file("signing.key"),
		"--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
		// No controller makes default ServiceAccounts, or lifts the not-ready taint of a new Node.
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
		"--service-cluster-ip-range=" + serviceRangeIPv4 + "," + serviceRangeIPv6,
		"--service-node-port-range=10000-65000",
		"--endpoint-reconciler-type=none",
		// Many tenants and replicas share one user here, and must not queue behind each other.
		"--enable-priority-and-fairness=false", "--max-requests-inflight=0", "--max-mutating-requests-inflight=0",
	}, flags, l.options.ServerFlags)
	s.Config = &rest.Config{
		Host: "https://" + net.JoinHostPort(l.options.Address, port), BearerToken: l.tokens[adminUser],
		TLSClientConfig: rest.TLSClientConfig{CAData: l.caData}, QPS: -1, WarningHandler: rest.NoWarnings{},
	}
	data, err := clientcmd.Write(*kubeconfig(s.Config.Host, l.caData, s.Config.BearerToken))
	if err != nil {
		return nil, err
	}
	if s.Kubeconfig, err = l.writeFile(name+".kubeconfig", data); err != nil {
		return nil, err
	}
	if s.Clientset, err = kubernetes.NewForConfig(s.Config); err != nil {
		return nil, err
	}
	if s.WithWatch, err = client.NewWithWatch(s.Config, client.Options{Scheme: Scheme}); err != nil {
		return nil, err
	}
	return s, s.Start()
}

// Kill ends the API server as a crash would. Its data stays in etcd.
func (s *Server) Kill() { s.process.Kill() }

// Stop ends the API server and its kube-controller-manager for good.
func (s *Server) Stop() {
	if s.controllers != nil {
		s.controllers.Kill()
	}
	s.Kill()
}

// Start runs the API server again after Kill, on the same address, and waits until it is ready.
func (s *Server) Start() (err error) {
	if s.process, err = s.lab.Spawn(s.name, s.lab.Binary("kube-apiserver"), s.flags...); err != nil {
		return err
	}
	err = Poll(s.lab.ctx, startLimit, func() error {
		if s.process.Exited() != nil {
			return nil
		}
		return s.Clientset.RESTClient().Get().AbsPath("/readyz").Do(s.lab.ctx).Error()
	})
	if state := s.process.Exited(); state != nil {
		return fmt.Errorf("kube-apiserver %s: %v\n%s", s.name, state, s.process.logTail())
	}
	return err
}

func (s *Server) startControllers(controllers []string) (err error) {
	flags := []string{
		"--kubeconfig=" + s.Kubeconfig,
		"--controllers=" + strings.Join(controllers, ","), "--leader-elect=false", "--secure-port=0",
	}
	if !s.lab.options.DefaultControllerRates {
		flags = append(flags, "--kube-api-qps=1000", "--kube-api-burst=1000")
	}
	s.controllers, err = s.lab.Spawn(s.name+"-controllers", s.lab.Binary("kube-controller-manager"), flags...)
	return err
}

func (s *Server) configFor(token string) *rest.Config {
	config := rest.CopyConfig(s.Config)
	config.BearerToken = token
	return config
}

// KubeconfigEntry names the one cluster, user and context of the lab's kubeconfigs.
const KubeconfigEntry = "lab"

func kubeconfig(server string, caData []byte, token string) *clientcmdapi.Config {
	return &clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			KubeconfigEntry: {Server: server, CertificateAuthorityData: caData},
		},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{KubeconfigEntry: {Token: token}},
		Contexts: map[string]*clientcmdapi.Context{
			KubeconfigEntry: {Cluster: KubeconfigEntry, AuthInfo: KubeconfigEntry},
		},
		CurrentContext: KubeconfigEntry,
	}
}
