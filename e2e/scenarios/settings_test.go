package scenarios

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func TestDryRunLogsWritesAndMakesNone(t *testing.T) {
	s := newScene(t).serve()
	s.replica.Stop()
	s.web.RunOn(s.vms[2])
	fresh, joined := s.tenant.NewService("fresh"), s.tenant.NewVM().Join(lab.Uninitialized)
	s.Infra.ResetRequests()
	s.tenant.Proxy.ResetRequests()
	replica := s.Run("--dry-run")
	s.Eventually(
		replica.Logged(s.web.TwinName()+"-ipv4-0", "endpoint "+s.vms[2].IPv4+": <none> -> ready on "+s.vms[2].Host),
		replica.Logged(fresh.TwinName(), "externalTrafficPolicy: <none> -> Local"),
		replica.Logged(joined.Node, "providerID: <none> -> kubevirt://"+joined.Name),
	)
	s.Consistently(quiet, func() error {
		return lab.Equal("writes", append(s.Infra.Requests(), s.tenant.Proxy.Requests()...).Writes(), nil)
	})
}

func TestControllersCanRunAlone(t *testing.T) {
	t.Parallel()
	cloudConfig := func(content string) func(*lab.Fleet) string {
		return func(f *lab.Fleet) string { return "--cloud-config=" + f.File("cloud-config", content) }
	}
	controllers := func(names string) func(*lab.Fleet) string {
		return func(*lab.Fleet) string { return "--controllers=" + names }
	}
	for name, test := range map[string]struct {
		flag                 func(*lab.Fleet) string
		twins, slices, nodes bool
	}{
		"node":                  {flag: controllers("node"), nodes: true},
		"loadbalancer":          {flag: controllers("loadbalancer"), twins: true},
		"loadBalancer disabled": {flag: cloudConfig("loadBalancer: {enabled: false}"), nodes: true},
		"instancesV2 disabled":  {flag: cloudConfig("instancesV2: {enabled: false}"), twins: true, slices: true},
		"selectorless":          {flag: cloudConfig("loadBalancer: {selectorless: true}"), twins: true, nodes: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			joined := s.tenant.NewVM().Join(lab.Uninitialized)
			outcome := []lab.Check{
				s.Run(test.flag(s.Fleet)).HasTenants(1, "engaged"),
				tainted(joined, lab.UninitializedTaint, !test.nodes),
			}
			switch {
			case test.slices:
				outcome = append(outcome, s.web.HasAddress, s.web.RoutesTo(s.vms[:2]...))
			case test.twins:
				outcome = append(outcome, s.web.HasAddress, sliceManagers(s.web))
			default:
				outcome = append(outcome, s.web.NoTwin, finalizers(s.web))
			}
			s.Eventually(outcome...)
			s.Consistently(quiet, outcome...)
		})
	}
}

func TestCloudConfigOfKCCMIsHonoured(t *testing.T) {
	s := newScene(t)
	outside := s.BuildTenant(lab.TenantOptions{Namespace: s.NewNamespace()}).AnnounceByCluster()
	joined := s.tenant.NewVM().Join(lab.Uninitialized)
	s.ClusterWide = true // the file's namespace confines it
	s.serve("--kubeconfig=", "--cloud-config="+s.File("cloud-config", fmt.Sprintf(`
kubeconfig: %s
namespace: %s
infraLabels: {billing: team-a}
loadBalancer: {enabled: true, enableEPSController: true, creationPollInterval: 5, creationPollTimeout: 60}
instancesV2: {enabled: true, zoneAndRegionEnabled: false}
`, s.Infra.KubeconfigFile(), s.Namespace)))
	s.Eventually(
		twinLabel(s.web, "billing", "team-a"),
		initialised(joined),
		nodeLabel(joined, corev1.LabelTopologyZone, ""),
	)
	s.Consistently(quiet, uncontacted(outside.Proxy))
}

func TestInstancesKeepToTheirOwnTwins(t *testing.T) {
	s := newScene(t).serve()
	s.replica.Stop()
	s.web.RunOn(s.vms[2])
	twin := s.twin()
	s.Instance += "-other"
	s.Eventually(s.Run().HasTenants(1, "engaged"))
	s.Consistently(pastGrace, untouched(s.Lab.Infra, twin), s.web.RoutesTo(s.vms[:2]...))
}

func sample(f *lab.Fleet, name string) string {
	return "--config=" + filepath.Join(f.Lab.Root, "config", "samples", name)
}

func TestCozystackSampleFindsKamajisSecret(t *testing.T) {
	f := newFleet(t)
	tenant := f.BuildTenant(lab.TenantOptions{Name: "kubernetes-shop", VMs: 2})
	tenant.CreateCluster()
	tenant.PutSecret("kubernetes-shop-admin-kubeconfig", "super-admin.svc", tenant.Proxy.Kubeconfig(), nil)
	web := tenant.NewService("web", lab.ClusterPolicy)
	f.Run(sample(f, "cozystack.yaml"))
	f.Eventually(web.RoutesTo(tenant.VMs...), twinLabel(web, "apps.cozystack.io/application.name", "shop"))
}

func TestKubermaticSampleFindsTenantsByTheSecretsName(t *testing.T) {
	f := newFleet(t)
	name := f.Lab.Unique("id")
	tenant := f.BuildTenant(lab.TenantOptions{Name: name, Namespace: f.AddNamespace("cluster-" + name), VMs: 1})
	tenant.PutSecret("internal-admin-kubeconfig", "kubeconfig", tenant.Proxy.Kubeconfig(), nil)
	f.Run(sample(f, "kubermatic.yaml"))
	f.Eventually(tenant.NewService("web").RunOn(tenant.VMs...).RoutesTo(tenant.VMs...))
}

func TestPolicyReplacesTheKubeconfigsServer(t *testing.T) {
	s := newScene(t)
	decoy := s.BuildTenant(lab.TenantOptions{}).Proxy
	s.tenant.PublishKubeconfig(s.tenant.Proxy.Kubeconfig(func(c *cluster, _ *user) { c.Server = decoy.URL() }))
	s.serve(defaults(s.Fleet, fmt.Sprintf("kubeconfig: {server: %q}", s.tenant.Proxy.URL())))
	s.Must(uncontacted(decoy)())
}

func TestVMsMayHaveOtherLabelsAndAnotherNamespace(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(1) // this VM is beside the Cluster, where the policy does not look
	tenant.VMNamespace = f.AddNamespace(f.Namespace + "-vms")
	usualLabels := tenant.NewVM().Join()
	vm := tenant.NewVM(
		func(vmi *lab.VMI) { vmi.Labels = map[string]string{"guest": tenant.Name, "role": "node"} },
	).Join(
		lab.Uninitialized,
	)
	local, cluster := tenant.NewService(
		"local",
	).RunOn(
		tenant.VMs[0],
		usualLabels,
		vm,
	), tenant.NewService(
		"cluster",
		lab.ClusterPolicy,
	)
	f.Run(
		"--shards=4",
		defaults(f, `vms: {namespace: "{{.Namespace}}-vms", labels: {guest: "{{.Name}}"}, workerLabels: {role: node}},
		endpoints: {cluster: Selector}`),
	)
	f.Eventually(
		local.HasAddress,
		local.RoutesTo(vm),
		initialised(vm),
		twinSelector(cluster, map[string]string{"guest": tenant.Name, "role": "node"}),
	)
}

func TestBadStartEndsWithOneLineThatNamesTheCause(t *testing.T) {
	f := newFleet(t)
	down := f.NewProxy(f.Lab.Infra.Config)
	down.Down()
	withoutKubeVirt := f.Lab.Tenants[0].Kubeconfig
	for flag, cause := range map[string]string{
		"--no-such-flag":                           "no-such-flag",
		"--shards=0":                               "--shards",
		"--controllers=loadbalancer,route":         "route",
		"--cluster-selector=a b":                   "--cluster-selector",
		"--namespaces=Not_A_Name":                  "--namespaces",
		"--instance=Not_A_Name":                    "--instance",
		"--offboard-grace=-1s":                     "--offboard-grace",
		"--metrics-cert-dir=" + t.TempDir():        "tls.crt",
		"--context=missing":                        "missing",
		"--kubeconfig=" + f.Lab.Dir + "/missing":   "missing",
		"--kubeconfig=" + down.KubeconfigFile():    strings.TrimPrefix(down.URL(), "https://"),
		"--kubeconfig=" + withoutKubeVirt:          "KubeVirt",
		"--config=" + f.Lab.Dir + "/missing":       "missing",
		f.Config("defaults:\n  servces: {}\n"):     "line 4",
		"--cloud-config=" + f.File("c", "ns: a\n"): "ns",
	} {
		args := append(
			[]string{
				"run",
				"--metrics-bind-address=0",
				"--metrics-secure",
				"--health-probe-bind-address=0",
				"--namespaces=" + f.Namespace,
			},
			f.Flags()...)
		result := f.Exec(append(args, flag)...)
		if result.ExitCode == 0 || strings.Count(result.Stderr, "\n") != 1 || !strings.Contains(result.Stderr, cause) {
			t.Errorf("%s: want a failure with one line that has %q, got %+v", flag, cause, result)
		}
	}
}

func TestReadinessWaitsForTheInfraCachesAlone(t *testing.T) {
	s := newScene(t)
	s.tenant.Proxy.Inject(lab.Hang)
	noShard := func(r lab.Request) bool { return r.Resource == "leases" && r.IsWrite() }
	s.Infra.Inject(
		lab.Fault(lab.Hang).When(func(r lab.Request) bool { return noShard(r) || r.Resource == "endpointslices" }),
	)
	replica := s.Run()
	s.Eventually(replica.Healthy)
	s.Consistently(quiet, func() error { return lab.Equal("ready", replica.Ready() == nil, false) })

	s.Infra.Inject(lab.Fault(lab.Hang).When(noShard))
	s.Infra.Cut()
	s.Eventually(replica.Ready, replica.Reports(0, "kvfleet_shards_owned"))
}
