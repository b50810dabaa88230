package lab

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// SystemNamespace holds kvfleet's ServiceAccount and Leases.
	SystemNamespace = "kvfleet-system"
	// Hosts is the number of infra Nodes.
	Hosts = 4
	// Region is the region of every infra Node.
	Region = "lab"
)

// Host names the infra Node with the given index.
func Host(index int) string { return fmt.Sprintf("host-%d", index%Hosts+1) }

// Zone returns the zone of an infra Node.
func Zone(host string) string { return "zone-of-" + host }

func (s *Server) installInfra() error {
	const kubeVirt = "e2e/internal/lab/crds/kubevirt.io_"
	if err := s.installCRDs(kubeVirt+"virtualmachineinstances.yaml", kubeVirt+"virtualmachines.yaml"); err != nil {
		return err
	}
	if !s.lab.options.WithoutReports {
		if err := s.InstallTenantReports(); err != nil {
			return err
		}
	}
	for i := range Hosts {
		labels := map[string]string{corev1.LabelTopologyZone: Zone(Host(i)), corev1.LabelTopologyRegion: Region}
		if err := s.ensure(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: Host(i), Labels: labels}}); err != nil {
			return err
		}
	}
	return s.InstallRBAC()
}

// InstallClusterAPI installs Cluster API's Cluster CRD. Given a version, it has only that one, as
// in an older release.
func (s *Server) InstallClusterAPI(only ...string) error {
	return s.installClusterAPICRD("clusters", only)
}

// InstallMachines installs Cluster API's Machine CRD.
func (s *Server) InstallMachines() error { return s.installClusterAPICRD("machines", nil) }

func (s *Server) installClusterAPICRD(resource string, only []string) error {
	path, err := s.lab.clusterAPICRDPath(resource)
	if err != nil {
		return err
	}
	objects, err := s.lab.readManifests(path)
	if err != nil {
		return err
	}
	crd := objects[0].(*apiextensionsv1.CustomResourceDefinition)
	if len(only) > 0 {
		unwanted := func(v apiextensionsv1.CustomResourceDefinitionVersion) bool {
			return !slices.Contains(only, v.Name)
		}
		crd.Spec.Versions = slices.DeleteFunc(crd.Spec.Versions, unwanted)
		crd.Spec.Versions[len(crd.Spec.Versions)-1].Storage = true
	}
	return s.installCRD(crd)
}

func (s *Server) installCRDs(paths ...string) error {
	crds, err := s.lab.readManifests(paths...)
	if err != nil {
		return err
	}
	for _, crd := range crds {
		if err := s.installCRD(crd.(*apiextensionsv1.CustomResourceDefinition)); err != nil {
			return err
		}
	}
	return nil
}

// ApplyFiles creates or replaces the objects in some files, as an operator's `kubectl apply` does.
func (s *Server) ApplyFiles(paths ...string) error {
	objects, err := s.lab.readManifests(paths...)
	if err != nil {
		return err
	}
	for _, object := range objects {
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return s.createOrReplace(object) })
		if err != nil {
			return fmt.Errorf("applying %T %s: %w", object, object.GetName(), err)
		}
	}
	return nil
}

func (s *Server) createOrReplace(object client.Object) error {
	stored := object.DeepCopyObject().(client.Object)
	err := s.Get(s.lab.ctx, client.ObjectKeyFromObject(object), stored)
	if apierrors.IsNotFound(err) {
		return s.Create(s.lab.ctx, object)
	}
	if err != nil {
		return err
	}
	object.SetResourceVersion(stored.GetResourceVersion())
	return s.Update(s.lab.ctx, object)
}

func (s *Server) installCRD(crd *apiextensionsv1.CustomResourceDefinition) error {
	if err := s.ensure(crd); err != nil {
		return err
	}
	return Poll(s.lab.ctx, startLimit, func() error {
		list := &metav1.PartialObjectMetadataList{}
		list.APIVersion, list.Kind = crd.Spec.Group+"/"+crd.Spec.Versions[0].Name, crd.Spec.Names.ListKind
		return s.List(s.lab.ctx, list)
	})
}

// InstallRBAC creates the ServiceAccount and the roles that ship in config/rbac.
func (s *Server) InstallRBAC() error {
	roles := cmp.Or(s.lab.options.Roles, "config/rbac/role.yaml")
	objects, err := s.lab.readManifests("config/rbac/service_account.yaml", roles, "config/rbac/role_binding.yaml")
	if err != nil {
		return err
	}
	if err := s.ensure(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: SystemNamespace}}); err != nil {
		return err
	}
	return s.ensure(objects...)
}

// ServiceAccountConfig returns a client configuration with a fresh token of a ServiceAccount.
func (s *Server) ServiceAccountConfig(namespace, name string) (*rest.Config, error) {
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(30 * 24 * 3600))},
	}
	request, err := s.Clientset.CoreV1().ServiceAccounts(namespace).CreateToken(s.lab.ctx, name, request,
		metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	return s.configFor(request.Status.Token), nil
}

// installTenantRoles applies config/tenant, and grants the same rules cluster-wide to confinedUser.
func (s *Server) installTenantRoles() error {
	objects, err := s.lab.readManifests("config/tenant/rbac.yaml")
	if err != nil {
		return err
	}
	confined := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: confinedUser}}
	for _, object := range objects {
		switch role := object.(type) {
		case *rbacv1.ClusterRole:
			confined.Rules = append(confined.Rules, role.Rules...)
		case *rbacv1.Role:
			confined.Rules = append(confined.Rules, role.Rules...)
		}
	}
	return s.ensure(append(objects, confined, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: confinedUser},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: confinedUser},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: confinedUser}},
	})...)
}

// ensure creates the objects that do not exist yet.
func (s *Server) ensure(objects ...client.Object) error {
	for _, object := range objects {
		if err := s.Create(s.lab.ctx, object); client.IgnoreAlreadyExists(err) != nil {
			return fmt.Errorf("creating %T %s: %w", object, object.GetName(), err)
		}
	}
	return nil
}

// readManifests decodes YAML files, whose paths are absolute or start at the top of the repository.
func (l *Lab) readManifests(paths ...string) ([]client.Object, error) {
	var objects []client.Object
	for _, path := range paths {
		if !filepath.IsAbs(path) {
			path = filepath.Join(l.Root, path)
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		decoded, err := DecodeManifests(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		objects = append(objects, decoded...)
	}
	return objects, nil
}

// DecodeManifests returns the typed objects of a stream of YAML documents.
func DecodeManifests(data []byte) ([]client.Object, error) {
	var objects []client.Object
	decoder := serializer.NewCodecFactory(Scheme).UniversalDeserializer()
	for documents := yaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data))); ; {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		if err == nil {
			document, err = yaml.ToJSON(document)
		}
		if err != nil {
			return nil, err
		}
		if string(document) == "null" { // only comments
			continue
		}
		object, _, err := decoder.Decode(document, nil, nil)
		if err != nil {
			return nil, err
		}
		objects = append(objects, object.(client.Object))
	}
}
