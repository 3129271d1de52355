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

// Table prints a row for each answer, and below them whatever needs a look.
func Table(w io.Writer, answers []Answer, now time.Time) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	rows := []string{"ADDRESS\tNODE\tSTATE\tSOURCE\tIN TRANSIT\tLAG\tLAST TENSED"}
	var notes []string
	for _, a := range answers {
		note := func(e supervisor.Explanation) {
			if e.Cause != "" {
				notes = append(notes, "", plain(a.Address+": "+e.Cause))
			}
			if e.Remedy != "" {
				notes = append(notes, "  remedy: "+plain(e.Remedy))
			}
		}
		if a.Status == nil {
			rows = append(rows, plain(a.Address)+"\t-\tunknown\t-\t-\t-\t-")
			note(supervisor.Explanation{Cause: a.Error})
			continue
		}
		inTransit, lag, last := strconv.FormatInt(a.InTransit, 10), "unknown", "never"
		if a.State == supervisor.Checking {
			inTransit, last = "-", "-" // The output stream may not have been read yet.
		}
		if a.LagSeconds != nil {
			lag = time.Duration(*a.LagSeconds * float64(time.Second)).Round(time.Millisecond).String()
		}
		if a.LastTensed != nil {
			last = max(0, now.Sub(a.LastTensed.At)).Round(time.Second).String() + " ago"
		}
		cells := []string{a.Address, a.Node, string(a.State), cmp.Or(string(a.Source.Reading), "-"), inTransit, lag, last}
		for i, cell := range cells {
			cells[i] = plain(cell)
		}
		rows = append(rows, strings.Join(cells, "\t"))
		note(cmp.Or(a.Explanation, supervisor.Explanation{Cause: a.Source.Why}))
		for _, notice := range a.Notices {
			note(notice.Explanation)
		}
	}
	if _, err := fmt.Fprintln(table, strings.Join(append(rows, notes...), "\n")); err != nil {
		return err
	}
	return table.Flush()
}

// plain keeps a name from an event from moving the cursor, or breaking a row.
func plain(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
