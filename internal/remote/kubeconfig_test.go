package remote

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/kvfleet/kvfleet/internal/policy"
)

func kubeconfig(cluster, user string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {%s}}]
users: [{name: u, user: {token: s3cret, %s}}]
`, cluster, user)
}

const server = `server: "https://api.example:6443", `

func TestKubeconfigRefusals(t *testing.T) {
	plain := kubeconfig(server, "")
	for data, want := range map[string]string{
		kubeconfig(server, "exec: {command: sh}"):                             "exec",
		kubeconfig(server, "auth-provider: {name: oidc}"):                     "auth-provider",
		kubeconfig(server, "tokenFile: /token"):                               "tokenFile",
		kubeconfig(server, "client-certificate: /crt"):                        "client-certificate",
		kubeconfig(server, "client-key: /key"):                                "client-key",
		kubeconfig(server, "as: root"):                                        "as (impersonation)",
		kubeconfig(server, "as-uid: x"):                                       "as-uid",
		kubeconfig(server, "as-groups: [x]"):                                  "as-groups",
		kubeconfig(server, "as-user-extra: {x: [z]}"):                         "as-user-extra",
		kubeconfig(server, "password: s3cret"):                                "password",
		kubeconfig(server+"certificate-authority: /ca", ""):                   "certificate-authority",
		kubeconfig(server+"proxy-url: 'http://proxy.example'", ""):            "proxy-url",
		kubeconfig(server+"insecure-skip-tls-verify: true", ""):               "insecure-skip-tls-verify",
		kubeconfig(server+"certificate-authority-data: AAAA", ""):             "certificate data",
		kubeconfig("server: 'http://api.example'", ""):                        "https",
		kubeconfig("server: 'api.example:6443'", ""):                          "https",
		kubeconfig("server: 'https://u:s3cret@api.example'", ""):              "https",
		kubeconfig("server: 'https://api.example/x?path='", ""):               "https",
		strings.Replace(plain, "current-context: c", "current-context: d", 1): "current-context",
		strings.Replace(plain, "cluster: c,", "cluster: d,", 1):               "no cluster",
		strings.Replace(plain, "user: u}", "user: v}", 1):                     "no user",
		"s3cret: [": "not a kubeconfig",
		"":          "empty",
	} {
		_, err := ParseKubeconfig([]byte(data), policy.Kubeconfig{})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("got %v, want an error that names %q and no credential, for\n%s", err, want, data)
		}
	}
}

func TestKubeconfigAsPeopleSaveIt(t *testing.T) {
	plain := kubeconfig(server, "")
	for name, data := range map[string]string{
		"plain":              plain,
		"CRLF":               strings.ReplaceAll(plain, "\n", "\r\n"),
		"BOM":                "\ufeff" + plain,
		"comment and marker": "# tenant\n---\n" + plain,
		"no current-context": strings.Replace(plain, "current-context: c\n", "", 1),
		"an unused exec user": strings.Replace(plain, "users: [",
			"users: [{name: other, user: {exec: {command: sh}}}, ", 1),
	} {
		config, err := ParseKubeconfig([]byte(data), policy.Kubeconfig{})
		if err != nil || config.Host != "https://api.example:6443" ||
			config.BearerToken != "s3cret" || config.ExecProvider != nil {
			t.Errorf("%s: got %v, %v", name, config, err)
		}
	}
}

func TestAnotherServerIsCheckedAgainstTheKubeconfigsName(t *testing.T) {
	rules := policy.Kubeconfig{Server: "https://api.blue.svc:6443"}
	config, err := ParseKubeconfig([]byte(kubeconfig(server, "")), rules)
	if err != nil || config.Host != "https://api.blue.svc:6443" || config.ServerName != "api.example" {
		t.Errorf("got %v, %v", config, err)
	}
}

func TestCheckAddress(t *testing.T) {
	narrowed := []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12"), netip.MustParsePrefix("169.254.0.0/16")}
	for address, want := range map[string][2]bool{ // allowed by default, and when narrowed
		"10.96.0.1": {true, true}, "::ffff:10.96.0.1": {true, true},
		"127.0.0.1": {true, false}, "::1": {true, false}, "192.0.2.1": {true, false}, "fd00::1": {true, false},
		"169.254.0.9": {}, "::ffff:169.254.0.9": {}, "fe80::1%eth0": {}, "0.0.0.0": {}, "::": {}, "224.0.0.1": {},
	} {
		for i, allowed := range [][]netip.Prefix{nil, narrowed} {
			err := checkAddress(netip.MustParseAddr(address), allowed)
			if errors.Is(err, ErrAddressRefused) == want[i] {
				t.Errorf("%s within %v: got %v", address, allowed, err)
			}
		}
	}
}
