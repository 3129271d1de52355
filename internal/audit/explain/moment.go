package explain

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// Moment is a time, a position in the log, or an event.
type Moment struct {
	Time     time.Time         `json:"time,omitzero"`
	Position eventlog.Position `json:"position,omitzero"`
	// Stream and Revision name an event, whose position is then looked up.
	Stream   string `json:"stream,omitempty"`
	Revision uint64 `json:"revision,omitempty"`
}

// Span is what is asked about. For one moment, From and To are the same.
type Span struct {
	From Moment `json:"from"`
	To   Moment `json:"to"`
}

var (
	eventName    = regexp.MustCompile(`^(\d+)@(.+)$`)
	positionText = regexp.MustCompile(`(?i)^C: ?(\d+)(?: ?/ ?P: ?(\d+))?$`)
	rangeMark    = regexp.MustCompile(`\s*\.{2,3}\s*|\s+(?:to|-)\s+`)
)

// ParseSpan reads a moment, or two with ".." between them. A range with no end goes up to now.
func ParseSpan(text string, now time.Time) (Span, error) {
	text = strings.TrimSpace(text)
	ends := rangeMark.Split(text, 2)
	// A stream's name may hold anything, so an event begins a range only if another ends it.
	if len(ends) == 1 || eventName.MatchString(text) && !eventName.MatchString(ends[1]) {
		moment, err := parseMoment(text, now)
		return Span{From: moment, To: moment}, err
	}
	if ends[1] == "" {
		ends[1] = "now"
	}
	to, err := parseMoment(ends[1], now)
	if err != nil {
		return Span{}, err
	}
	from, err := parseMoment(ends[0], now)
	if err != nil || from.Time.IsZero() || to.Time.IsZero() {
		return Span{From: from, To: to}, err
	}
	return joinTimes(ends[0], ends[1], now)
}

// joinTimes reads the two times of a range. A zone at one end is that of both,
// and an end that has only a time of day is the first such time after the start.
func joinTimes(fromText, toText string, now time.Time) (Span, error) {
	to, err := ParseTime(toText, now)
	if err != nil {
		return Span{}, err
	}
	from, err := ParseTime(fromText, now.In(to.Location()))
	if err != nil {
		return Span{}, err
	}
	reference := now
	if onlyClock.MatchString(toText) {
		reference = from.AddDate(0, 0, 1).Add(-time.Nanosecond)
	}
	to, err = ParseTime(toText, reference.In(from.Location()))
	if err != nil {
		return Span{}, err
	}
	if to.Before(from) {
		return Span{}, fmt.Errorf("the range ends at %s, before it begins at %s", to.Format(timeLayout), from.Format(timeLayout))
	}
	return Span{From: Moment{Time: from}, To: Moment{Time: to}}, nil
}

var onlyClock = regexp.MustCompile(`^` + clock.String() + `(?: ?(?:z|utc|gmt)?(?:[+-][\d:]+)?| [a-z]+/\S+)$`)

func parseMoment(text string, now time.Time) (Moment, error) {
	if match := eventName.FindStringSubmatch(text); match != nil {
		revision, err := strconv.ParseUint(match[1], 10, 63)
		if err != nil {
			return Moment{}, fmt.Errorf("no stream has the revision %.30s", match[1])
		}
		return Moment{Stream: match[2], Revision: revision}, nil
	}
	if match := positionText.FindStringSubmatch(text); match != nil {
		return parsePosition(match[1], match[2])
	}
	at, err := ParseTime(text, now)
	if errors.Is(err, errNoTime) {
		err = fmt.Errorf("%w; or give a position such as C:1234/P:1234, or an event such as 4@maestro_output-block_9", err)
	}
	return Moment{Time: at}, err
}

func parsePosition(commitText, prepareText string) (Moment, error) {
	if prepareText == "" {
		prepareText = commitText
	}
	commit, commitErr := strconv.ParseUint(commitText, 10, 63)
	prepare, prepareErr := strconv.ParseUint(prepareText, 10, 63)
	if commitErr != nil || prepareErr != nil {
		return Moment{}, fmt.Errorf("no log has the position C:%.30s/P:%.30s", commitText, prepareText)
	}
	return Moment{Position: eventlog.Position{Commit: commit, Prepare: prepare}}, nil
}

// locate gives an event its position.
func (m Moment) locate(ctx context.Context, log eventlog.Reader) (Moment, error) {
	if m.Stream == "" {
		return m, nil
	}
	record, found, err := eventlog.First(log.Read(ctx, m.Stream, eventlog.Range{From: m.Revision, Limit: 1}))
	if err != nil {
		return m, err
	}
	if !found || record.Revision != m.Revision || record.Position == (eventlog.Position{}) {
		return m, eventlog.Problemf("check its name; if it has expired, give its time or its position", "the store does not show the event %d@%s", m.Revision, m.Stream)
	}
	m.Position = record.Position
	return m, nil
}

// compare orders the moment against an event, as [cmp.Compare] does numbers.
func (m Moment) compare(position eventlog.Position, created time.Time) int {
	if m.Time.IsZero() {
		return m.Position.Compare(position)
	}
	return m.Time.Compare(created)
}

func (m Moment) String() string {
	switch {
	case m.Stream != "":
		return fmt.Sprintf("%d@%s", m.Revision, m.Stream)
	case m.Time.IsZero():
		return m.Position.String()
	}
	return m.Time.Format(timeLayout)
}
