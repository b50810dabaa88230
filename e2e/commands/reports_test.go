package commands

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
	"github.com/kvfleet/kvfleet/pkg/apis/v1alpha1"
)

// reportSays holds when `kubectl get tenantreport` would show these first columns after the name.
func (f fleet) reportSays(tenant *lab.Tenant, want string) lab.Check {
	return func() error {
		var table metav1.Table
		err := f.Lab.Infra.Clientset.CoreV1().RESTClient().Get().
			AbsPath("/apis/kvfleet.io/v1alpha1/namespaces", tenant.Namespace, "tenantreports", tenant.Name).
			SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").Do(f.Context()).Into(&table)
		if err != nil {
			return err
		}
		if got := fmt.Sprintln(table.Rows[0].Cells[1:]...); !strings.HasPrefix(got, want+" ") {
			return fmt.Errorf("the report shows %q, want %q", got, want)
		}
		return nil
	}
}

func (f fleet) report(tenant *lab.Tenant) (*v1alpha1.TenantReport, error) {
	return lab.Get[v1alpha1.TenantReport](f.Lab.Infra, tenant.Namespace, tenant.Name)
}

func (f fleet) noReport(tenant *lab.Tenant) lab.Check {
	return func() error {
		_, err := f.report(tenant)
		return lab.Equal("the report is gone", apierrors.IsNotFound(err), true)
	}
}

func forReports(r lab.Request) bool { return strings.HasPrefix(r.Resource, "tenantreports") }

func TestAReportFollowsItsTenant(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(2)
	web := tenant.NewService("web").RunOn(tenant.VMs...)
	earlier := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Namespace: lab.SystemNamespace, Name: f.Instance + "-report-0-of-1",
		Labels: map[string]string{
			"kvfleet.io/instance": f.Instance, "kvfleet.io/lease": "report",
			"kvfleet.io/shards": "1", "kvfleet.io/shard": "0",
		},
	}}
	f.Create(f.Lab.Infra, earlier)
	first := f.Run("--offboard-grace=1h")
	f.Eventually(f.reportSays(tenant, "True Served engaged 1 0 2 0 "+first.ID), func() error {
		_, err := lab.Get[coordinationv1.Lease](f.Lab.Infra, earlier.Namespace, earlier.Name)
		return lab.Equal("the earlier release's Lease is gone", apierrors.IsNotFound(err), true)
	})
	before, err := f.report(tenant)
	f.Must(err)

	// A new owner writes its name, once, and repeats no Event.
	first.Stop()
	f.Infra.ResetRequests()
	second := f.Run("--offboard-grace=1h")
	f.Eventually(f.reportSays(tenant, "True Served engaged 1 0 2 0 "+second.ID), f.says("status", 0))
	f.Consistently(3*time.Second, func() error {
		writes := f.Infra.Requests().Writes().Without("leases").Summary()
		return lab.Equal("writes", writes, []string{"patch tenantreports/status"})
	})
	after, err := f.report(tenant)
	f.Must(err)
	f.Must(lab.Equal("the condition", after.Status.Conditions, before.Status.Conditions))

	f.Delete(f.Lab.Infra, after)
	web.RunOn()
	f.Eventually(f.reportSays(tenant, "False NoEndpoints engaged 1 1"), f.says("services --problems", 2, "/web"))

	tenant.DeleteCluster()
	f.Eventually(f.reportSays(tenant, "False VMsRemain departed"), f.says("services --problems", 0))
	f.expect("services "+tenant.ID(), 0, "tenant deleted")
	twin, err := web.Twin()
	f.Must(err)
	f.Delete(f.Lab.Infra, twin)
	f.Eventually(f.noReport(tenant), f.says("status", 0, "0 tenants"))
}

func TestTrafficIsServedWithoutTheReportsCRD(t *testing.T) {
	f := newFleet(t)
	// The tests share a cluster, so this one only sees it as if it had no such CRD.
	withoutCRD := lab.Status(http.StatusNotFound).When(forReports)
	f.Infra.Inject(withoutCRD)
	blind := " --kubeconfig=" + f.Infra.KubeconfigFile()
	tenant := f.NewTenant(1)
	web := tenant.NewService("web").RunOn(tenant.VMs...)
	replica := f.Run()
	f.Eventually(web.HasAddress, web.RoutesTo(tenant.VMs...), tenant.HasEvent("TenantEngaged", ""), replica.Ready)
	f.Must(lab.Equal("writes", f.Infra.Requests().Where(forReports).Writes(), nil))

	const advice = "the CRD tenantreports.kvfleet.io is not installed"
	f.expect("status --wait"+blind, 1, advice)
	f.expect("handback "+tenant.ID()+blind, 1, advice)
	f.expect("services --problems"+blind, 0, advice)
	f.Eventually(f.says("explain "+nameOf(web)+blind, 0, advice))
	f.expect("cleanup --dry-run"+blind, 0, "Would clean 1 Service", "0 reports")

	f.Infra.Up()
	f.Eventually(f.reportSays(tenant, "True Served"), f.says("status", 0, tenant.ID()))
}

func TestReportsThatCannotBeWrittenShowInStatusAndStopNoOther(t *testing.T) {
	f := newFleet(t)
	refused := f.BuildTenant(lab.TenantOptions{Namespace: f.NewNamespace(), VMs: 1}).AnnounceByCluster()
	foreign, healthy := f.NewTenant(1), f.NewTenant(1)
	others := &v1alpha1.TenantReport{ObjectMeta: metav1.ObjectMeta{
		Namespace: foreign.Namespace, Name: foreign.Name, Labels: map[string]string{"kvfleet.io/instance": "other"},
	}}
	f.Create(f.Lab.Infra, others)
	f.Infra.Inject(lab.Status(http.StatusInternalServerError).When(func(r lab.Request) bool {
		return forReports(r) && r.IsWrite() && r.Namespace == refused.Namespace
	}))
	f.Run()

	f.Eventually(f.says("status "+healthy.ID(), 0), f.says("status", 2,
		refused.ID()+" STALE (engaged)", "injected fault",
		foreign.ID()+" STALE (engaged)", "belongs to --instance=other"))
	untouched, err := f.report(foreign)
	f.Must(err)
	f.Must(lab.Equal("the other's report", untouched.ResourceVersion, others.ResourceVersion))

	f.Infra.Up()
	lab.Edit(f.Fleet, f.Lab.Infra, others.Namespace, others.Name, func(r *v1alpha1.TenantReport) { r.Labels = nil })
	f.Eventually(f.reportSays(refused, "True"), f.reportSays(foreign, "True"), f.says("status", 0, "3 tenants"))
}

func TestATenantWithNoVMYetGetsNoWarning(t *testing.T) {
	f := newFleet(t)
	tenant := f.NewTenant(0)
	f.Run()
	f.Eventually(f.reportSays(tenant, "False NoVMs engaged"), tenant.HasEvent("NoVMs", ""), f.says("status", 0))
	events, err := tenant.Events()
	f.Must(err)
	for _, event := range events {
		f.Must(lab.Equal(event.Reason, event.Type, corev1.EventTypeNormal))
	}
}
