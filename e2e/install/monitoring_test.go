package install

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

type rule struct {
	Alert       string            `json:"alert,omitempty"`
	Record      string            `json:"record,omitempty"`
	Expr        string            `json:"expr"`
	For         string            `json:"for,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

type ruleGroup struct {
	Name  string `json:"name"`
	Rules []rule `json:"rules"`
}

type ruleFile struct {
	Groups []ruleGroup `json:"groups"`
}

func writeRules(t *testing.T, dir string, rules []rule) string {
	t.Helper()
	data, err := yaml.Marshal(ruleFile{Groups: []ruleGroup{{Name: "kvfleet", Rules: rules}}})
	must(t, err)
	return writeFile(t, dir, "rules.yaml", data)
}

// monitoring returns the alerts, and the dashboard's queries as rules with Grafana's variables filled in.
func monitoring(t *testing.T) (alerts, panels []rule) {
	t.Helper()
	built := kustomize(t, "resources: [config/monitoring]")
	for _, group := range find[struct {
		Spec ruleFile `json:"spec"`
	}](t, built, "PrometheusRule").Spec.Groups {
		alerts = append(alerts, group.Rules...)
	}
	var dashboard struct{ Panels []struct{ Targets []rule } }
	must(t, json.Unmarshal([]byte(find[corev1.ConfigMap](t, built, "ConfigMap").Data["kvfleet.json"]), &dashboard))
	variables := strings.NewReplacer("$__rate_interval", "1m", "$__range", "1h", "$job", "kvfleet")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			name := fmt.Sprint("panel", len(panels))
			panels = append(panels, rule{Record: name, Expr: variables.Replace(target.Expr)})
		}
	}
	if len(alerts) == 0 || len(panels) == 0 {
		t.Fatalf("found %d alerts and %d queries of panels", len(alerts), len(panels))
	}
	return alerts, panels
}

func TestAlertsPassTheirUnitTests(t *testing.T) {
	t.Parallel()
	alerts, _ := monitoring(t)
	dir, tests := t.TempDir(), readFile(t, "e2e/install/testdata/alerts_test.yaml")
	writeRules(t, dir, alerts)
	run(t, promtool(t), "test", "rules", writeFile(t, dir, "tests.yaml", tests))
	for _, alert := range alerts {
		if !strings.Contains(string(tests), "alertname: "+alert.Alert+"\n") {
			t.Errorf("no unit test makes %s fire", alert.Alert)
		}
	}
}

func TestEachAlertIsDocumentedAndLinksToItsEntry(t *testing.T) {
	t.Parallel()
	alerts, _ := monitoring(t)
	for _, alert := range alerts {
		anchor := "#" + strings.ToLower(alert.Alert)
		if url := alert.Annotations["runbook_url"]; !strings.HasSuffix(url, "/docs/troubleshooting.md"+anchor) {
			t.Errorf("%s links to %q", alert.Alert, url)
		}
		if !regexp.MustCompile("(?m)^#+ `?" + alert.Alert + "`?$").Match(readFile(t, "docs/troubleshooting.md")) {
			t.Errorf("docs/troubleshooting.md has no heading %s", alert.Alert)
		}
		if !strings.Contains(string(readFile(t, "docs/troubleshooting.md")), "]("+anchor+")") {
			t.Errorf("docs/troubleshooting.md does not list %s", alert.Alert)
		}
	}
}

func TestDashboardQueriesParse(t *testing.T) {
	t.Parallel()
	_, panels := monitoring(t)
	run(t, promtool(t), "check", "rules", writeRules(t, t.TempDir(), panels))
}

func TestQueriesAndDocsMatchTheMetricsServed(t *testing.T) {
	f := newFleet(t)
	// A labelled series may appear only once it has happened: here a failed write and a skipped VM.
	f.Infra.Inject(lab.Status(http.StatusInternalServerError).Times(1).On("create", "services"))
	tenant := f.NewTenant(2)
	tenant.VMs[1].Delete()
	web := tenant.NewService("web").RunOn(tenant.VMs...)
	replica := f.Run()
	f.Eventually(web.RoutesTo(tenant.VMs[0]))
	tenant.VMs[0].Migrate()

	alerts, panels := monitoring(t)
	docs := string(readFile(t, "docs/troubleshooting.md"))
	f.Eventually(func() error {
		metrics, err := replica.Metrics()
		if err != nil {
			return err
		}
		served := seriesOf(metrics)
		problems := []error{served.matchDocs(docs)}
		for _, query := range append(alerts, panels...) {
			problems = append(problems, served.checkQuery(query.Expr))
		}
		return errors.Join(problems...)
	})
}
