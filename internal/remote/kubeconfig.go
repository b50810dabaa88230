package remote

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kvfleet/kvfleet/internal/policy"
)

// ParseKubeconfig builds a client configuration from the few fields of a kubeconfig that are safe to
// take from outside. A field that would run a program, read a file or weaken TLS is refused by name.
func ParseKubeconfig(data []byte, rules policy.Kubeconfig) (*rest.Config, error) {
	cluster, user, err := currentContext(data)
	if err != nil {
		return nil, err
	}
	if field := forbiddenField(cluster, user); field != "" {
		return nil, fmt.Errorf("the kubeconfig sets %s, which is not allowed", field)
	}
	server, err := url.Parse(cluster.Server)
	if err != nil || !isPlainHTTPS(server) || strings.ContainsAny(cluster.Server, "?#") {
		return nil, errors.New("the kubeconfig's server is not a plain https URL")
	}
	config := &rest.Config{
		Host:        cluster.Server,
		BearerToken: user.Token,
		TLSClientConfig: rest.TLSClientConfig{
			ServerName: cluster.TLSServerName,
			CAData:     cluster.CertificateAuthorityData,
			CertData:   user.ClientCertificateData,
			KeyData:    user.ClientKeyData,
		},
	}
	if rules.Server != "" {
		config.Host, config.ServerName = rules.Server, cmp.Or(config.ServerName, server.Hostname())
	}
	if _, err := rest.TLSConfigFor(config); err != nil {
		return nil, fmt.Errorf("the kubeconfig's certificate data: %w", err)
	}
	return config, nil
}

func isPlainHTTPS(server *url.URL) bool {
	return server.Scheme == "https" && server.Hostname() != "" && server.User == nil
}

func currentContext(data []byte) (*clientcmdapi.Cluster, *clientcmdapi.AuthInfo, error) {
	if len(data) == 0 {
		return nil, nil, errors.New("it is missing or empty")
	}
	file, err := clientcmd.Load(data)
	if err != nil {
		// The parser's message can quote the file, and with it a credential.
		return nil, nil, errors.New("the data is not a kubeconfig in YAML or JSON")
	}
	current := file.Contexts[file.CurrentContext]
	if file.CurrentContext == "" && len(file.Contexts) == 1 {
		for _, only := range file.Contexts {
			current = only
		}
	}
	switch {
	case current == nil:
		return nil, nil, errors.New("the kubeconfig's current-context names no context")
	case file.Clusters[current.Cluster] == nil:
		return nil, nil, errors.New("the kubeconfig's context names no cluster")
	case file.AuthInfos[current.AuthInfo] == nil:
		return nil, nil, errors.New("the kubeconfig's context names no user")
	}
	return file.Clusters[current.Cluster], file.AuthInfos[current.AuthInfo], nil
}

func forbiddenField(cluster *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) string {
	for _, field := range []struct {
		name string
		set  bool
	}{
		{"exec", user.Exec != nil},
		{"auth-provider", user.AuthProvider != nil},
		{"tokenFile", user.TokenFile != ""},
		{"client-certificate", user.ClientCertificate != ""},
		{"client-key", user.ClientKey != ""},
		{"certificate-authority", cluster.CertificateAuthority != ""},
		{"proxy-url", cluster.ProxyURL != ""},
		{"insecure-skip-tls-verify", cluster.InsecureSkipTLSVerify},
		{"as (impersonation)", user.Impersonate != ""},
		{"as-uid (impersonation)", user.ImpersonateUID != ""},
		{"as-groups (impersonation)", len(user.ImpersonateGroups) > 0},
		{"as-user-extra (impersonation)", len(user.ImpersonateUserExtra) > 0},
		{"username or password", user.Username != "" || user.Password != ""},
	} {
		if field.set {
			return field.name
		}
	}
	return ""
}
