package address

import (
	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/desired/twinplan"
	"github.com/kvfleet/kvfleet/internal/fleet"
)

var infoDesc = prometheus.NewDesc("kvfleet_address_info",
	"Always 1; the labels say which tenant holds an address, and whether it is served, parked or reserved.",
	[]string{"address", "tenant", "state"}, nil)

var conflictsDesc = prometheus.NewDesc("kvfleet_address_conflicts",
	"Twins that have an address which a twin of another tenant had first.", nil, nil)

// collector reads the addresses of the replica's tenants from the cache, at each scrape.
type collector struct{ fleet *fleet.Fleet }

// Describe implements prometheus.Collector.
func (collector) Describe(descs chan<- *prometheus.Desc) {
	descs <- infoDesc
	descs <- conflictsDesc
}

// Collect implements prometheus.Collector.
func (c collector) Collect(metrics chan<- prometheus.Metric) {
	seen := map[[3]string]bool{} // twins can share an address, and a repeated series would fail the whole scrape
	conflicts := 0
	for _, t := range c.fleet.Tenants() {
		l, id := t.ListersWith(nil), t.ID.String()
		for _, twin := range c.fleet.Infra.Held(t.InfraID) {
			if !l.Keeps(twin) && !l.Parks(twin) {
				continue
			}
			if len(c.fleet.Infra.TakenAddresses(client.ObjectKeyFromObject(twin))) > 0 {
				conflicts++
			}
			for _, address := range desired.Addresses(twin.Status.LoadBalancer.Ingress) {
				if labels := [3]string{address, id, string(twinplan.StateOf(twin))}; !seen[labels] {
					seen[labels] = true
					metrics <- prometheus.MustNewConstMetric(infoDesc, prometheus.GaugeValue, 1, labels[:]...)
				}
			}
		}
	}
	metrics <- prometheus.MustNewConstMetric(conflictsDesc, prometheus.GaugeValue, float64(conflicts))
}
