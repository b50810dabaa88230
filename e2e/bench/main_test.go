//go:build bench

// Package bench measures kvfleet, and cloud-provider-kubevirt beside it, on real API servers.
// Only the simulations run against a stand-in.
//
// Each benchmark is one long experiment in a lab of its own. It reports figures and asserts none,
// but fails if the state that it waits for never comes. Memory and CPU are read from Linux's /proc.
// hack/make/bench.mk lists the environment variables that set the sizes.
package bench

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kvfleet/kvfleet/e2e/internal/lab"
)

func TestMain(m *testing.M) {
	// Health checks are part of kvfleet's cost, and the lab allows them only in a namespace of its own.
	if err := lab.Isolate(); err != nil {
		log.Fatal(err)
	}
	if err := lab.BootAllGuests(); err != nil {
		log.Fatal(err)
	}
	// An experiment takes its own samples, so b.N means nothing to it.
	if err := flag.Set("test.benchtime", "1x"); err != nil {
		panic(err)
	}
	m.Run()
}

// sizes returns the numbers in an environment variable, smallest first.
func sizes(b *testing.B, variable, fallback string, least int) []int {
	b.Helper()
	var found []int
	for field := range strings.SplitSeq(cmp.Or(os.Getenv(variable), fallback), ",") {
		n, err := strconv.Atoi(field)
		if err != nil || n < least {
			b.Fatalf("%s: %q is not a whole number of at least %d", variable, field, least)
		}
		found = append(found, n)
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// setting is sizes for a variable that holds one positive number.
func setting(b *testing.B, variable, fallback string) int {
	b.Helper()
	found := sizes(b, variable, fallback, 1)
	if len(found) > 1 {
		b.Fatalf("%s: want one number, got %v", variable, found)
	}
	return found[0]
}

func period(b *testing.B, variable, fallback string) time.Duration {
	b.Helper()
	return time.Duration(setting(b, variable, fallback)) * time.Second
}

// figures are a benchmark's results, by unit.
type figures map[string]float64

func (f figures) report(b *testing.B) {
	b.ReportMetric(0, "ns/op") // leaves out the time of the whole experiment
	for unit, value := range f {
		b.ReportMetric(value, unit)
	}
}

// inRounds measures ROUNDS times, and returns the medians.
func inRounds(b *testing.B, measure func(round int) figures) figures {
	all := make([]figures, rounds(b))
	for round := range all {
		all[round] = measure(round)
	}
	return medians(all)
}

func rounds(b *testing.B) int { return setting(b, "ROUNDS", "3") }

// medians returns the median of each unit. A ratio, whose unit starts with "x-", also gets its spread.
func medians(all []figures) figures {
	result := figures{}
	for unit := range all[0] {
		var values []float64
		for _, round := range all {
			values = append(values, round[unit])
		}
		if result[unit] = median(values); strings.HasPrefix(unit, "x-") {
			result[unit+"-least"], result[unit+"-most"] = slices.Min(values), slices.Max(values)
		}
	}
	return result
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// growth compares each size of an experiment with the size before it.
type growth struct {
	size int
	last figures
}

// add gives f the ratio of each of the units to its value at the former size.
func (g *growth) add(size int, f figures, units ...string) {
	if g.last != nil {
		for _, unit := range units {
			f[fmt.Sprintf("%s-vs-%d", unit, g.size)] = f[unit] / g.last[unit]
		}
	}
	g.size, g.last = size, f
}

type samples []time.Duration

// ms returns a percentile in milliseconds, by nearest rank.
func (s samples) ms(percentile int) float64 {
	return slices.Sorted(slices.Values(s))[(len(s)*percentile+99)/100-1].Seconds() * 1000
}
