package lab

import (
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// tenantLabel says which tenant of a shared API server a Node belongs to.
const tenantLabel = "lab.kvfleet.io/tenant"

// confine presents part of a shared API server as a whole cluster: the Services, slices and Pods of
// home, the Nodes labelled for it, and the Leases of system as those of kube-system.
func confine(home, system string) Fault {
	leases := Disguise(system, metav1.NamespaceSystem)
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		r = r.Clone(r.Context())
		switch u := r.URL; {
		case ParseRequest(r).Resource == "leases":
			leases(w, r, server)
			return
		case u.Path == "/api/v1/nodes":
			query := u.Query()
			query.Set("labelSelector", strings.Join(append(query["labelSelector"], tenantLabel+"="+home), ","))
			u.RawQuery = query.Encode()
		case u.Path == "/api/v1/services", u.Path == "/api/v1/pods",
			u.Path == "/apis/discovery.k8s.io/v1/endpointslices":
			at := strings.LastIndex(u.Path, "/")
			u.Path = u.Path[:at] + "/namespaces/" + home + u.Path[at:]
		}
		server.ServeHTTP(w, r)
	}
}
