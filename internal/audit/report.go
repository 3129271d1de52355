package audit

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/detecting-tension/detecting-tension/output"
)

// Report is what [Verify] found among the outputs before Next.
type Report struct {
	Stream string
	// Next is the first revision that has not passed.
	Next uint64

	// Verified outputs are what upstream gives. OtherRule are those of them that were written, and held, to the other rule.
	Verified, OtherRule uint64
	// These outputs could not be checked.
	Expired, Scavenged, OtherRoutes, OtherProgram uint64
	// EndScavenged is upstream missing after the last output, so that what is owed cannot be told.
	EndScavenged bool

	Difference *Difference
	Lag        *Lag
}

// Kind is a way in which the output stream can be wrong.
type Kind string

// The kinds of difference.
const (
	Missing   Kind = "missing"
	Extra     Kind = "extra"
	Different Kind = "different"
)

// Difference is the first place at which the stream is not what upstream gives.
type Difference struct {
	Kind     Kind
	Revision uint64
	Why      string
	// Got is empty for a missing output, and Want for an extra one.
	Got, Want string
}

// Lag is the outputs that were owed at the start, after the stream's last.
type Lag struct {
	Outputs uint64
	First   output.Tensed
	// Age is that of the first one's cause.
	Age time.Duration
	// Stopped is a stream that did not move while Verify waited.
	Stopped bool
	// OtherWriter is a last output that these settings did not write.
	OtherWriter bool
}

// OK reports whether nothing was found wrong.
func (r Report) OK() bool { return r.Difference == nil && (r.Lag == nil || !r.Lag.Stopped) }

// expire passes over the outputs before a revision, which can no longer be read.
func (r *Report) expire(next uint64) {
	if next > r.Next {
		r.Expired, r.Next = r.Expired+next-r.Next, next
	}
}

// add goes on with the report of the next stretch.
func (r *Report) add(next Report) {
	r.Next, r.Difference = next.Next, next.Difference
	r.Verified += next.Verified
	r.OtherRule += next.OtherRule
	r.Expired += next.Expired
	r.Scavenged += next.Scavenged
	r.OtherRoutes += next.OtherRoutes
	r.OtherProgram += next.OtherProgram
}

// Tally says what has been checked, and what could not be.
func (r Report) Tally() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s: %s verified\n", r.Stream, count(r.Verified, "output"))
	for _, line := range []struct {
		n    uint64
		what string
	}{
		{r.OtherRule, "of them by the other rule, under which they were written"},
		{r.Expired, "not checked: expired or deleted"},
		{r.Scavenged, "not checked: their upstream events have been scavenged"},
		{r.OtherRoutes, "not checked: written under other routes"},
		{r.OtherProgram, "not checked: written by another program"},
	} {
		if line.n > 0 {
			fmt.Fprintf(&text, "  %d %s\n", line.n, line.what)
		}
	}
	if r.EndScavenged {
		text.WriteString("  whether more is owed was not checked: upstream events after the last output have been scavenged\n")
	}
	return text.String()
}

// String is the tally and the verdict.
func (r Report) String() string {
	switch d, lag := r.Difference, r.Lag; {
	case d != nil:
		text := fmt.Sprintf("%s output at revision %d: %s\n", d.Kind, d.Revision, d.Why)
		if d.Kind != Missing {
			text += "  found    " + printable(d.Got) + "\n"
		}
		if d.Kind != Extra {
			text += "  expected " + printable(d.Want) + "\n"
		}
		return r.Tally() + text
	case lag != nil && lag.Stopped && lag.OtherWriter:
		return r.Tally() + "stopped: " + lag.owed() + ", and none came: no service with these routes and this rule has taken the stream over\n"
	case lag != nil && lag.Stopped:
		return r.Tally() + "stopped: " + lag.owed() + ", and none came: the service is down, suspended or stuck\n"
	case lag != nil:
		return r.Tally() + "  live lag: " + lag.owed() + ", and the service is writing\nok: no difference\n"
	case r.Verified == 0:
		return r.Tally() + "ok: no difference, but nothing was compared: if outputs were expected, `check` tries these settings\n"
	}
	return r.Tally() + "ok: no difference\n"
}

func (l Lag) owed() string {
	return fmt.Sprintf("%s owed, the oldest for %s (since %q)", count(l.Outputs, "output"), l.Age.Round(time.Millisecond), l.First.Cause)
}

// printable keeps a stranger's bytes from filling the terminal, or steering it.
func printable(text string) string {
	const most = 2000
	if len(text) > most {
		text = text[:most] + "..."
	}
	if text == "" || strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}
