// Command chart reads the output of `make bench` and draws memory against tenants as SVG.
package main

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"text/template"
)

// The edges of the plot within the picture.
const left, right, top, bottom = 70.0, 690.0, 60.0, 340.0

var (
	//go:embed chart.svg.tmpl
	source  string
	picture = template.Must(template.New("chart").Parse(source))

	resultLine = regexp.MustCompile(
		`(?m)^BenchmarkFleet/controller=(\w+)/tenants=(\d+)/start\b.*\s(\d+(?:\.\d+)?) PSS-MiB(?:\s|$)`)
)

type chart struct {
	Left, Right, Top, Bottom float64
	XTicks, YTicks           []tick
	Series                   []series
}

type tick struct{ Value, At float64 }

type series struct {
	Name, Colour string
	Points       []point
	// Last carries the label, which Anchor keeps inside the picture.
	Last   point
	Anchor string
}

type point struct{ Tenants, MiB, X, Y float64 }

func main() {
	if err := draw(os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "chart:", err)
		os.Exit(1)
	}
}

func draw(results io.Reader, svg io.Writer) error {
	text, err := io.ReadAll(results)
	if err != nil {
		return err
	}
	// Both colours, like the grey of the text, have a contrast of 4 to 1 on white and on near black.
	c := chart{Left: left, Right: right, Top: top, Bottom: bottom, Series: []series{
		{Name: "cloud-provider-kubevirt", Colour: "#c75b0b", Points: parse(string(text), "kccm")},
		{Name: "kvfleet", Colour: "#2878dc", Points: parse(string(text), "kvfleet")},
	}}
	var most point
	for _, s := range c.Series {
		if len(s.Points) == 0 {
			return errors.New("no memory figure for " + s.Name + ": run `make bench BENCH=Fleet KCCM=PATH`")
		}
		for _, p := range s.Points {
			most.Tenants, most.MiB = max(most.Tenants, p.Tenants), max(most.MiB, p.MiB)
		}
	}
	var x, y func(float64) float64
	c.XTicks, x = axis(most.Tenants, left, right)
	c.YTicks, y = axis(most.MiB, bottom, top)
	for i := range c.Series {
		s := &c.Series[i]
		for j, p := range s.Points {
			s.Points[j].X, s.Points[j].Y = x(p.Tenants), y(p.MiB)
		}
		s.Last, s.Anchor = s.Points[len(s.Points)-1], "start"
		if s.Last.X > (left+right)/2 {
			s.Anchor = "end"
		}
	}
	return picture.Execute(svg, c)
}

// parse returns a controller's memory by rising number of tenants; of several runs, the median.
func parse(text, controller string) []point {
	runs := map[float64][]float64{}
	for _, match := range resultLine.FindAllStringSubmatch(text, -1) {
		if match[1] == controller {
			tenants, _ := strconv.ParseFloat(match[2], 64) // the pattern admits only numbers
			mib, _ := strconv.ParseFloat(match[3], 64)
			runs[tenants] = append(runs[tenants], mib)
		}
	}
	var points []point
	for _, tenants := range slices.Sorted(maps.Keys(runs)) {
		slices.Sort(runs[tenants])
		points = append(points, point{Tenants: tenants, MiB: runs[tenants][len(runs[tenants])/2]})
	}
	return points
}

// axis returns round ticks from 0 to at least most, and the scale that puts them between from and to.
func axis(most, from, to float64) ([]tick, func(float64) float64) {
	step := 1.0
	for i := 0; most > 8*step; i++ {
		step *= []float64{2, 2.5, 2}[i%3]
	}
	steps := cmp.Or(math.Ceil(most/step), 1)
	scale := func(value float64) float64 { return math.Round(from + (to-from)*value/(steps*step)) }
	ticks := make([]tick, int(steps)+1)
	for i := range ticks {
		ticks[i] = tick{Value: float64(i) * step, At: scale(float64(i) * step)}
	}
	return ticks, scale
}
