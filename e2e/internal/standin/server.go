package standin

import (
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

var decoder = serializer.NewCodecFactory(lab.Scheme).UniversalDeserializer()

// Server serves many Clusters on one loopback port, over TLS and HTTP/2. A request's token picks the Cluster.
type Server struct {
	server *httptest.Server
	// clusters has each *Cluster under its Authorization header.
	clusters sync.Map
}

// Start returns a Server with no Cluster.
func Start() *Server {
	s := &Server{}
	s.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c, known := s.clusters.Load(r.Header.Get("Authorization")); !known {
			refuse(w, apierrors.NewUnauthorized("no cluster has this token"))
		} else if err := c.(*Cluster).serve(w, r); err != nil {
			refuse(w, err)
		}
	}))
	s.server.EnableHTTP2, s.server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	s.server.StartTLS()
	return s
}

// Stop does not wait for open watches.
func (s *Server) Stop() { _ = s.server.Config.Close() }

// Add serves a Cluster, and returns its kubeconfig.
func (s *Server) Add(c *Cluster) []byte {
	const entry = "standin"
	token, ca := rand.Text(), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.server.Certificate().Raw})
	s.clusters.Store("Bearer "+token, c)
	return must(clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{entry: {Server: s.server.URL, CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{entry: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{entry: {Cluster: entry, AuthInfo: entry}},
		CurrentContext: entry,
	}))
}

func refuse(w http.ResponseWriter, err error) {
	refusal, isStatus := errors.AsType[*apierrors.StatusError](err)
	if !isStatus {
		refusal = apierrors.NewBadRequest(err.Error())
	}
	status := refusal.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	format{}.answer(w, int(status.Code), must(json.Marshal(status)))
}

// serve takes a subresource for the whole object.
func (c *Cluster) serve(w http.ResponseWriter, r *http.Request) error {
	request := lab.ParseRequest(r)
	c.mu.Lock()
	c.requests = append(c.requests, request)
	c.mu.Unlock()
	plural, _, _ := strings.Cut(request.Resource, "/")
	k := kindsByPlural[plural]
	if k == nil {
		return apierrors.NewNotFound(schema.GroupResource{Resource: plural}, request.Name)
	}
	as := formatOf(k, r)
	wanted, err := parseSelection(request.Namespace, r.URL.Query())
	switch {
	case err != nil:
		return err
	case request.Verb == "watch":
		return c.watch(w, r, wanted, as)
	case request.Verb == "list":
		c.list(w, r.URL.Query(), wanted, as)
		return nil
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	result, err := c.serveOne(k, request, r.Header.Get("Content-Type"), body)
	if err != nil {
		return err
	}
	as.answer(w, http.StatusOK, as.object(result))
	if request.Verb == "create" && c.Created != nil {
		c.Created(k.decode(result.data))
	}
	return nil
}

func (c *Cluster) serveOne(k *kind, request lab.Request, contentType string, body []byte) (*stored, error) {
	object := k.empty()
	if request.Verb == "create" || request.Verb == "update" {
		if _, _, err := decoder.Decode(body, &k.GroupVersionKind, object); err != nil {
			return nil, err
		}
		object.SetNamespace(request.Namespace)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch request.Verb {
	case "create":
		return c.create(k, object)
	case "update":
		return c.update(k, object)
	case "delete":
		return c.delete(k, request.Namespace, request.Name)
	}
	current, err := c.get(k, request.Namespace, request.Name)
	if err != nil || request.Verb == "get" {
		return current, err
	}
	if err := patch(k.decode(current.data), types.PatchType(contentType), body, object); err != nil {
		return nil, err
	}
	return c.update(k, object)
}

func patch(original client.Object, patchType types.PatchType, changes []byte, into client.Object) (err error) {
	data := must(json.Marshal(original))
	switch patchType {
	case types.MergePatchType:
		data, err = jsonpatch.MergePatch(data, changes)
	case types.JSONPatchType:
		var operations jsonpatch.Patch
		if operations, err = jsonpatch.DecodePatch(changes); err != nil {
			return err
		}
		data, err = operations.Apply(data)
	case types.StrategicMergePatchType:
		data, err = strategicpatch.StrategicMergePatch(data, changes, original)
	default:
		err = fmt.Errorf("the stand-in takes no %s", patchType)
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}
