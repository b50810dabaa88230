package metrics

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"k8s.io/apimachinery/pkg/util/sets"
)

// publicLabels are the labels whose values come from the program, and so name no tenant. Listing the
// safe ones keeps a new label private, also one that a library adds: client-go's "host" is the
// address of an API server.
var publicLabels = sets.New(
	"code", "controller", "method", "name", "pods", "priority", "reason", "resource", "result", "state", "target",
	"verb", "version",
)

// Anonymous returns the series of all with only their public labels. Series that then have the same
// labels are merged into one, so a fault of one tenant still shows, under the same metric name.
func Anonymous(all prometheus.Gatherer) prometheus.Gatherer {
	return prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		families, err := all.Gather()
		var anonymous []*dto.MetricFamily
		for _, family := range families {
			if !slices.ContainsFunc(family.GetMetric(), hasPrivateLabel) {
				anonymous = append(anonymous, family)
				continue
			}
			// Histograms and summaries with a private label are left out, since quantiles cannot be merged.
			if family.GetType() == dto.MetricType_GAUGE || family.GetType() == dto.MetricType_COUNTER {
				anonymous = append(anonymous, withoutPrivateLabels(family))
			}
		}
		return anonymous, err
	})
}

func isPrivate(label *dto.LabelPair) bool {
	return !publicLabels.Has(label.GetName())
}

func hasPrivateLabel(series *dto.Metric) bool {
	return slices.ContainsFunc(series.GetLabel(), isPrivate)
}

// withoutPrivateLabels merges the series of a gauge or a counter. Values are added up, except that a
// gauge of seconds keeps the longest time.
func withoutPrivateLabels(family *dto.MetricFamily) *dto.MetricFamily {
	merged := &dto.MetricFamily{Name: family.Name, Help: family.Help, Type: family.Type}
	byLabels := map[string]*dto.Metric{}
	for _, series := range family.GetMetric() {
		// The slice is cloned because a collector may hand out the same one at each scrape.
		labels := slices.DeleteFunc(slices.Clone(series.GetLabel()), isPrivate)
		key := labelKey(labels)
		total := byLabels[key]
		if total == nil {
			total = &dto.Metric{Label: labels}
			byLabels[key] = total
			merged.Metric = append(merged.Metric, total)
		}
		switch {
		case family.GetType() == dto.MetricType_COUNTER:
			total.Counter = &dto.Counter{Value: new(total.GetCounter().GetValue() + series.GetCounter().GetValue())}
		case strings.HasSuffix(family.GetName(), "_seconds"):
			total.Gauge = &dto.Gauge{Value: new(max(total.GetGauge().GetValue(), series.GetGauge().GetValue()))}
		default:
			total.Gauge = &dto.Gauge{Value: new(total.GetGauge().GetValue() + series.GetGauge().GetValue())}
		}
	}
	return merged
}

func labelKey(labels []*dto.LabelPair) string {
	var parts []string
	for _, label := range labels {
		parts = append(parts, label.GetName(), label.GetValue())
	}
	return strings.Join(parts, "\xff") // This byte cannot occur in a label, which is valid UTF-8.
}
