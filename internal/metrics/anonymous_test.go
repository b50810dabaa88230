package metrics

import (
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/common/expfmt"
)

// samples returns a scrape in the text format, without its comments.
func samples(t *testing.T, gatherer prometheus.Gatherer) string {
	t.Helper()
	families, err := gatherer.Gather()
	if err != nil {
		t.Fatal(err)
	}
	var page, result strings.Builder
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(&page, family); err != nil {
			t.Fatal(err)
		}
	}
	for line := range strings.Lines(page.String()) {
		if !strings.HasPrefix(line, "#") {
			result.WriteString(line)
		}
	}
	return result.String()
}

func TestAnonymousMergesSeriesOverPrivateLabels(t *testing.T) {
	registry := prometheus.NewRegistry()
	factory := promauto.With(registry)

	addresses := factory.NewGaugeVec(prometheus.GaugeOpts{Name: "addresses"}, []string{"address", "state", "tenant"})
	addresses.WithLabelValues("192.0.2.1", "served", "team/a").Set(1)
	addresses.WithLabelValues("192.0.2.2", "parked", "team/a").Set(1)
	addresses.WithLabelValues("192.0.2.3", "served", "team/b").Set(1)
	staleness := factory.NewGaugeVec(prometheus.GaugeOpts{Name: "staleness_seconds"}, []string{"tenant"})
	staleness.WithLabelValues("team/a").Set(200)
	staleness.WithLabelValues("team/b").Set(150)
	requests := factory.NewCounterVec(prometheus.CounterOpts{Name: "requests_total"}, []string{"code", "host"})
	requests.WithLabelValues("401", "192.0.2.8:6443").Add(2)
	requests.WithLabelValues("401", "192.0.2.9:6443").Add(3)
	latency := factory.NewHistogramVec(prometheus.HistogramOpts{Name: "latency_seconds"}, []string{"url"})
	latency.WithLabelValues("/namespaces/team").Observe(1)
	factory.NewGaugeVec(prometheus.GaugeOpts{Name: "tenants"}, []string{"state"}).WithLabelValues("engaged").Set(2)

	before := samples(t, registry)
	const want = `addresses{state="served"} 2
addresses{state="parked"} 1
requests_total{code="401"} 5
staleness_seconds 200
tenants{state="engaged"} 2
`
	if got := samples(t, Anonymous(registry)); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	if after := samples(t, registry); after != before {
		t.Errorf("the full scrape changed from\n%sto\n%s", before, after)
	}
}
