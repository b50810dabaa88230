package install

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

// These patterns parse the subset of PromQL in config/monitoring. Prometheus' own parser would add
// minutes to a cold build; promtool checks the syntax.
var (
	selectorPattern  = regexp.MustCompile(`\b([a-z]+(?:_[a-z]+)+)\b(\(|\{[^}]*\})?`)
	matcherPattern   = regexp.MustCompile(`(\w+)(?:=~|!=|=)"([^"]*)"`)
	groupingPattern  = regexp.MustCompile(`by \(([^)]*)\)`)
	documentedMetric = regexp.MustCompile("(?m)^\\| `(kvfleet_\\w+)(?:\\{(.*?)\\})?` \\|")
)

// targetLabels are added by Prometheus when it scrapes.
var targetLabels = []string{"job", "instance"}

// series holds the values of each label, by metric and label.
type series map[string]map[string][]string

func seriesOf(metrics lab.Metrics) series {
	served := series{}
	for name, family := range metrics {
		labels := map[string][]string{}
		for _, metric := range family.GetMetric() {
			for _, label := range metric.GetLabel() {
				labels[label.GetName()] = append(labels[label.GetName()], label.GetValue())
			}
		}
		if family.GetMetric()[0].GetHistogram() != nil {
			name, labels["le"] = name+"_bucket", nil
		}
		served[name] = labels
	}
	// kvfleet_tenant_status has only the states and reasons that tenants have now. These two metrics have
	// the possible ones too, with the value 0.
	if status := served["kvfleet_tenant_status"]; status != nil {
		status["state"] = served["kvfleet_tenants"]["state"]
		status["reason"] = served["kvfleet_tenant_problems"]["reason"]
	}
	return served
}

// checkQuery fails if a query names a metric, a label or a label's value that is not served.
func (s series) checkQuery(query string) error {
	var problems []error
	available := slices.Clone(targetLabels)
	for _, selector := range selectorPattern.FindAllStringSubmatch(query, -1) {
		if selector[2] == "(" { // a function
			continue
		}
		labels, served := s[selector[1]]
		if !served {
			problems = append(problems, fmt.Errorf("%s is not served", selector[1]))
		}
		available = slices.AppendSeq(available, maps.Keys(labels))
		for _, matcher := range matcherPattern.FindAllStringSubmatch(selector[2], -1) {
			for value := range strings.SplitSeq(matcher[2], "|") {
				if !slices.Contains(targetLabels, matcher[1]) && !slices.Contains(labels[matcher[1]], value) {
					err := fmt.Errorf("%s has no series with %s=%q", selector[1], matcher[1], value)
					problems = append(problems, err)
				}
			}
		}
	}
	for _, grouping := range groupingPattern.FindAllStringSubmatch(query, -1) {
		for label := range strings.SplitSeq(grouping[1], ", ") {
			if !slices.Contains(available, label) {
				problems = append(problems, fmt.Errorf("%s groups by %s, which it does not have", query, label))
			}
		}
	}
	return errors.Join(problems...)
}

// matchDocs fails unless the docs' table has exactly kvfleet's own metrics, with their labels.
func (s series) matchDocs(docs string) error {
	documented, served := map[string]string{}, map[string]string{}
	for _, match := range documentedMetric.FindAllStringSubmatch(docs, -1) {
		documented[match[1]] = match[2]
	}
	for name, labels := range s {
		if strings.HasPrefix(name, "kvfleet_") {
			served[name] = strings.Join(slices.Sorted(maps.Keys(labels)), ",")
		}
	}
	return lab.Equal("the metrics in docs/troubleshooting.md", documented, served)
}

func TestQueriesOfWhatIsNotServedAreCaught(t *testing.T) {
	t.Parallel()
	served := series{"kvfleet_tenants": {"state": {"engaged"}}}
	for query, valid := range map[string]bool{
		`histogram_quantile(1, sum by (job, state) (kvfleet_tenants{job="a", state="engaged"}))`: true,
		`sum(kvfleet_tenant)`:                    false,
		`kvfleet_tenants{state=~"engaged|lost"}`: false,
		`kvfleet_tenants{phase!="engaged"}`:      false,
		`sum by (tenant) (kvfleet_tenants)`:      false,
	} {
		if err := served.checkQuery(query); (err == nil) != valid {
			t.Errorf("%s: got %v", query, err)
		}
	}
}
