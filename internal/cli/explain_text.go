package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/kvfleet/kvfleet/internal/cli/explain"
	"github.com/kvfleet/kvfleet/internal/desired"
	"github.com/kvfleet/kvfleet/internal/diff"
	"github.com/kvfleet/kvfleet/internal/model"
	"github.com/kvfleet/kvfleet/internal/names"
	"github.com/kvfleet/kvfleet/internal/text"
)

func (p printer) explanations(all []explain.Explanation) {
	for i, e := range all {
		if i > 0 {
			p.blank()
		}
		p.explanation(e)
	}
}

// headRows are the lines above the trees.
func headRows(e explain.Explanation) (rows []row) {
	add := func(title, value string) {
		if value != "" {
			rows = append(rows, row{normal, []string{title, value}})
		}
	}
	served := "no replica reports on it"
	if r := e.Report; r != nil {
		served = fmt.Sprintf("%s, shard %d, replica %s", stateOf(*r), r.Shard, cmp.Or(r.Replica, "<none>"))
	}
	twin := "<none>"
	if e.Twin != "" {
		twin = e.Twin + " (" + e.TrafficPolicy + ")"
	}
	var announcers []string
	for _, a := range e.Announcers {
		announcers = append(announcers, a.Host+" ("+a.Protocol+")")
	}
	add("Service:", e.Service)
	add("Tenant:", e.Tenant+" ("+served+")")
	add("Twin:", twin)
	add("Ports:", strings.Join(e.Ports, ", "))
	add("Open to:", text.List(e.SourceRanges, 10))
	add("Announced by:", text.List(announcers, 10))
	add("Other twins:", text.List(e.OtherTwins, 10))
	return rows
}

func (p printer) explanation(e explain.Explanation) {
	p.table("", headRows(e))
	for _, root := range routeTrees(e) {
		p.blank()
		p.tree(root, "", "")
	}
	p.section("Left out", rowsOf(e.LeftOut, normal, func(l explain.LeftOut) []string {
		if len(l.Pods) > 0 {
			l.Message += " (" + count(len(l.Pods), "pod") + " there)"
		}
		return []string{cmp.Or(l.VM, l.Node, "-"), string(l.Reason), l.Message}
	}))
	p.section("Problems", rowsOf(e.Problems, bad, func(problem explain.Problem) []string {
		return append([]string{string(problem.Hop)}, findingCells(problem.Cause)...)
	}))
	p.section("Written -> wanted", rowsOf(e.Differences, warning, changeCells))
	p.list("Not seen", normal, e.Unseen)
}

func findingCells(c desired.Cause) []string { return []string{string(c.Reason), c.Message} }

func changeCells(c diff.Difference) []string { return []string{c.Object, c.Field, c.Transition()} }

// branch is a line of a tree, with the lines beneath it.
type branch struct {
	row
	children []*branch
}

// child returns the branch with this label, and adds it if there is none.
func (b *branch) child(t tone, label string) *branch {
	if i := slices.IndexFunc(b.children, func(c *branch) bool { return c.cells[0] == label }); i >= 0 {
		return b.children[i]
	}
	b.children = append(b.children, &branch{row: row{t, oneCell(label)}})
	return b.children[len(b.children)-1]
}

func (p printer) tree(b *branch, lead, indent string) {
	p.linef(b.tone, "%s%s", lead, b.cells[0])
	for i, child := range b.children {
		if i < len(b.children)-1 {
			p.tree(child, indent+"├─ ", indent+"│  ")
		} else {
			p.tree(child, indent+"└─ ", indent+"   ")
		}
	}
}

var healthTones = map[model.Health]tone{model.Ready: good, model.Draining: warning, model.Unready: bad}

// routeTrees gives one tree for each IP family, since traffic keeps to its family.
func routeTrees(e explain.Explanation) []*branch {
	var forest branch
	for _, family := range []discoveryv1.AddressType{discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6} {
		addresses := slices.DeleteFunc(slices.Clone(e.Addresses), func(address string) bool {
			return strings.Contains(address, ":") != (family == discoveryv1.AddressTypeIPv6)
		})
		root := cmp.Or(strings.Join(addresses, ", "), "<no "+string(family)+" address>")
		if len(addresses) > 0 {
			forest.child(bold, root)
		}
		for _, r := range e.Routes {
			if r.Family != family {
				continue
			}
			host := forest.child(bold, root).child(normal, "infra node "+cmp.Or(r.Host, "<none>"))
			vm := host.child(healthTones[r.Health], routeLabel(r))
			for _, pod := range r.Pods {
				name := strings.TrimSpace(pod.Name + "  " + pod.Address)
				vm.child(healthTones[pod.Health], fmt.Sprintf("pod %s  %s", name, pod.Health))
			}
		}
	}
	return forest.children
}

func routeLabel(r explain.Route) string {
	label := fmt.Sprintf("VM %s  %s  ", cmp.Or(r.VM, "<unknown>"), r.Address)
	if r.Hold.Exists() {
		label += fmt.Sprintf("held  (%s: %s)", r.Hold.Reason, r.Hold.Message)
	} else {
		label += r.Health.String()
	}
	if r.Manager != names.SliceManager {
		label += "  (by " + r.Manager + ")"
	}
	if len(r.MissingPorts) > 0 {
		label += "  (not for the port " + text.List(r.MissingPorts, 5) + ")"
	}
	if r.Note.Exists() && r.Note.Reason != r.Hold.Reason {
		label += "  (" + r.Note.Message + ")"
	}
	return label
}
