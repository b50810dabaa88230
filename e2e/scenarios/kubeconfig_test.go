package scenarios

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

type (
	cluster = clientcmdapi.Cluster
	user    = clientcmdapi.AuthInfo
)

func TestDangerousKubeconfigsAreRefusedByField(t *testing.T) {
	s := newScene(t)
	marker, file := filepath.Join(t.TempDir(), "plugin-ran"), s.File("local", "not for tenants")
	edits := map[string]func(*cluster, *user){
		"exec": func(_ *cluster, u *user) {
			u.Token, u.Exec = "", &clientcmdapi.ExecConfig{
				APIVersion:      "client.authentication.k8s.io/v1",
				Command:         "touch",
				Args:            []string{marker},
				InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
			}
		},
		"auth-provider": func(_ *cluster, u *user) {
			u.AuthProvider = &clientcmdapi.AuthProviderConfig{Name: "oidc"}
		},
		"tokenFile":             func(_ *cluster, u *user) { u.TokenFile = file },
		"client-certificate":    func(_ *cluster, u *user) { u.ClientCertificate = file },
		"client-key":            func(_ *cluster, u *user) { u.ClientKey = file },
		"as":                    func(_ *cluster, u *user) { u.Impersonate = "someone" },
		"as-groups":             func(_ *cluster, u *user) { u.ImpersonateGroups = []string{"system:masters"} },
		"certificate-authority": func(c *cluster, _ *user) { c.CertificateAuthority = file },
		"proxy-url":             func(c *cluster, _ *user) { c.ProxyURL = c.Server },
		"insecure-skip-tls-verify": func(c *cluster, _ *user) {
			c.CertificateAuthorityData, c.InsecureSkipTLSVerify = nil, true
		},
		"https": func(c *cluster, _ *user) {
			c.Server = strings.Replace(c.Server, "https:", "http:", 1)
		},
	}
	tenants := map[string]*lab.Tenant{}
	for field, edit := range edits {
		tenants[field] = s.BuildTenant(lab.TenantOptions{})
		tenants[field].PublishKubeconfig(tenants[field].Proxy.Kubeconfig(edit))
		tenants[field].CreateCluster()
	}
	s.serve()
	s.Eventually(s.replica.HasTenants(len(edits), "refused"))
	for field, tenant := range tenants {
		s.Eventually(tenant.HasEvent("TenantRefused", field), uncontacted(tenant.Proxy))
		s.Must(lacks("the log", s.replica.Log(), tenant.Proxy.Token()))
	}
	if _, err := os.Stat(marker); err == nil {
		t.Error("the exec plugin ran")
	}
}

func TestMalformedSecretIsReportedOnceAndHeals(t *testing.T) {
	f := newFleet(t)
	tenant := f.BuildTenant(lab.TenantOptions{VMs: 1})
	tenant.PutSecret(
		tenant.Name,
		"kubeconfig",
		[]byte("\xff{{ token: hunter2"),
		map[string]string{lab.KubeconfigLabel: "true"},
	)
	replica := f.Run()
	f.Eventually(replica.HasTenants(1, "refused"), tenant.HasEvent("TenantRefused", ""))
	f.Consistently(quiet, eventCount(tenant.Events, "TenantRefused", 1))
	f.Must(lacks("the log", replica.Log(), "hunter2"))

	f.Eventually(tenant.AnnounceBySecret().NewService("web").HasAddress)
}

func TestRedirectIsNotFollowed(t *testing.T) {
	f := newFleet(t)
	tenant, target := f.NewTenant(0), f.BuildTenant(lab.TenantOptions{})
	tenant.Proxy.Inject(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		http.Redirect(w, r, target.Proxy.URL()+r.URL.RequestURI(), http.StatusTemporaryRedirect)
	})
	replica := f.Run()
	f.Eventually(replica.HasTenants(1, "unreachable"))
	f.Must(uncontacted(target.Proxy)())
}

func TestServerOutsideTheAllowedRangesIsNotDialled(t *testing.T) {
	s := newScene(t)
	outside := s.NewTenant(0)
	s.serve(s.Config(`
defaults: {kubeconfig: {allowedCIDRs: [127.0.0.0/8]}}
overrides: [{tenant: ` + outside.ID() + `, policy: {kubeconfig: {allowedCIDRs: [192.0.2.0/24]}}}]`))
	s.Eventually(s.replica.Logged(outside.Name, "127.0.0.1"))
	s.Must(uncontacted(outside.Proxy)())
}

func TestServerCertificateIsVerified(t *testing.T) {
	f := newFleet(t)
	tenant := f.BuildTenant(lab.TenantOptions{})
	tenant.PublishKubeconfig(
		tenant.Proxy.Kubeconfig(func(c *cluster, _ *user) { c.TLSServerName = "someone-else.invalid" }),
	)
	tenant.CreateCluster()
	replica := f.Run()
	f.Eventually(replica.HasTenants(1, "unreachable"), replica.Logged(tenant.Name, "certificate"))
	f.Must(uncontacted(tenant.Proxy)())
}

func TestRotatedCredentialsCatchUpWithWhatWasMissed(t *testing.T) {
	s := newScene(t).serve()
	old := s.tenant.Proxy.Token()
	s.tenant.Proxy.Revoke()
	s.Eventually(s.replica.HasTenants(1, "unreachable"), s.tenant.HasEvent("TenantLost", ""))
	s.web.RunOn(s.vms[2])
	s.Consistently(quiet, s.web.RoutesTo(s.vms[:2]...))

	s.tenant.PublishKubeconfig(s.tenant.Proxy.Kubeconfig())
	s.Eventually(s.web.RoutesTo(s.vms[2]))
	s.Must(lacks("the log", s.replica.Log(), old, s.tenant.Proxy.Token(), s.Infra.Token()))
}

func TestOldConnectionServesUntilANewSecretWorks(t *testing.T) {
	s := newScene(t).serve()
	s.tenant.PublishKubeconfig([]byte("no kubeconfig"))
	s.Eventually(s.tenant.HasEvent("TenantRefused", ""))
	s.movePods(s.vms[0])

	// The same tenant at another address, which at first does not answer.
	next := s.BuildTenant(lab.TenantOptions{Home: s.tenant.Home}).Proxy
	next.Inject(lab.Hang)
	s.tenant.PublishKubeconfig(next.Kubeconfig())
	s.Eventually(func() error { return lab.Equal("the new server was tried", len(next.Requests()) > 0, true) })
	s.movePods(s.vms[1])

	next.Up()
	next.Cut()
	s.Eventually(tried(next, 1, "watch endpointslices"), s.replica.HasTenants(1, "engaged"))
	s.tenant.Proxy.Down()
	s.movePods(s.vms[2])
}

func TestLostSecretCutsNoTraffic(t *testing.T) {
	s := newScene(t).serve()
	uninterrupted := s.web.Uninterrupted()
	s.tenant.DeleteSecret(s.tenant.Name + "-kubeconfig")
	s.replica.Stop()
	s.Run()
	s.vms[0].Migrate()
	s.Eventually(s.web.RoutesTo(s.vms[:2]...))
	s.Consistently(pastGrace, uninterrupted, s.web.RoutesTo(s.vms[:2]...))
}
