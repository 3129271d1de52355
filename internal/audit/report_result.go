package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// nodesShown is how many nodes a fleet's report names for one finding or remark.
const nodesShown = 10

// Result is all that [Verify] found.
type Result struct {
	IsFleet bool
	// Nodes is in the order of their ids.
	Nodes []Report
	// Unusable says why some ids that have turned up cannot be served.
	Unusable []string
}

// OK reports whether all was accounted for, and nothing found wrong. With no
// output to compare, it is enough that the service has run and rightly written none.
func (r Result) OK() bool {
	return len(r.failing()) == 0 && len(r.Nodes) > 0
}

// failing lists the nodes that do not pass, the worst first.
func (r Result) failing() []Report {
	failing := r.having(func(node Report) bool { return node.verdict() < owesNothing })
	slices.SortStableFunc(failing, func(a, b Report) int { return cmp.Compare(a.verdict(), b.verdict()) })
	return failing
}

func (r Result) having(test func(Report) bool) []Report {
	var nodes []Report
	for _, node := range r.Nodes {
		if test(node) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

func (r Result) total() Report {
	var total Report
	for _, node := range r.Nodes {
		total.add(node)
	}
	return total
}

// String is the tally and the verdict.
func (r Result) String() string {
	if r.IsFleet {
		return r.fleetFindings() + r.fleetTally() + r.fleetVerdict()
	}
	node := r.Nodes[0]
	text := node.Tally()
	switch {
	case node.Difference != nil:
		return text + node.finding(nil) + "\n" + node.Difference.values()
	case !r.OK():
		return text + node.finding(func(revision uint64) string { return fmt.Sprint("--from ", revision) }) + "\n"
	case node.verdict() == owesNothing:
		return text + "ok: there is no output to check, and upstream owes none\n"
	case node.Lag != nil:
		text += "  live lag: " + node.Lag.owed() + ", and the service is writing\n"
	}
	return text + "ok: no difference\n"
}

// fleetFindings names the first nodes that fail in each way.
func (r Result) fleetFindings() string {
	var text strings.Builder
	flagToGoOn := func(revision uint64) string {
		return fmt.Sprintf("--since TIME, or this --node alone with --from %d,", revision)
	}
	for failing := r.failing(); len(failing) > 0; {
		alike := slices.IndexFunc(failing, func(node Report) bool { return node.verdict() != failing[0].verdict() })
		if alike < 0 {
			alike = len(failing)
		}
		for _, node := range failing[:min(alike, nodesShown)] {
			fmt.Fprintf(&text, "%s: %s\n", Printable(node.Node), node.finding(flagToGoOn))
		}
		if alike > nodesShown {
			fmt.Fprintf(&text, "... and %s like that\n", Count(alike-nodesShown, "more node"))
		}
		failing = failing[alike:]
	}
	return text.String()
}

func (r Result) fleetTally() string {
	var text strings.Builder
	total := r.total()
	fmt.Fprintf(&text, "%s: %s verified\n%s", Count(len(r.Nodes), "node"), Count(total.Verified, "output"), total.counts())
	remark := func(what string, test func(Report) bool) {
		if nodes := r.having(test); len(nodes) > 0 {
			fmt.Fprintf(&text, "  %s %s: %s\n", Count(len(nodes), "node"), what, names(nodes))
		}
	}
	remark("with no output to check, and none owed", func(node Report) bool { return node.verdict() == owesNothing })
	remark("with live lag", func(node Report) bool { return node.Lag != nil && !node.Lag.Stopped })
	remark("with "+Count(total.Strays, "stray")+", not written by this service", func(node Report) bool { return node.Strays > 0 })
	remark("where what is owed was checked from the last checkpoint only", func(node Report) bool { return node.End == EndFromCheckpoint })
	for _, why := range r.Unusable {
		fmt.Fprintf(&text, "  cannot be served: %s\n", Printable(why))
	}
	return text.String()
}

func (r Result) fleetVerdict() string {
	failing := len(r.failing())
	switch {
	case failing > 0:
		return fmt.Sprintf("failed: %d of %s\n", failing, Count(len(r.Nodes), "node"))
	case len(r.Nodes) == 0:
		return "nothing was compared: no node has turned up; `detecting-tension check` tries the settings\n"
	}
	return "ok: no difference\n"
}

func names(nodes []Report) string {
	var names []string
	for _, node := range nodes[:min(len(nodes), nodesShown)] {
		names = append(names, Printable(node.Node))
	}
	if len(nodes) > nodesShown {
		names = append(names, "...")
	}
	return strings.Join(names, ", ")
}
