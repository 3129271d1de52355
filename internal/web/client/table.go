package client

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/detecting-tension/detecting-tension/internal/supervisor"
)

// blank fills a cell of which nothing is known.
const blank = "-"

// Table prints a row for each answer. Below them come each fleet's figures, whatever needs a look, and any lists of nodes.
func Table(w io.Writer, answers []Answer, now time.Time) error {
	p := printer{now: now}
	p.line("ADDRESS", "NODE", "STATE", "SOURCE", "IN TRANSIT", "LAG", "LAST TENSED")
	for _, answer := range answers {
		p.processRow(answer)
	}
	for _, answer := range answers {
		p.notes(answer)
	}
	for _, answer := range answers {
		if answer.NodeList != nil {
			p.nodes(answer)
		}
	}

	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(columns, p.text.String()); err != nil {
		return err
	}
	return columns.Flush()
}

// printer gathers lines whose cells are set apart by tabs.
type printer struct {
	now  time.Time
	text strings.Builder
}

func (p *printer) line(cells ...string) {
	for i, cell := range cells {
		cells[i] = withoutControls(cell)
	}
	p.text.WriteString(strings.Join(cells, "\t") + "\n")
}

func (p *printer) processRow(answer Answer) {
	status := answer.Status
	if status == nil {
		p.line(answer.Address, blank, blank, blank, blank, blank, blank)
		return
	}
	node := status.Node
	if status.Fleet != nil {
		node = "shard " + status.Fleet.Shard
	}
	lag := "unknown"
	if status.LagSeconds != nil {
		lag = time.Duration(*status.LagSeconds * float64(time.Second)).Round(time.Millisecond).String()
	}
	lastTensed := blank
	if status.LastTensed != nil {
		lastTensed = p.ago(status.LastTensed.At)
	} else if status.Counted && status.Fleet == nil {
		lastTensed = "never"
	}
	source := cmp.Or(string(status.Source.Reading), blank)
	p.line(answer.Address, node, string(status.State), source, inTransit(status.Count), lag, lastTensed)
}

func (p *printer) notes(answer Answer) {
	address := answer.Address
	p.note(address, supervisor.Explanation{Cause: answer.Error})
	status := answer.Status
	if status == nil {
		return
	}
	p.note(address, cmp.Or(status.Explanation, supervisor.Explanation{Cause: status.Source.Why}))
	if fleet := status.Fleet; fleet != nil {
		figures := fmt.Sprintf("nodes%s: %d in all, %d running, %d catching up, %d parked; counts: %d stuck, %d in debt",
			asLastKnown(status), fleet.Nodes, fleet.Running, fleet.CatchingUp, fleet.Parked, fleet.Stuck, fleet.InDebt)
		p.note(address, supervisor.Explanation{Cause: figures})
	}
	// A list is what was asked for, and twenty remedies would bury it.
	if answer.NodeList == nil {
		p.notices(address, status)
	}
}

func (p *printer) notices(address string, status *supervisor.Status) {
	for _, notice := range status.Notices {
		subject := address
		if status.Fleet != nil && notice.Node != "" {
			subject += fmt.Sprintf(": node %s (%s)", notice.Node, notice.Kind)
		}
		p.note(subject, notice.Explanation)
	}
	leftOut := -len(status.Notices)
	for _, notices := range status.NoticeCounts {
		leftOut += notices
	}
	if leftOut > 0 {
		p.note(address, supervisor.Explanation{
			Cause:  fmt.Sprintf("notices left out: %d", leftOut),
			Remedy: "`status --list` shows the nodes that are parked, stuck or in debt, and the log names those with other notices",
		})
	}
}

func (p *printer) note(subject string, explanation supervisor.Explanation) {
	if explanation.Cause == "" {
		return
	}
	p.line()
	p.line(subject + ": " + explanation.Cause)
	if explanation.Remedy != "" {
		p.line("  remedy: " + explanation.Remedy)
	}
}

// asLastKnown marks the figures of a fleet that is not reading upstream, whose nodes would otherwise seem to be running.
func asLastKnown(status *supervisor.Status) string {
	if status.Fleet != nil && !status.Counted {
		return ", as last known"
	}
	return ""
}

func (p *printer) nodes(answer Answer) {
	list := answer.NodeList
	p.line()
	p.line(fmt.Sprintf("%s: nodes listed%s: %d of %d", answer.Address, asLastKnown(answer.Status), len(list.Nodes), list.Matches))
	if len(list.Nodes) == 0 {
		return
	}
	p.line("NODE", "STATE", "IN TRANSIT", "LAST TENSED", "CAUSE")
	for _, node := range list.Nodes {
		lastTensed := blank
		if !node.LastTensedAt.IsZero() {
			lastTensed = p.ago(node.LastTensedAt)
		}
		p.line(node.Node, string(node.State), inTransit(node.Count), lastTensed, cmp.Or(node.Cause, blank))
	}
}

func (p *printer) ago(at time.Time) string {
	return max(0, p.now.Sub(at)).Round(time.Second).String() + " ago"
}

func inTransit(count supervisor.Count) string {
	if !count.Counted {
		return blank
	}
	proposals := strconv.FormatInt(count.InTransit, 10)
	if count.Stuck {
		return proposals + " (stuck)"
	}
	return proposals
}

// withoutControls keeps a name from an event from moving the cursor, or breaking a row.
func withoutControls(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
