//go:build cluster

package cluster

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

const apiServerPort = 6443

// tenant is an API server in a Pod, with one Local Service. The suite writes its Nodes and slices.
type tenant struct {
	client.Client
	site    *site
	service *corev1.Service
}

// startTenant announces the tenant by a Secret that has no label and the site's name, which only
// the suite's own installation looks for.
func (s *site) startTenant(t *testing.T) *tenant {
	address := s.expose(t, "tenant", apiServerPort).Spec.ClusterIP
	certificate, key, err := cert.GenerateSelfSignedCertKey(address, []net.IP{net.IPv4(127, 0, 0, 1)}, nil)
	must(t, err)
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	must(t, err)
	adminToken, kvfleetToken := rand.Text(), rand.Text()
	must(t, s.Create(interrupted, &corev1.Secret{ObjectMeta: s.meta("tenant"), Data: map[string][]byte{
		"tls.crt": certificate, "tls.key": key, "signing.key": signingKey,
		"tokens.csv": fmt.Appendf(nil, "%s,admin,admin,system:masters\n%s,kvfleet,kvfleet\n", adminToken, kvfleetToken),
	}}))
	s.runPod(t, "tenant", controlPlane())

	admin, err := client.New(&rest.Config{
		Host: "https://" + s.forward(t, "tenant", apiServerPort), BearerToken: adminToken,
		TLSClientConfig: rest.TLSClientConfig{CAData: certificate},
	}, client.Options{Scheme: lab.Scheme})
	must(t, err)
	manifests, err := os.ReadFile(filepath.Join(repository, "config/tenant/rbac.yaml"))
	must(t, err)
	objects, err := lab.DecodeManifests(manifests)
	must(t, err)
	meta := metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "web"}
	service := &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal,
		Ports: []corev1.ServicePort{{Port: nodePort, NodePort: nodePort}}, HealthCheckNodePort: healthCheckNodePort,
	}}
	for _, object := range append(objects, service) {
		await(t, "the tenant to take "+object.GetName(), func() error { return admin.Create(interrupted, object) })
	}

	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			"tenant": {
				Server: fmt.Sprintf("https://%s:%d", address, apiServerPort), CertificateAuthorityData: certificate,
			},
		},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"tenant": {Token: kvfleetToken}},
		Contexts:       map[string]*clientcmdapi.Context{"tenant": {Cluster: "tenant", AuthInfo: "tenant"}},
		CurrentContext: "tenant",
	})
	must(t, err)
	must(t, s.Create(interrupted, &corev1.Secret{
		ObjectMeta: s.meta(s.name), Data: map[string][]byte{"kubeconfig": kubeconfig},
	}))
	return &tenant{Client: admin, site: s, service: service}
}

func controlPlane() corev1.PodSpec {
	return corev1.PodSpec{
		Volumes: []corev1.Volume{
			{Name: "keys", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "tenant"}}},
		},
		Containers: []corev1.Container{
			{
				Name: "etcd", Image: *etcdImage,
				Command: []string{"etcd", "--data-dir=" + scratch + "/etcd", "--unsafe-no-fsync", "--log-level=warn"},
			},
			{
				Name: "kube-apiserver", Image: *apiServerImage,
				Command: []string{
					"kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--tls-cert-file=/keys/tls.crt",
					"--tls-private-key-file=/keys/tls.key",
					"--token-auth-file=/keys/tokens.csv", "--authorization-mode=RBAC",
					"--service-account-issuer=https://kubernetes.default.svc",
					"--service-account-key-file=/keys/signing.key",
					"--service-account-signing-key-file=/keys/signing.key",
					"--service-cluster-ip-range=192.0.2.0/24", "--endpoint-reconciler-type=none",
					"--disable-admission-plugins=TaintNodesByCondition",
				},
				VolumeMounts: []corev1.VolumeMount{{Name: "keys", MountPath: "/keys"}},
				ReadinessProbe: &corev1.Probe{TimeoutSeconds: 5, ProbeHandler: corev1.ProbeHandler{
					HTTPGet: &corev1.HTTPGetAction{
						Scheme: corev1.URISchemeHTTPS, Port: intstr.FromInt32(apiServerPort), Path: "/readyz",
					},
				}},
			},
		},
	}
}

// runOn gives each VM a Node with a ready pod of the Service, in place of its former pods.
func (tn *tenant) runOn(t *testing.T, vms ...*vm) {
	var endpoints []discoveryv1.Endpoint
	for i, v := range vms {
		must(t, client.IgnoreAlreadyExists(tn.Create(interrupted, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: v.name}, Spec: corev1.NodeSpec{ProviderID: "kubevirt://" + v.name},
			Status: corev1.NodeStatus{
				Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
				NodeInfo:   corev1.NodeSystemInfo{BootID: rand.Text()},
			},
		})))
		endpoints = append(endpoints, discoveryv1.Endpoint{
			Addresses: []string{fmt.Sprintf("198.51.100.%d", i+1)}, NodeName: &v.name,
		})
	}
	slice := &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4, ObjectMeta: metav1.ObjectMeta{
		Namespace: tn.service.Namespace, Name: tn.service.Name,
		Labels: map[string]string{discoveryv1.LabelServiceName: tn.service.Name},
	}}
	_, err := controllerutil.CreateOrUpdate(interrupted, tn, slice, func() error {
		slice.Endpoints, slice.Ports = endpoints, []discoveryv1.EndpointPort{{Port: new(int32(nodePort))}}
		return nil
	})
	must(t, err)
}

// twin waits for the Service's twin.
func (tn *tenant) twin(t *testing.T) *corev1.Service {
	var twin corev1.Service
	await(t, "the twin", func() error { return tn.site.get((&lab.Service{Service: tn.service}).TwinName(), &twin) })
	return &twin
}
