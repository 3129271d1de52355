package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/audit"
)

const (
	timeLayout  = "2006-01-02 15:04:05.999 -07:00"
	clockLayout = "15:04:05.000"
	// keysShown is how many keys a line of text names.
	keysShown = 4
)

var kindWords = map[input.Kind]string{
	input.LocalProposalStaged:   "staged",
	input.LocalProposalAccepted: "released",
	input.ConsensusReached:      "pull",
	input.InTransitSet:          "set",
	input.Unreadable:            "unreadable",
}

// String is a table of the inputs, in which > marks what was asked about.
func (e Explanation) String() string {
	var text strings.Builder
	at := audit.Printable(e.Span.From.String())
	if e.Span.To != e.Span.From {
		at += " to " + audit.Printable(e.Span.To.String())
	}
	fmt.Fprintf(&text, "node %s at %s\ncounted from %s\n", audit.Printable(e.Node), at, e.Origin)
	unknown := slices.IndexFunc(e.Inputs, func(line Line) bool { return line.CountUnknown != "" })
	if unknown >= 0 {
		fmt.Fprintf(&text, "the count is unknown where it shows ?: %s\n", e.Inputs[unknown].CountUnknown)
	}
	if len(e.Inputs) > 0 {
		text.WriteString("\n" + e.table())
	}
	for _, note := range e.Notes {
		text.WriteString("\n" + note + "\n")
	}
	return text.String()
}

func (o Origin) String() string {
	if o.Event == "" {
		return "the beginning of the log"
	}
	return fmt.Sprintf("the %s %s, with %d in transit at %s", o.Kind, audit.Printable(o.Event), o.InTransit, o.Time.Format(timeLayout))
}

func (e Explanation) table() string {
	var padded strings.Builder
	table := tabwriter.NewWriter(&padded, 0, 0, 2, ' ', 0)
	var date, settings string
	isMarked := false
	for _, line := range e.Inputs {
		if line.Place == After && !isMarked {
			fmt.Fprintln(table, ">\t\t\t\t\t")
		}
		isMarked = isMarked || line.Place != Before
		lineDate := line.Time.Format(time.DateOnly + " -07:00")
		if lineDate != date {
			date = lineDate
			fmt.Fprintf(table, "\t%s\tinput\tin transit\tevent\t\n", date)
		}
		if line.CountedUnder != settings {
			settings = line.CountedUnder
			fmt.Fprintf(table, "\t\t\t\t\t(from here counted as the service did, under %s)\n", cmp.Or(settings, "the settings given"))
		}
		mark := ""
		if line.Place == Within {
			mark = ">"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n",
			mark, line.Time.Format(clockLayout), line.what(), line.count(), audit.Printable(line.Event.String()), line.remark())
	}
	if !isMarked {
		fmt.Fprintln(table, ">\t\t\t\t\t")
	}
	_ = table.Flush() // A builder never fails.

	var text strings.Builder
	for row := range strings.Lines(padded.String()) {
		text.WriteString(strings.TrimRight(row, " \n") + "\n")
	}
	return text.String()
}

func (l Line) what() string {
	what := kindWords[l.Kind]
	switch {
	case len(l.Keys) > 0:
		return what + " " + keysText(l.Keys, l.Proposals)
	case l.Proposals > 1:
		return fmt.Sprintf("%s %d", what, l.Proposals)
	}
	return what
}

func (l Line) count() string {
	if l.CountUnknown != "" {
		return "?"
	}
	return strconv.FormatInt(l.InTransit, 10)
}

func (l Line) remark() string {
	if l.Correction == nil {
		return l.Why
	}
	remark := "a correction"
	if l.Correction.Reason != "" {
		remark += ", " + strconv.Quote(l.Correction.Reason)
	}
	if l.Why != "" {
		remark += "; " + l.Why
	}
	return remark
}

// keysText names the first keys of so many proposals.
func keysText(keys []string, proposals int) string {
	var shown []string
	for _, key := range keys[:min(len(keys), keysShown)] {
		shown = append(shown, audit.Printable(key))
	}
	text := "key " + strings.Join(shown, ", ")
	if len(shown) > 1 {
		text = "keys " + strings.Join(shown, ", ")
	}
	if proposals > len(shown) {
		text += fmt.Sprintf(" and %d more", proposals-len(shown))
	}
	return text
}
