//go:build bench

package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

const (
	policyChanges = 3
	policyLabel   = "example.com/revision"
)

// BenchmarkPolicy changes the policy of one tenant in the largest fleet, in which every tenant has an
// override of its own. It fails if the change reconnects anybody or reaches another tenant.
func BenchmarkPolicy(b *testing.B) {
	size := slices.Max(sizes(b, "TENANTS", "20,100,1000", 2))
	b.Run(fmt.Sprint("tenants=", size), func(b *testing.B) {
		f := &fleet{world: newWorld(b, kvfleet, lab.Options{})}
		f.Must(f.Lab.Infra.InstallTenantPolicies())
		f.build(size)
		var body strings.Builder
		body.WriteString(policy)
		for _, tenant := range f.tenants {
			fmt.Fprintf(&body, "  - {tenant: %s, policy: {services: {maxLoadBalancers: 100}}}\n", tenant.ID())
		}
		config, changed := f.MountConfig(body.String()), f.tenants[0].ID()
		f.replicas = []replica{{Replica: f.Run(config.Flag(), fmt.Sprint("--shards=", shards))}}
		f.processes = []*lab.Process{f.replicas[0].Process}
		f.awaitServed(f.workloads...)
		f.awaitEngaged()

		f.stage(b, "file", f.changePolicy("file", func(value string) {
			config.Set(fmt.Sprintf("%s  - {tenant: %s, policy: {services: {labels: {%s: %s}}}}\n",
				&body, changed, policyLabel, value))
		}))
		f.Create(f.Lab.Infra, &v1alpha1.TenantPolicy{
			ObjectMeta: metav1.ObjectMeta{Namespace: lab.SystemNamespace, Name: "grant"},
			Spec:       v1alpha1.Override{Tenant: &changed},
		})
		f.stage(b, "object", f.changePolicy("object", func(value string) {
			lab.Edit(f.Fleet, f.Lab.Infra, lab.SystemNamespace, "grant", func(p *v1alpha1.TenantPolicy) {
				p.Spec.Policy.Services.Labels = map[string]*string{policyLabel: &value}
			})
		}))
	})
}

// changePolicy times setLabel until the first tenant's twins all have the label.
func (f *fleet) changePolicy(prefix string, setLabel func(value string)) func(*testing.B) figures {
	return func(b *testing.B) figures {
		reconciles := func() float64 { return f.scrape(f.replicas[0])("controller_runtime_reconcile_total") }
		f.awaitRest()
		f.resetRequests()
		var took samples
		before, cpu := reconciles(), f.usage().cpuSeconds
		for i := range policyChanges {
			value, began := fmt.Sprint(prefix, i), time.Now()
			setLabel(value)
			for _, w := range f.workloads[:servicesPerTenant] {
				f.Within(limit, w.TwinHas(func(twin *corev1.Service) error {
					return lab.Equal("the label", twin.Labels[policyLabel], value)
				}))
			}
			took = append(took, time.Since(began))
			f.awaitRest()
		}
		cpu = f.usage().cpuSeconds - cpu
		// A reconnection lists. A watch alone may be the routine renewal of one.
		listsSlices := func(r lab.Request) bool { return r.Verb == "list" && r.Resource == "endpointslices" }
		var lists, toOthers lab.Requests
		for i, tenant := range f.tenants {
			requests := tenant.Proxy.Requests()
			lists = append(lists, requests.Where(listsSlices)...)
			if i > 0 {
				toOthers = append(toOthers, requests.Writes()...)
			}
		}
		toInfra := f.Infra.Requests().Unscheduled().Without("tenantpolicies/status", "events").Writes()
		toOthers = append(toOthers, toInfra.Where(func(r lab.Request) bool {
			return r.Namespace != f.tenants[0].Namespace
		})...)
		if len(lists)+len(toOthers) > 0 {
			b.Fatalf("tenants were read again: %v; writes for other tenants: %v", lists.Summary(), toOthers.Summary())
		}
		return figures{
			"slowest-s": took.ms(100) / 1000, "reconnections": float64(len(lists)),
			"writes-for-others": float64(len(toOthers)),
			"reconciles/change": (reconciles() - before) / policyChanges, "cpu-s/change": cpu / policyChanges,
		}
	}
}
